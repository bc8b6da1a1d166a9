package proxy

import (
	"context"
	"errors"
	"net/http"
	"time"

	"agent-sidecar/proxy/internal/dialect"
)

// scope is what the parts of one request share. Its fields are set before the first send.
type scope struct {
	// ctx ends when the agent hangs up or, with a *failure as its cause, when the sidecar ends the request.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	opts     *Options
	in       *inbound
	call     dialect.Call
	timeouts timeouts
	recorder Recorder

	clock    *clock
	memory   *account
	activity *activity
}

// relay is the life of one request: it reads it, has a loop make its attempts, and closes its record.
type relay struct {
	scope
	proxy    *Proxy
	delivery delivery
	loop     loop
	totals   totals
	retried  []fingerprint // by which it repeats a request that failed
}

func (p *Proxy) newRelay(w http.ResponseWriter, req *http.Request, in *inbound) *relay {
	r := &relay{proxy: p}
	r.scope = scope{opts: &p.opts, in: in, timeouts: timeoutsFor(&p.opts, req.Header), memory: &account{ledger: &p.ledger}, activity: &activity{}}
	r.ctx, r.cancel = context.WithCancelCause(req.Context())
	r.clock = startClock(in.record.Start, func(f *failure) { r.cancel(f) })
	r.delivery = delivery{scope: &r.scope, step: &step{scope: &r.scope}, conn: newAgentConn(w, &r.scope)}
	return r
}

// serve answers the request. If refusal is not nil, that is the answer.
func (r *relay) serve(req *http.Request, refusal *failure) {
	defer r.end()
	defer r.recoverPanic()
	refusal = r.admit(req, refusal)
	if r.nameTrace(); refusal != nil {
		r.refuse(refusal)
		return
	}
	r.totals.result.Overhead = r.clock.elapsed()
	r.clock.watch(r.delivery.alarm)
	r.loop.run()
	outcome := r.totals.result.Outcome
	if outcome == OutcomeComplete || outcome == OutcomeRecovered {
		r.proxy.failed.forget(r.retried)
	} else if r.loop.budget.used > 0 {
		r.proxy.failed.remember(r.in, r.loop.budget, r.retried)
	}
	if outcome == "" {
		r.interrupted()
	}
}

// admit reads the request, opens its record and readies the loop, or else returns the refusal.
func (r *relay) admit(req *http.Request, refusal *failure) *failure {
	d, l := &r.delivery, &r.loop
	// A refusal needs it too: net/http reads what is left of a small body before it answers.
	_ = d.conn.rc.SetReadDeadline(time.Now().Add(bodyTimeout))
	if refusal == nil {
		r.call, refusal = r.in.read(req, r.opts, r.memory, r.proxy.seed)
	}
	if refusal == nil && r.opts.RefuseUncounted && r.in.uncounted() {
		refusal = refuseUncounted(r.in.original)
	}
	if refusal == nil {
		_ = d.conn.rc.SetReadDeadline(time.Time{})
		*l = loop{scope: &r.scope, delivery: d, totals: &r.totals, targets: newRotation(r.in.route, r.in.record.Model)}
		l.budget, r.retried = r.proxy.failed.budgetFor(r.in, r.opts.MaxRecoveryAttempts)
		r.in.record.Resend = l.budget.inherited
	}
	if r.in.original.Upload != nil {
		_ = d.conn.rc.EnableFullDuplex() // the answer may begin before the upload has ended
	}
	if r.begin(); refusal != nil {
		return refusal
	}
	if !r.proxy.track(r) {
		return stopping()
	}
	return d.step.enter(d.words)
}

// begin opens the request's record.
func (r *relay) begin() {
	rec := &r.in.record
	r.recorder = r.opts.begin(*rec)
	r.activity.update(func(s *RequestStatus) {
		*s = RequestStatus{Route: rec.Route, Protocol: rec.Protocol, Model: rec.Model, Start: rec.Start, State: "sending"}
	})
}

// nameTrace comes after the gate, which decides the request's turn.
func (r *relay) nameTrace() {
	if trace := r.recorder.TraceID(); trace != "" {
		r.delivery.conn.w.Header().Set(TraceHeader, trace)
		r.activity.update(func(s *RequestStatus) { s.TraceID = trace })
	}
}

// interrupted ends a request that the sidecar has stopped, or whose agent has hung up.
func (r *relay) interrupted() {
	if f, ours := errors.AsType[*failure](context.Cause(r.ctx)); ours {
		r.refuse(f)
		return
	}
	r.totals.failed(OutcomeCancelled, nil, "")
	r.delivery.abort = true
}

func (r *relay) refuse(f *failure) {
	r.totals.failed(OutcomeRefused, &f.Failure, f.stack)
	r.delivery.fail(f)
}

// stop ends the request with the protocol's error. It may be called from any goroutine.
func (r *relay) stop() {
	r.cancel(stopping())
	r.delivery.conn.deadline(closeGrace)
}

// recoverPanic makes a panic cost one request. It must be deferred.
func (r *relay) recoverPanic() {
	if value := recover(); value != nil {
		f := panicked(value)
		if r.recorder == nil {
			r.begin()
			r.nameTrace()
		}
		r.refuse(f)
	}
}

// end frees what the request holds, and closes its record. It must be deferred.
func (r *relay) end() {
	defer r.proxy.forget(r)
	d := &r.delivery
	r.clock.stop()
	d.conn.close()
	r.memory.free(forRequest, forPlan, forDecoder, forReading, forDelivery)
	r.cancel(nil)

	res := r.totals.total()
	res.Status, res.Blocked, res.Gated = d.conn.status, d.conn.blocked, d.step.waited
	if d.step.Step != nil {
		d.step.Done(res)
	}
	r.recorder.Ended(res)
	if d.abort {
		panic(http.ErrAbortHandler)
	}
}
