package run

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/checkpoint"
)

func TestChangesLeaveOutTranscriptsAndAreBounded(t *testing.T) {
	var changes []checkpoint.Change
	for _, path := range []string{
		".git/index", checkpoint.ConversationRoot + "/x", "home/.claude/projects/p/x.jsonl", "logs/talk/1.json",
		"codex/sessions/2026/01/02/rollout-2026-01-02T03-04-05-0199aaaa-bbbb-7ccc-8ddd-eeeeffff0000.jsonl",
		".claude/settings.json", "data/sessions.jsonl", "/data/out.csv",
	} {
		changes = append(changes, checkpoint.Change{Path: path, Change: "modified", Type: "file"})
	}
	var g Generation
	g.SetChanges(changes, 0, []string{"logs/talk", "data/session"})
	want := []Change{{".claude/settings.json", "modified"}, {"data/sessions.jsonl", "modified"}, {"/data/out.csv", "modified"}, {".git/index", "modified"}}
	if diff := cmp.Diff(want, g.Changes); diff != "" || !g.Transcript {
		t.Errorf("transcript: %v\n%s", g.Transcript, diff)
	}

	for i := range 600 {
		changes = append(changes, checkpoint.Change{Path: fmt.Sprint(i), Change: "added", Type: "file"})
	}
	g = Generation{}
	if g.SetChanges(changes[8:], 7, nil); len(g.Changes) != maxChanges || g.More != 107 {
		t.Errorf("%d changes and %d more", len(g.Changes), g.More)
	}
}
