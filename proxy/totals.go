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

func (t *totals) attempted(o outcome, start dialect.Start, now time.Duration) {
	r := &t.result
	t.sends, t.start = t.sends+1, start
	if o.Delivered && !start.Spliced {
		t.first = o.summary
	}
	switch {
	case o.Method != MethodCursor:
		t.billed, t.latest = t.billed.Plus(t.latest), o.Usage
	case o.Usage.Input > 0 && !o.Usage.Estimated: // the same generation, so at best a better count of it
		t.latest = o.Usage
	}

	if o.failure != nil {
		r.Recovering += now - o.lastUseful
	}
	if start.Spliced && o.Delivered {
		r.Recovering += o.FirstChunk
	}
	if r.FirstChunk == 0 && o.FirstChunk > 0 {
		r.FirstChunk = o.began + o.FirstChunk
	}
	r.Method, r.Seam = o.Method, cmp.Or(o.Seam, r.Seam)
	r.LongestGap, r.Injected = max(r.LongestGap, o.LongestGap), r.Injected || o.Injected
}

func (t *totals) waited(w Wait) { t.result.Recovering += w.End.Sub(w.Start) }

func (t *totals) recovery(action recovery.Action) {
	if action == recovery.Resume {
		t.result.Resumes++
	} else {
		t.result.Retries++
	}
}

// answered notes a whole answer. It is billed either way, but is a success only if all of it was written to the agent.
func (t *totals) answered(o outcome, written, silent bool) {
	r, s := &t.result, o.summary
	if written {
		r.Outcome, r.TurnOver = OutcomeComplete, s.TurnOver
		r.CutShort = len(s.Calls) == 0 && s.CutShort && !s.TurnOver && s.FinishReason != "content_filter"
		r.Empty = len(s.Calls) == 0 && !s.CutShort && silent
		if o.Number > 0 {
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
