package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/scrub"
	"agent-sidecar/recovery"
)

// maxCalls bounds the tool calls that a record lists.
const maxCalls = 256

// succeed records an answer that has been delivered whole.
func (r *relay) succeed() {
	r.result.Outcome = OutcomeComplete
	if r.try.Number > 0 {
		r.result.Outcome = OutcomeRecovered
	}
	if r.record.Resend {
		r.proxy.outages.remove(r.outageKey())
	}
	s := r.call.Summary()
	r.result.FinishReason, r.result.TurnOver = scrub.Name(s.FinishReason), s.TurnOver
	r.result.ToolCalls = toolCalls(s.Calls)
	r.result.Usage = Usage(r.try.start.Joined(s.Usage))
	r.first.ID, r.first.Model = cmp.Or(r.first.ID, s.ID), cmp.Or(r.first.Model, s.Model)
}

func toolCalls(calls []dialect.ToolCall) []ToolCall {
	var out []ToolCall
	for _, call := range calls[:min(len(calls), maxCalls)] {
		out = append(out, ToolCall{ID: scrub.Name(call.ID), Name: scrub.Name(call.Name)})
	}
	return out
}

// interrupted ends the request if the agent has hung up or the sidecar has stopped it.
func (r *relay) interrupted() bool {
	if r.ctx.Err() == nil {
		return false
	}
	if f, ours := errors.AsType[*failure](context.Cause(r.ctx)); ours {
		r.fail(OutcomeRefused, f)
	} else {
		r.result.Outcome, r.abort = OutcomeCancelled, true
	}
	return true
}

func (r *relay) giveUp(d Decision) {
	f := r.history.cause
	f.Reason, f.Obstacle = d.Reason, d.Obstacle
	if d.Reason == recovery.BudgetExhausted {
		r.proxy.outages.add(r.outageKey(), d.Time)
	}
	// A token may expire during a recovery, and only the agent can renew it.
	spentOrExpired := r.try.Number > 0 && (d.Reason == recovery.BudgetExhausted || f.Status == http.StatusUnauthorized)
	opened := r.info.Stream && r.try.Status == http.StatusOK
	if r.info.FailInStream && spentOrExpired || r.info.StaysInStream && opened {
		r.openStream()
	}
	r.fail(OutcomeFailed, f)
	r.result.Failure = &d.Failure
}

// fail tells the agent that there will be no whole answer: with a real HTTP
// error while that is possible, and else in the protocol's own way.
func (r *relay) fail(outcome Outcome, f *failure) {
	r.result.Outcome, r.result.Failure, r.result.Stack = outcome, &f.Failure, f.stack
	fault := f.Fault
	fault.Status = cmp.Or(fault.Status, http.StatusBadGateway)

	switch {
	case !r.agent.committed():
		header, body := f.header, f.body
		if header == nil {
			header, body = http.Header{"Content-Type": {"application/json"}}, r.dialect.ErrorBody(fault.Status, fault.Words())
		}
		header.Set("Content-Length", strconv.Itoa(len(body)))
		r.agent.commit(fault.Status, header)
		r.agent.out = append(r.agent.out, body...)
	case f.Cause == recovery.CausePanic || r.exposed == unknownProtocol:
		r.abort = true
	default:
		var clean bool
		r.agent.out, clean = r.call.Fail(r.agent.out, fault)
		r.abort = !clean
	}
	r.agent.flush()
}

// survivePanic makes a panic cost one request. It must be deferred.
func (r *relay) survivePanic() {
	if value := recover(); value != nil {
		f := panicked(value)
		if r.recorder == nil {
			r.begin()
		}
		r.fail(OutcomeRefused, f)
	}
}

// end frees what the request holds, and closes its record. It must be deferred.
func (r *relay) end() {
	defer r.proxy.forget(r)
	r.over = true
	r.timer.Stop()
	r.mu.Unlock()
	r.agent.release()
	r.share.set(0)
	r.cancel(nil)

	res := r.result
	res.End, res.Status, res.Blocked = time.Now(), r.agent.status, r.agent.blocked
	res.ResponseID, res.ResponseModel = scrub.Name(r.first.ID), scrub.Name(r.first.Model)
	res.Extra = r.history.extra(res)
	if r.step != nil {
		r.step.Done(res)
	}
	r.recorder.Ended(res)
	if r.bodyIdle {
		r.proxy.spares.give(r.original.Body)
	}
	if r.abort {
		panic(http.ErrAbortHandler)
	}
}
