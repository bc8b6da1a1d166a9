package journal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run/price"
)

func fold(h *History, entries ...Entry) *History {
	for _, e := range entries {
		e.Time = time.Now()
		h.Apply(e)
	}
	return h
}

func finish(step int) Entry { return Entry{Finish: &Finish{Step: step}} }

func held(steps ...int) (set checkpoint.StepSet) {
	for _, step := range steps {
		set = set.With(step)
	}
	return set
}

func TestARestoreInterruptsWhatItsGenerationDoesNotHold(t *testing.T) {
	h := fold(new(History), Entry{Start: &Start{}},
		release(1), finish(1), Entry{Generation: &Generation{Number: 2, Steps: []int{1}}},
		release(2),            // a long tool
		release(3), finish(3), // committed, but the pod died before it said so
		release(4), finish(4), // not committed
		release(5), Entry{Finish: &Finish{Step: 5, Retracted: true}},
		release(6))
	restart := func(generation uint64, steps checkpoint.Steps, want Restore) {
		t.Helper()
		got := h.Restore(generation, &steps)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
		fold(h, Entry{Start: &Start{Restore: got}})
	}
	interrupted := []Interruption{{2, Partial}, {4, Undone}, {6, Undone}}
	restart(3, checkpoint.Steps{Held: held(1, 3), Running: []int{2}}, Restore{3, []int{3}, interrupted})

	// That pod dies before it has saved a step, so its agent has forgotten the note.
	fold(h, release(7))
	restart(4, checkpoint.Steps{Held: held(1, 3)}, Restore{4, nil, append(interrupted, Interruption{7, Undone})})

	fold(h, release(8), finish(8), Entry{Generation: &Generation{Number: 5, Steps: []int{8}}})
	restart(5, checkpoint.Steps{Held: held(1, 3, 8)}, Restore{Generation: 5})
	if h.Totals.Steps != 7 {
		t.Errorf("%d steps are counted, want all but the retracted one", h.Totals.Steps)
	}
}

func TestAStepGetsTheChangesThatWereSavedWhileItRan(t *testing.T) {
	h := fold(new(History), release(1),
		Entry{Generation: &Generation{Number: 2, Parent: 1, Running: []int{1}, Changes: []Change{{"a", "added"}, {"tmp", "added"}, {"b", "removed"}}}},
		Entry{Generation: &Generation{Number: 3, Parent: 2, Read: time.Now(), Steps: []int{1}, Changes: []Change{{"a", "modified"}, {"tmp", "removed"}, {"b", "added"}}}})
	s := h.Step(1)
	if diff := cmp.Diff([]Change{{"a", "added"}, {"b", "modified"}}, s.Changes); diff != "" || s.Before != 1 || s.After != 3 || s.Finished.IsZero() {
		t.Errorf("from %d to %d, finished at %v\n%s", s.Before, s.After, s.Finished, diff)
	}
}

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

// Whatever two objects hold, the steps stay in order, each once and in a pod that exists.
func FuzzHistory(f *testing.F) {
	object := func(first int, entries ...Entry) []byte {
		var lines bytes.Buffer
		out := json.NewEncoder(&lines)
		_ = out.Encode(header{Version: formatVersion, Writer: "w", First: first})
		for _, e := range entries {
			e.Time = time.Unix(1e9, 0)
			_ = out.Encode(e)
		}
		return lines.Bytes()
	}
	saved := Entry{Generation: &Generation{Number: 2, Steps: []int{1}, Changes: []Change{{Path: "a", Change: "added"}}}}
	restored := Entry{Start: &Start{Restore: Restore{Generation: 2, Held: []int{1}, Interrupted: []Interruption{{Step: 2}}}}}
	f.Add(object(0, Entry{Start: &Start{}}, Entry{Attempt: &Attempt{}}, release(1), Entry{Answer: &Answer{}}, finish(1), saved, release(2)),
		object(7, restored, release(3), Entry{Finish: &Finish{Step: 3, Retracted: true}}, Entry{Alarm: &Alarm{}}, Entry{Stop: &Stop{}}))
	prices := new(price.List)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var s memoryStore
		_, _ = s.AppendJournal(t.Context(), first)
		_, _ = s.AppendJournal(t.Context(), second)
		h, _ := Load(t.Context(), &s, prices)
		for i, step := range h.Steps {
			if i > 0 && step.Step <= h.Steps[i-1].Step || step.Pod >= len(h.Pods) || step.Origin == nil {
				t.Errorf("step %d of %d, with %d pods, is %+v", i, len(h.Steps), len(h.Pods), step)
			}
		}
	})
}
