package proxy

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"sync"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/dialect/eventsource"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// relay carries one request through all its attempts.
type relay struct {
	proxy *Proxy
	// ctx ends when the agent hangs up or, with a *failure as its cause, when the sidecar ends the request.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	activity activity

	// mu is held by the handler except while it waits for the upstream or for
	// a recovery. That is when the timer gets to send keep-alives and enforce limits.
	mu    sync.Mutex
	timer *time.Timer
	over  bool
	agent agent

	route    *route
	dialect  dialect.Dialect
	original upstream.Request // as it is sent
	request  dialect.Request  // as the dialect reads it
	call     dialect.Call
	info     dialect.Info
	share    share
	bodies   int64 // the bytes of original and request
	// gathering is the bytes of a body that is being read whole, and decoding those of its decompressor.
	gathering, decoding int64
	// bodyIdle means that no transport can still be reading the original body.
	bodyIdle bool

	record   Request
	recorder Recorder
	step     Step // nil without a Gate
	result   Result

	try     *attempt // the current or the last one
	history history
	answer
}

// answer is what the agent has been given so far.
type answer struct {
	delivered bool
	text      transcript
	first     dialect.Summary // of the attempt that began the delivery
	// exposed names the thing that was delivered and cannot be gone on from, if any.
	exposed      string
	gatePassed   bool
	abort        bool // the connection must end abnormally
	lastDelivery time.Duration
	lastWrite    time.Duration
}

func (p *Proxy) newRelay(w http.ResponseWriter, req *http.Request) *relay {
	r := &relay{proxy: p, dialect: eventsource.Dialect(), share: share{ledger: &p.ledger}}
	r.ctx, r.cancel = context.WithCancelCause(req.Context())
	r.agent = agent{w: w, rc: http.NewResponseController(w), patience: p.opts.ResponseTimeout, hungUp: func() { r.cancel(nil) }}
	r.record = Request{
		Start:       time.Now(),
		Protocol:    ProtocolHTTP,
		HTTPMethod:  knownMethod(req.Method),
		Traceparent: bounded(cmp.Or(req.Header.Get("Traceparent"), req.Header.Get("X-Warp-Traceparent"))),
		Tracestate:  bounded(req.Header.Get("Tracestate")),
	}
	return r
}

// serve is a request's whole life. Refusal, if not nil, has already sealed its fate.
func (r *relay) serve(req *http.Request, refusal *failure) {
	r.mu.Lock()
	r.timer = time.AfterFunc(reportEvery, r.tick)
	defer r.end()
	defer r.survivePanic()

	// A refusal needs it too: net/http reads what is left of a small body before it answers.
	_ = r.agent.rc.SetReadDeadline(time.Now().Add(bodyTimeout))
	if refusal == nil {
		refusal = r.admit(req)
	}
	r.begin()
	if refusal == nil {
		refusal = r.enter()
	}
	if refusal != nil {
		r.fail(OutcomeRefused, refusal)
		return
	}
	r.run()
}

// run is the one loop: send, and after each failure decide, wait and send again.
func (r *relay) run() {
	r.history.start(r.proxy.opts.MaxRecoveryAttempts, r.record.Resend, len(r.route.targets))
	r.result.Overhead = time.Since(r.record.Start)
	next := r.firstPlan()
	for {
		f := r.send(next)
		if f == nil {
			r.succeed()
			return
		}
		if r.interrupted() {
			return
		}

		var d Decision
		if d, next = r.decide(f); r.interrupted() {
			return
		}
		r.recorder.Decided(d)
		if d.Action == recovery.GiveUp {
			r.giveUp(d)
			return
		}

		r.history.budget = r.history.budget.Spend()
		if next.target = r.wait(d, next); r.interrupted() {
			return
		}
		if d.Action == recovery.Resume {
			r.result.Resumes++
		} else {
			r.result.Retries++
		}
	}
}

// begin opens the request's record.
func (r *relay) begin() {
	r.recorder = unobserved{}
	if observer := r.proxy.opts.Observer; observer != nil {
		r.recorder = observer.Begin(r.record)
	}
	trace := r.recorder.TraceID()
	if trace != "" {
		r.agent.w.Header().Set(TraceHeader, trace)
	}
	r.activity.status = RequestStatus{
		TraceID: trace, Route: r.record.Route, Protocol: r.record.Protocol, Model: r.record.Model, Start: r.record.Start, State: "sending",
	}
}

// enter asks whether the request may go ahead.
func (r *relay) enter() *failure {
	if !r.proxy.track(r) {
		return stopping()
	}
	gate := r.proxy.opts.Gate
	if gate == nil || r.passthrough() {
		return nil
	}
	step, err := gate.Enter(Arrival{
		Request:  r.record,
		TraceID:  r.recorder.TraceID(),
		Mentions: func(id string) bool { return id != "" && strings.Contains(r.request.JSON(), id) },
	})
	if err != nil {
		return final(http.StatusServiceUnavailable, recovery.CauseUnavailable, "%v", err)
	}
	r.step = step
	return nil
}

// unlocked runs something slow while the timer is free to act.
func (r *relay) unlocked(slow func()) {
	r.mu.Unlock()
	defer r.mu.Lock()
	slow()
}

func knownMethod(method string) string {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodConnect, http.MethodOptions, http.MethodTrace:
		return method
	}
	return "_OTHER" // as the HTTP conventions have it
}

func bounded(value string) string {
	const most = 512
	if len(value) > most {
		return ""
	}
	return value
}
