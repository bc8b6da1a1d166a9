//go:build interop

package agents_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	fm "agent-sidecar/internal/testkit/fakemodel"
)

// agent is how one real agent is set up, started and understood.
type agent struct {
	name string
	// setUp points the agent in a pod at a base URL, as docs/reference/clients.md says to.
	setUp func(p *pod, url string, ownRetries bool)
	// start and resume are commands that work without a terminal, less their prompt.
	start, resume []string
	// shell adds a call of the agent's shell tool to a turn.
	shell func(turn fm.Turn, command string) fm.Turn
	// callEnd is in the event that ends a call which follows reasoning and text.
	callEnd string
	// answer reads the final answer from what those commands print, and fails on any sign of trouble.
	answer func(event gjson.Result) (string, error)
}

func eachAgent(t *testing.T, test func(*testing.T, agent)) {
	t.Parallel()
	for _, a := range []agent{claudeCode(), codex()} {
		t.Run(a.name, func(t *testing.T) {
			t.Parallel()
			test(t, a)
		})
	}
}

func claudeCode() agent {
	flags := []string{"claude", "--permission-mode", "default", "--allowedTools", "Bash", "--output-format", "stream-json", "--verbose"}
	return agent{
		name: "claude",
		setUp: func(p *pod, url string, ownRetries bool) {
			p.env = append(p.env, "ANTHROPIC_BASE_URL="+url, "ANTHROPIC_API_KEY=dummy",
				"DISABLE_AUTOUPDATER=1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
			if !ownRetries {
				p.env = append(p.env, "CLAUDE_CODE_MAX_RETRIES=0")
			}
		},
		start:   with(flags, "-p"),
		resume:  with(flags, "--continue", "-p"),
		shell:   func(turn fm.Turn, command string) fm.Turn { return turn.Call("Bash", `{"command":`+quote(command)+`}`) },
		callEnd: `"content_block_stop","index":2`,
		answer: func(event gjson.Result) (string, error) {
			if event.Get("is_error").Bool() {
				return "", errors.New(event.Raw)
			}
			return event.Get("result").Str, nil
		},
	}
}

// codexSettings keep Codex from calling home, and let it run commands: the pod is its sandbox.
const codexSettings = `check_for_update_on_startup = false
approval_policy = "never"
sandbox_mode = "danger-full-access"
analytics.enabled = false
feedback.enabled = false
features = {plugins = false, apps = false, daemon_auto_start = false}
`

func codex() agent {
	return agent{
		name: "codex",
		setUp: func(p *pod, url string, ownRetries bool) {
			provider := `model_provider = "sidecar"

[model_providers.sidecar]
name = "sidecar"
base_url = "` + url + `/v1"
env_key = "OPENAI_API_KEY"
`
			if !ownRetries {
				provider += "request_max_retries = 0\nstream_max_retries = 0\n"
			}
			p.write(".codex/config.toml", codexSettings+provider)
			p.env = append(p.env, "OPENAI_API_KEY=dummy")
		},
		start:  []string{"codex", "exec", "--json", "--skip-git-repo-check"},
		resume: []string{"codex", "exec", "resume", "--last", "--json", "--skip-git-repo-check"},
		shell: func(turn fm.Turn, command string) fm.Turn {
			return turn.Call("exec", "text((await tools.exec_command({cmd: "+quote(command)+", login: false})).output)")
		},
		callEnd: "response.custom_tool_call_input.done",
		answer: func(event gjson.Result) (string, error) {
			if kind := event.Get("type").Str; kind == "turn.failed" {
				return "", errors.New(event.Raw)
			}
			if event.Get("type").Str == "item.completed" && event.Get("item.type").Str == "agent_message" {
				return event.Get("item.text").Str, nil
			}
			return "", nil
		},
	}
}

// finalAnswer reads all that an agent printed.
func (a agent) finalAnswer(output string) (final string, _ error) {
	for line := range strings.Lines(output) {
		text, err := a.answer(gjson.Parse(line))
		if err != nil {
			return "", err
		}
		if text != "" {
			final = text
		}
	}
	return final, nil
}

func with(command []string, args ...string) []string {
	return append(command[:len(command):len(command)], args...)
}

func quote(s string) string {
	quoted, _ := json.Marshal(s)
	return string(quoted)
}
