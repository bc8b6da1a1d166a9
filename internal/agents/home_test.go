package agents

import "testing"

func TestHistoryIsKnownByAnAgentsOwnLayout(t *testing.T) {
	const id = "0199aaaa-bbbb-7ccc-8ddd-eeeeffff0000"
	for file, want := range map[string]bool{
		"home/.claude/projects/p/x.jsonl":                                    true,
		".gemini/tmp/p/chats/x.jsonl":                                        true,
		"config/projects/-workspace/" + id + ".jsonl":                        true,
		"config/projects/-workspace/" + id + "/subagents/a.jsonl":            true,
		"q/projects/-workspace/chats/" + id + ".jsonl":                       true,
		"c/sessions/2026/01/02/rollout-2026-01-02T03-04-05-" + id + ".jsonl": true,
		"p/sessions/--workspace--/2026-01-02T03-04-05-678Z_" + id + ".jsonl": true,
		".aider.chat.history.md":                                             true,
		"api/.aider.tags.cache.v4/cache.db":                                  true,

		"data/sessions.jsonl":            false,
		"transcript.jsonl":               false,
		"sessions/" + id + ".jsonl":      false,
		"projects/shop/" + id + ".jsonl": false,
		".claude/settings.json":          false,
		".aider.conf.yml":                false,
	} {
		if IsHistory(file) != want {
			t.Errorf("%s: got %v", file, !want)
		}
	}
}
