//go:build interop

package agents_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

const (
	prompt     = "Why is the invoice wrong?"
	conclusion = "Totals round twice, once for each line and once for the sum, so cents drift."
	// journal gets a line from each step, so it shows a step that was lost or ran twice.
	journal = "journal.txt"
)

// stepCommand prints a line that is not in the command, so that only its result puts it in a request.
func stepCommand(n int) string { return fmt.Sprintf(`printf 'ran-%%s\n' %d | tee -a %s`, n, journal) }

// stepsDone returns how many steps a request holds the results of.
func stepsDone(req fm.Request) (n int) {
	for bytes.Contains(req.Body, fmt.Appendf(nil, "ran-%d", n+1)) {
		n++
	}
	return n
}

func (p *pod) wantSteps(n int) {
	p.t.Helper()
	var want string
	for i := range n {
		want += fmt.Sprintf("ran-%d\n", i+1)
	}
	if got := p.read(journal); got != want {
		p.t.Errorf("the journal is %q, want %q", got, want)
	}
}

// asksForTitle recognises the requests that interactive agents make on the side.
func asksForTitle(req fm.Request) bool {
	return gjson.GetBytes(req.Body, "output_config.format").Exists() || gjson.GetBytes(req.Body, "text.format").Exists()
}

// task returns a model that goes by the steps done. For each count it plays the given turns in order, and the last for good.
func task(turns map[int][]fm.Turn) *fm.Model {
	var mu sync.Mutex
	played := map[int]int{}
	return fm.Func(func(req fm.Request) fm.Turn {
		mu.Lock()
		defer mu.Unlock()
		done := stepsDone(req)
		switch {
		case asksForTitle(req):
			return fm.Say(`{"title":"Invoice"}`)
		case len(turns[done]) == 0:
			return fm.Refuse(400)
		}
		played[done]++
		return turns[done][min(played[done], len(turns[done]))-1].Resuming()
	})
}

// plainTurns are those of a task of so many steps in which nothing goes wrong.
func (a agent) plainTurns(steps int) map[int][]fm.Turn {
	turns := map[int][]fm.Turn{steps: {fm.Think("That is all.").Say(conclusion)}}
	for n := range steps {
		turns[n] = []fm.Turn{a.shell(fm.Think("One more step.").Say("Checking the next total."), stepCommand(n+1))}
	}
	return turns
}

// cutTask is a task of four calls that meets every kind of cut.
func (a agent) cutTask() *fm.Model {
	silent := a.shell(fm.Think("Read the ledger first."), stepCommand(1))
	spoken := a.shell(fm.Think("Now the lines.").Say("Each line is rounded by itself, I see."), stepCommand(2))
	double := a.shell(a.shell(fm.Think("And the sum.").Say("Two more checks."), stepCommand(3)), stepCommand(4))
	last := fm.Think("That is all.").Say(conclusion)
	return task(map[int][]fm.Turn{
		0: {silent.CutAfter(" ledger", fm.Reset), silent.CutAfter(" tee", fm.EOF), silent},
		1: {spoken.CutAfter(" rounded", fm.Reset), spoken.CutAfter(" tee", fm.Reset), spoken},
		2: {double.CutAfter(a.callEnd, fm.Reset), double},
		4: {last.CutAfter(" twice", fm.Overload), last.CutAfter(" sum", fm.EOF), last},
	})
}

// wantCutTaskDone checks that each call ran once, and that the sidecar made every recovery and the agent none.
func (p *pod) wantCutTaskDone(log string, model *fm.Model) {
	const turns, cuts = 4, 7
	p.t.Helper()
	p.wantSteps(4)
	sends := 0
	for _, req := range model.Requests() {
		if !asksForTitle(req) {
			sends++
		}
	}
	if recoveries := strings.Count(log, "failed; recovering"); recoveries != cuts || sends != turns+cuts {
		p.t.Errorf("%d recoveries and %d sends, want %d and %d", recoveries, sends, cuts, turns+cuts)
	}
}

func TestATaskEndsWellThroughEveryKindOfCut(t *testing.T) {
	eachAgent(t, func(t *testing.T, a agent) {
		model := a.cutTask()
		sidecar, p := binary.Serve(t, nil, "--upstream", "h2c://"+sidecartest.Upstream(t, model).Address()), newPod(t)
		a.setUp(p, sidecar.URL, false)

		output := p.finish(a, with(a.start, prompt)...)
		p.wantCutTaskDone(sidecar.Log(), model)
		if strings.Contains(output, `"type":"error"`) || strings.Contains(output, "api_retry") {
			t.Error("the agent saw an error")
		}

		requests := model.Requests()
		history := requests[len(requests)-3].Body // the agent's last request, before its two continuations
		if !gjson.GetBytes(history, "thinking.type").Exists() && !gjson.GetBytes(history, "reasoning.effort").Exists() {
			t.Error("the agent did not ask for reasoning")
		}
		for text, want := range map[string]int{"Now the lines.": 1, "Each line is rounded by itself, I see.": 1, "last_words": 0} {
			if got := bytes.Count(history, []byte(text)); got != want {
				t.Errorf("the agent's history holds %q %d times, want %d", text, got, want)
			}
		}
	})
}

func TestHeldReasoningOutlastsCodexsIdleTimer(t *testing.T) {
	t.Parallel()
	a, p := codex(), newPod(t)
	model := fm.Script(fm.Think("This takes a while.").Pause(8 * time.Second).Say(conclusion))
	a.setUp(p, binary.Serve(t, []string{"SIDECAR_KEEP_ALIVE=500ms"}, "--upstream", sidecartest.Upstream(t, model).URL).URL, false)
	p.finish(a, with(a.start, "-c", "model_providers.sidecar.stream_idle_timeout_ms=4000", prompt)...)
}

// Alone, Codex ends its turn at the first of these.
func TestCodexRetriesAnOverloadThatOutlastsTheBudget(t *testing.T) {
	t.Parallel()
	a, p, overload := codex(), newPod(t), fm.Fail(fm.Overload)
	model := fm.Script(overload, overload, overload, overload, overload, fm.Think("That is all.").Say(conclusion))
	sidecar := binary.Serve(t, nil, "--upstream", sidecartest.Upstream(t, model).URL)
	a.setUp(p, sidecar.URL, true)
	p.finish(a, with(a.start, prompt)...)
	sidecar.WaitLog("reason=budget_exhausted")
}
