package proxy

import (
	"cmp"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/scrub"
	"agent-sidecar/recovery"
)

// totals adds a request's attempts up to its Result.
type totals struct {
	result Result
	sends  int
	first  dialect.Summary // of the attempt that began the delivery
	start  dialect.Start   // of the last attempt
	// billed sums the generations before the last, which is in latest.
	billed, latest Usage
}

func (t *totals) attempted(a *attempt) {
	r, start, began := &t.result, &t.start, a.progress.began
	t.sends++
	if a.Delivered && !start.Spliced {
		t.first = a.summary
	}
	switch {
	case a.Method != MethodCursor:
		t.billed, t.latest = t.billed.Plus(t.latest), a.Usage
	case a.Usage.Input > 0 && !a.Usage.Estimated: // the same generation, so at best a better count of it
		t.latest = a.Usage
	}

	if a.failure != nil && a.Delivered {
		r.Recovering += a.clock.now() - a.delivery.seen.lastAt
	} else if a.failure != nil {
		r.Recovering += a.clock.now() - began
	}
	if start.Spliced && a.Delivered {
		r.Recovering += a.FirstChunk
	}
	if r.FirstChunk == 0 && a.FirstChunk > 0 {
		r.FirstChunk = began + a.FirstChunk
	}
	r.Method, r.Seam = a.Method, cmp.Or(a.Seam, r.Seam)
	r.LongestGap, r.Injected = max(r.LongestGap, a.LongestGap), r.Injected || a.Injected
}

func (t *totals) recovery(action recovery.Action) {
	if action == recovery.Resume {
		t.result.Resumes++
	} else {
		t.result.Retries++
	}
}

// answered notes a whole answer. It is billed either way, but is a success only if all of it was written to the agent.
func (t *totals) answered(a *attempt) {
	r, s := &t.result, &a.summary
	if !a.delivery.conn.broken {
		r.Outcome, r.TurnOver = OutcomeComplete, s.TurnOver
		r.CutShort = len(s.Calls) == 0 && s.CutShort && !s.TurnOver && s.FinishReason != "content_filter"
		r.Empty = len(s.Calls) == 0 && !s.CutShort && a.delivery.silent(s.Usage)
		if a.Number > 0 {
			r.Outcome = OutcomeRecovered
		}
	}
	r.FinishReason, r.ToolCalls = scrub.Name(s.FinishReason), toolCalls(s.Calls, false)
	r.Usage = t.start.Joined(s.Usage).Plus(s.Uncounted)
	t.first.ID, t.first.Model = cmp.Or(t.first.ID, s.ID), cmp.Or(t.first.Model, s.Model)
}

func (t *totals) failed(outcome Outcome, f *recovery.Failure, stack string) {
	t.result.Outcome, t.result.Failure, t.result.Stack = outcome, f, stack
}

// total returns the Result, but for what only the delivery and the gate know.
func (t *totals) total() Result {
	r := t.result
	r.End, r.ResponseID, r.ResponseModel = time.Now(), scrub.Name(t.first.ID), scrub.Name(t.first.Model)
	if t.sends > 1 || r.Outcome == OutcomeFailed {
		r.Extra = t.billed.Plus(t.latest).Minus(r.Usage)
		r.Extra.Estimated = r.Extra.Estimated && r.Extra.Input+r.Extra.Output > 0
	}
	return r
}
