package proxy

import (
	"slices"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/recovery"
)

// plan is how an attempt is to be made.
type plan struct {
	dialect.Resumption
	target int // among the route's
	// toolDue marks a continuation that must make the tool call which was discarded.
	toolDue bool
}

// history is what earlier attempts have cost and taught.
type history struct {
	sends  int
	budget recovery.Budget
	// borrowed means that the budget counts as spent until an attempt yields content.
	borrowed bool
	// cause is the failure to tell the agent of: the last that was not about the recovery itself.
	cause     *failure
	discarded []dialect.ToolCall
	refused   []dialect.Method
	targets   []standing
	// billed sums the generations before the last, which is in latest.
	billed, latest Usage
}

// standing is what one upstream has said to this request.
type standing struct {
	notBefore time.Time
	barred    bool // it rejected what the first upstream had accepted
}

func (h *history) start(attempts int, resend bool, targets int) {
	h.budget, h.borrowed, h.targets = recovery.Budget{Max: attempts}, resend, make([]standing, targets)
	if resend {
		h.budget.Used = attempts
	}
}

// renew gives an agent's re-send its own budget, and reports whether it had none.
func (h *history) renew() bool {
	if !h.borrowed {
		return false
	}
	h.borrowed, h.budget.Used = false, 0
	return true
}

func (h *history) bill(method Method, u Usage) {
	if method == MethodCursor { // the same generation, so at best a better count of it
		if u.Input > 0 && !u.Estimated {
			h.latest = u
		}
		return
	}
	h.billed, h.latest = h.billed.plus(h.latest, 1), u
}

// extra returns what was billed beyond the answer that the agent got.
func (h *history) extra(res Result) Usage {
	if h.sends < 2 && res.Outcome != OutcomeFailed {
		return Usage{}
	}
	extra := h.billed.plus(h.latest, 1).plus(res.Usage, -1)
	extra.Estimated = extra.Estimated && extra.Input+extra.Output > 0
	return extra
}

// plus adds sign times v, stopping at 0.
func (u Usage) plus(v Usage, sign int64) Usage {
	return Usage{
		Input:      max(u.Input+sign*v.Input, 0),
		CacheRead:  max(u.CacheRead+sign*v.CacheRead, 0),
		CacheWrite: max(u.CacheWrite+sign*v.CacheWrite, 0),
		Output:     max(u.Output+sign*v.Output, 0),
		Reasoning:  max(u.Reasoning+sign*v.Reasoning, 0),
		Estimated:  u.Estimated || v.Estimated,
	}
}

func (r *relay) firstPlan() plan {
	return plan{Resumption: dialect.Resumption{Method: dialect.Original, Request: r.original}}
}

// nextPlan returns the best way to go on after a failure, or names the obstacle. It changes nothing.
func (r *relay) nextPlan(f *failure) (plan, string) {
	a, h := r.try, &r.history
	passive := r.original.Header.Get("X-Sidecar-Resume") == "never"
	noCursor := slices.Contains(h.refused, dialect.Cursor) || passive && r.delivered || r.exposed == unknownProtocol
	if cursor, ok := r.call.Reconnect(); ok && !noCursor {
		cursor.SameUpstream = true
		return plan{Resumption: cursor}, ""
	}
	if r.exposed != "" {
		return plan{}, r.exposed
	}
	if obstacle := r.repeatObstacle(f); obstacle != "" {
		return plan{}, obstacle
	}
	if !r.delivered {
		return r.firstPlan(), ""
	}
	if passive {
		return plan{}, dialect.PassiveRequest
	}

	cut := dialect.Cut{Text: r.text.String(), Discarded: r.discarded(), Refused: h.refused}
	res, obstacle := r.call.Resume(cut)
	switch {
	case obstacle != "":
		return plan{}, obstacle
	case slices.Contains(h.refused, res.Method):
		return plan{}, "resume_refused"
	case res.Method.Regenerates() && r.route.NoContinuation:
		return plan{}, "continuation_off"
	}
	// These speak of the original body, and a server that honoured them would replay or reject it.
	res.Request.Header = res.Request.Header.Clone()
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key", "Content-Md5", "Content-Digest"} {
		res.Request.Header.Del(name)
	}
	return plan{Resumption: res, target: a.plan.target, toolDue: res.Method.Regenerates() && len(cut.Discarded) > 0}, ""
}

// repeatObstacle names what forbids sending again, because the upstream may have acted on an earlier send.
func (r *relay) repeatObstacle(f *failure) string {
	a := r.try
	rule, obstacle := r.call.Repeat()
	// A reconnect that fails says nothing of the send that it follows.
	cursor := a.plan.Method == dialect.Cursor
	switch {
	case rule == dialect.Always, obstacle == dialect.ServerTool && r.route.RepeatServerTools:
		return ""
	case f.unsent && !cursor, rule == dialect.IfRefused && f.turnedAway(a.Status) && !cursor:
		return ""
	}
	return obstacle
}

// discarded returns the tool calls that the agent is still owed.
func (r *relay) discarded() []dialect.ToolCall {
	switch a := r.try; {
	case !r.delivered:
		return nil
	case a.box.tool:
		if calls := r.call.Summary().Calls; len(calls) > 0 {
			return slices.Clone(calls)
		}
		return []dialect.ToolCall{{}}
	case a.Delivered:
		return nil
	}
	return r.history.discarded
}
