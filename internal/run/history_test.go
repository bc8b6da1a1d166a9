package run

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/proxy"
)

// fold takes events as they are stored, a second apart.
func fold(t testing.TB, lines string) *History {
	h := new(History)
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		e := Event{Time: time.Unix(int64(1e9+h.Events), 0)}
		if err := json.Unmarshal([]byte("{"+line+"}"), &e); err != nil {
			t.Fatal(line, err)
		}
		if e.Generation != nil {
			e.Generation.Read = e.Time
		}
		h.Apply(e)
	}
	return h
}

// story describes each step in a few words.
func story(h *History) (steps []string) {
	for _, s := range h.Steps {
		words := []string{fmt.Sprint(s.Number), "running"}
		switch {
		case s.Interrupted != "":
			words[1] = string(s.Interrupted)
		case s.Generation != 0:
			words[1] = fmt.Sprint("in ", s.Generation)
		case !s.Finished.IsZero():
			words[1] = "finished"
		}
		for _, c := range s.Changes {
			words = append(words, c.Change+":"+c.Path)
		}
		if s.SharedWith != nil {
			words = append(words, fmt.Sprint("with ", s.SharedWith))
		}
		steps = append(steps, strings.Join(words, " "))
	}
	return steps
}

const fourFates = `
	"release":{"step":1}
	"finish":{"step":1}
	"generation":{"number":2,"steps":[1]}
	"release":{"step":2}
	"release":{"step":3}
	"finish":{"step":3}
	"release":{"step":4}
	"finish":{"step":4}
	"release":{"step":5}
	"finish":{"step":5,"retracted":true}`

func TestFold(t *testing.T) {
	restored := []string{"1 in 2", "2 partial", "3 in 3", "4 undone"}
	for name, c := range map[string]struct {
		events string
		steps  []string
		// told are the steps that the last pod's agent is told of.
		told []int
	}{
		"before a restore": {fourFates, []string{"1 in 2", "2 running", "3 finished", "4 finished"}, nil},
		"a restore interrupts what its generation does not hold": {fourFates + `
			"start":{"generation":3,"steps":{"last":5,"held":[[1,1],[3,3]],"running":[2]}}`, restored, []int{2, 4}},
		"the same, as older journals say it": {fourFates + `
			"start":{"generation":3,"held":[3],"interrupted":[{"step":2,"files":"partial"},{"step":4,"files":"undone"}]}`, restored, []int{2, 4}},
		"an agent that saved no step has forgotten its note": {fourFates + `
			"start":{"generation":3,"steps":{"last":5,"held":[[1,1],[3,3]],"running":[2]}}
			"release":{"step":6}
			"start":{"generation":4,"steps":{"last":5,"held":[[1,1],[3,3]]}}`, append(restored[:4:4], "6 undone"), []int{2, 4, 6}},
		"one that saved a step has acted on it": {fourFates + `
			"start":{"generation":3,"steps":{"last":5,"held":[[1,1],[3,3]],"running":[2]}}
			"release":{"step":6}
			"start":{"generation":4,"steps":{"last":6,"held":[[1,1],[3,3],[6,6]]}}`, append(restored[:4:4], "6 in 4"), nil},
		"a restart interrupts nothing": {fourFates + `
			"start":{"outcome":"kept","generation":3,"steps":{"last":5,"held":[[1,1],[3,3]],"running":[2]}}`,
			[]string{"1 in 2", "2 running", "3 in 3", "4 finished"}, nil},
		"a step gets all that was saved while it ran alone": {`
			"release":{"step":1}
			"generation":{"number":2,"parent":1,"running":[1],"changes":[{"path":"a","change":"added"},{"path":"tmp","change":"added"},{"path":"b","change":"removed"}]}
			"generation":{"number":3,"parent":2,"steps":[1],"changes":[{"path":"a","change":"modified"},{"path":"tmp","change":"removed"},{"path":"b","change":"added"}]}`,
			[]string{"1 in 3 added:a modified:b"}, nil},
		"tools that overlap share what changed meanwhile": {`
			"release":{"step":1}
			"release":{"step":2}
			"finish":{"step":2}
			"generation":{"number":2,"parent":1,"steps":[2],"running":[1],"changes":[{"path":"a","change":"added"}]}
			"finish":{"step":1}
			"generation":{"number":3,"parent":2,"steps":[1],"changes":[{"path":"b","change":"added"}]}`,
			[]string{"1 in 3 added:a added:b with [2]", "2 in 2 added:a with [1]"}, nil},
		"a parent that waits, and a step that waited only for its transcript, changed nothing": {`
			"release":{"step":1,"tools":[{"name":"Task"}]}
			"release":{"step":2}
			"finish":{"step":2}
			"generation":{"number":2,"parent":1,"running":[1,2]}
			"release":{"step":3}
			"finish":{"step":3}
			"generation":{"number":3,"parent":2,"steps":[2,3],"running":[1],"changes":[{"path":"a","change":"added"}]}`,
			[]string{"1 running", "2 in 3", "3 in 3 added:a"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			h := fold(t, c.events)
			var told []int
			for _, step := range h.Interrupted {
				told = append(told, step.Number)
			}
			if diff := cmp.Diff(c.steps, story(h)) + cmp.Diff(c.told, told); diff != "" || h.Totals.Steps != len(c.steps) || h.Damaged {
				t.Errorf("%d steps are counted, and the damage is %q (-want +got):\n%s", h.Totals.Steps, h.Damage(), diff)
			}
		})
	}
}

func TestStepsAreOrderedByWhenTheyFinished(t *testing.T) {
	var order []int
	for _, step := range fold(t, `
		"release":{"step":1}
		"release":{"step":2}
		"release":{"step":3}
		"finish":{"step":3}
		"finish":{"step":1}`).InWorkspace() {
		order = append(order, step.Number)
	}
	if diff := cmp.Diff([]int{3, 1, 2}, order); diff != "" {
		t.Error(diff)
	}
}

func TestUnsavedWorkIsAsOldAsItsOldestStep(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		_, err := p.release(tool{conversation: "long"})
		began := time.Now()
		time.Sleep(4 * time.Second)
		p.must(errors.Join(err, p.step(tool{})))
		if steps, since := p.Unsaved(); steps != 1 || !since.Equal(began) {
			p.t.Errorf("%d steps are unsaved, for %v", steps, time.Since(since))
		}
		p.Heard(Said{State: agents.Idle})
		p.save()
		p.Heard(Said{State: agents.Busy})
		p.save()
		working, _ := p.Unsaved()
		p.Heard(Said{State: agents.Idle})
		p.save()
		if idle, _ := p.Unsaved(); working != 1 || idle != 0 {
			p.t.Errorf("by the agent's own word, %d and then %d are unsaved", working, idle)
		}
	})
}

func TestATurnRunsFromAPromptToTheAnswerThatCallsNoTool(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		main, sub, judge := newTalk("s", "", "fix it"), newTalk("s", "a1", "search"), newTalk("s", "", "is it safe?")
		judge.request.DeclaresTools = false
		step := func(c *talk, id string) { p.must(errors.Join(p.ask(c), p.answer(c, "", proxy.ToolCall{ID: id}))) }
		p.must(p.ask(main)) // and sent again
		step(main, "t1")
		step(sub, "t2")
		p.must(errors.Join(p.ask(sub), p.say(sub), p.ask(judge), p.say(judge)))
		step(main, "t3")
		p.must(errors.Join(p.ask(main), p.say(main)))
		step(main, "t4")
		p.must(p.ask(main))
		main.history, main.results = main.history+" No, stop.", nil
		step(main, "t5")
		step(newTalk("other", "", "test it"), "t6")
		var turns []int
		for _, s := range p.history().Steps {
			turns = append(turns, s.Turn)
		}
		if diff := cmp.Diff([]int{1, 1, 1, 2, 3, 4}, turns); diff != "" {
			p.t.Error(diff)
		}
	})
}

func TestAnAnswerWithoutToolsIsAStepIfFilesChangedAfterIt(t *testing.T) {
	inBubble(t, Options{Limits: Limits{Steps: 3}}, func(p *pod) {
		c := newTalk("", "", "fix it")
		c.request.DeclaresTools = false
		p.must(p.ask(c))
		for _, changed := range [][]string{{"a"}, nil, {".git/index", checkpoint.ConversationRoot + "/log"}, {"b"}} {
			p.must(errors.Join(p.say(c), p.ask(c)))
			p.save(changed...)
		}
		p.save("while the model thinks")

		// A long action is read in its middle, and is not over until the next request.
		p.must(p.say(c))
		if p.save("c"); p.steps.Held.Has(3) || !p.steps.BusySince.IsZero() {
			p.t.Errorf("in the middle of it: %+v", p.steps)
		}
		wantRefusal(p.t, p.ask(c), "--max-run-steps")
		p.save("d")
		if diff := cmp.Diff([]string{"1 in 2 modified:a", "2 in 5 modified:b", "3 in 8 modified:c modified:d"}, story(p.history())); diff != "" {
			p.t.Error(diff)
		}
	})
}

// Whatever two objects hold, the steps stay in order, each in a pod that exists.
func FuzzHistory(f *testing.F) {
	stamped := func(header, events string) string {
		for line := range strings.Lines(strings.TrimSpace(events)) {
			header += "\n" + `{"time":"2026-01-01T00:00:00Z",` + strings.TrimSpace(line) + "}"
		}
		return header
	}
	f.Add(stamped(`{"version":1,"writer":"w"}`, fourFates), stamped(`{"version":1,"writer":"v","summary":{"events":99,"pod":{},"open":[{"step":9}]}}`, `
		"start":{"generation":3,"steps":{"last":7,"held":[[1,1],[3,3]],"running":[2,7]}}
		"text":{"call":1}
		"effect":{"step":8}
		"said":{"state":"done"}
		"stop":{}`))
	prices := new(price.List)
	f.Fuzz(func(t *testing.T, first, second string) {
		p := &pod{bucket: newBucket()}
		_, _ = p.AppendJournal(t.Context(), []byte(first))
		_, _ = p.AppendJournal(t.Context(), []byte(second))
		whole, _ := Load(t.Context(), p, prices)
		tail, _ := LoadLast(t.Context(), p, prices, false)
		for _, h := range []*History{whole, tail} {
			for i, step := range h.Steps {
				if i > 0 && step.Number < h.Steps[i-1].Number || step.Pod < 0 || step.Pod >= len(h.Pods) || step.Origin == nil {
					t.Errorf("step %d of %d, with %d pods, is %+v", i, len(h.Steps), len(h.Pods), step)
				}
			}
		}
	})
}
