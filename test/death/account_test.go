//go:build interop

package death_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/report"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/testkit/fakemodel"
)

// dollarAToken makes a cost easy to check.
const dollarAToken = "m input=1000000 output=1000000"

// A ledger is the model's own account of a pod's requests, by their trace ids.
type ledger struct {
	mu    sync.Mutex
	calls map[string]*charge
	// slow is set once a tool call may have stopped waiting for the journal.
	slow bool
}

type charge struct {
	input, output int64
	ended         time.Time
	// toolCall is the id that the agent got, if it did.
	toolCall string
}

func traceID(conversation, steps int) string { return fmt.Sprintf(traceFormat, conversation, steps) }

// count notes what a turn says that it has used.
func (l *ledger) count(trace string, turn fakemodel.Turn) fakemodel.Turn {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := new(charge)
	l.calls[trace] = c
	return turn.Rewrite(func(event string) string {
		l.mu.Lock()
		defer l.mu.Unlock()
		_, data, _ := strings.Cut(event, "data: ")
		if usage := gjson.Get(data, "usage"); usage.Exists() {
			c.input, c.output, c.ended = usage.Get("input_tokens").Int(), usage.Get("output_tokens").Int(), time.Now()
		}
		return event
	})
}

func (l *ledger) received(trace, toolCall string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.calls[trace]
	c.toolCall, l.slow = toolCall, l.slow || time.Since(c.ended) >= journalWait
}

// journalMayLag reports whether the pod could die with entries that an agent had not waited for.
func (p *pod) journalMayLag() bool { return p.faulty || p.ledger.slow }

// checkAccount holds what the store says of a dead pod against what happened.
func checkAccount(d death, next *pod) error {
	var r report.Report
	if err := json.Unmarshal(read(next.t, []string{"--store", next.direct, "--run-id", next.run.ID()}, "report", "--json"), &r); err != nil {
		return err
	}
	d.pod.ledger.mu.Lock()
	defer d.pod.ledger.mu.Unlock()
	return errors.Join(checkVerdict(d, r), checkBill(d, r), checkStory(d, r), checkConversation(d, next))
}

func checkVerdict(d death, r report.Report) error {
	i := slices.IndexFunc(r.Pods, func(p report.Pod) bool { return p.Started.After(d.pod.began) && p.Started.Before(d.at) })
	switch {
	case r.State == report.Finished || r.State == report.Failed || r.State != report.Running && !d.pod.faulty:
		return fmt.Errorf("the run goes on, and is said to have %s: %s", r.State, r.Reason)
	case i < 0 && d.pod.journalMayLag():
		return nil
	case i < 0:
		return fmt.Errorf("the pod is not among %+v", r.Pods)
	}
	p := r.Pods[i]
	died := p.State == report.Died && p.Cause == run.CauseSilent
	stopped := p.State == report.Stopped && p.Cause == run.CauseSignal && p.ExitCode != nil && (*p.ExitCode == 0) == d.saved
	// A failing store may lose a stop's last entry.
	if died && (d.killed || d.pod.faulty) || stopped && !d.killed {
		return nil
	}
	return fmt.Errorf("the pod's verdict is %+v", p)
}

// checkBill wants each answered call exact, and any other exact or owned up to as an estimate.
func checkBill(d death, r report.Report) error {
	var sum report.Tokens
	exact := map[string]bool{}
	for _, call := range r.ModelCalls {
		sum.Input, sum.Output = sum.Input+call.Tokens.Input, sum.Output+call.Tokens.Output
		want := d.pod.ledger.calls[call.TraceID]
		switch {
		case call.Start.Before(d.pod.began) || want == nil || call.Estimated:
		case call.Tokens == report.Tokens{Input: want.input, Output: want.output} && !exact[call.TraceID]:
			exact[call.TraceID] = true
		case call.Outcome != "cancelled":
			return fmt.Errorf("a call used %+v, and is billed wrongly or twice: %+v", *want, call)
		}
	}
	for trace, want := range d.pod.ledger.calls {
		if want.toolCall != "" && !exact[trace] && !d.pod.journalMayLag() {
			return fmt.Errorf("the answered call %s used %+v, and is not on the bill", trace, *want)
		}
	}
	// A generation's count makes up for calls that the journal lacks.
	if total := r.Tokens.Input + r.Tokens.Output; r.Tokens != sum && r.Journal == "whole" || r.Cost == nil || int64(*r.Cost+0.5) != total {
		return fmt.Errorf("the totals are %+v, and the calls add up to %+v", r.Usage, sum)
	}
	return nil
}

// checkStory wants every call that the agent got, and the words and the result of each that is saved.
func checkStory(d death, r report.Report) error {
	if d.pod.journalMayLag() {
		return nil
	}
	for _, c := range d.pod.ledger.calls {
		i := slices.IndexFunc(r.Steps, func(s report.Step) bool {
			return s.Released.After(d.pod.began) && len(s.Calls) == 1 && s.Calls[0].ID == c.toolCall
		})
		if c.toolCall == "" {
			continue
		} else if i < 0 {
			return fmt.Errorf("the report lacks the call %s", c.toolCall)
		}
		if step := r.Steps[i]; step.State != "interrupted" && (step.Words != words || step.Calls[0].Result == nil || *step.Calls[0].Result != "ok") {
			return fmt.Errorf("a saved step is told as %+v", step)
		}
	}
	return nil
}

// checkConversation wants the messages of one conversation, with no result that the workspace lacks. Of a lone one it wants all.
func checkConversation(d death, next *pod) error {
	prompt, results := next.conversation.Get("messages.0.content").Str, next.results()
	var conversation int
	if _, err := fmt.Sscanf(prompt, task, &conversation); err != nil && next.conversation.Exists() {
		return fmt.Errorf("the conversation is %s", next.conversation)
	}
	transcript := strings.Fields(next.files[transcriptFile(conversation)])
	if len(results) > len(transcript) || !slices.Equal(results, transcript[:len(results)]) {
		return fmt.Errorf("the conversation has the results of %v, and the workspace those of %v", results, transcript)
	}
	saved := next.held.Len() - d.pod.held.Len()
	if next.conversations == 1 && saved > 0 && len(results) < d.pod.startedWith[0]+saved && !d.pod.journalMayLag() {
		return fmt.Errorf("the conversation has only the results of %v, and the workspace those of %v", results, transcript)
	}
	return nil
}

// results returns the calls whose results are in $SIDECAR_CONVERSATION.
func (s sidecar) results() (ids []string) {
	for _, id := range s.conversation.Get("messages.#.content.0.tool_use_id").Array() {
		ids = append(ids, id.Str)
	}
	return ids
}
