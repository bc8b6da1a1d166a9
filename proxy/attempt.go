package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// mode is what an attempt is doing.
type mode uint8

const (
	awaiting  mode = iota // headers
	streaming             // events
	buffering             // a whole answer, or an error
	copying               // bytes that no dialect understands
	ended
)

// attempt is one send. Its times are on the relay's clock.
type attempt struct {
	Attempt
	plan  plan
	start dialect.Start
	key   string // that the route added
	// ctx's cause is a *failure if a limit ended the attempt.
	ctx    context.Context
	cancel context.CancelCauseFunc
	mode   mode
	header http.Header // of the response, as the agent is to get it

	box     outbox
	seam    *seam.Seam // nil once the splice is settled
	pending func() int // bytes read but not yet in the box
	output  int        // bytes that the model generated
	cutIn   int        // a drill cuts the stream in so many events, if not 0
	sawEOF  bool

	began       time.Duration
	readSince   time.Duration // when the current read began to wait
	arrived     time.Duration // when the last read returned
	lastContent time.Duration
	hasContent  bool
	reported    time.Duration
	// holdUntil is when --hold lets go of the text; it is 0 until there is some.
	holdUntil time.Duration
	holding   bool
	// finishBy is set once the answer is whole, and only its trailer is awaited.
	finishBy time.Duration
}

// send makes one attempt. It returns nil once the whole answer has been delivered.
func (r *relay) send(p plan) *failure {
	t := r.route.targets[p.target]
	a := &attempt{plan: p, seam: p.Seam, holding: r.proxy.opts.Hold > 0 && !r.passthrough(), began: r.clock()}
	a.reported, a.cutIn = a.began, r.drill()
	a.Attempt = Attempt{Number: r.history.sends, Method: Method(p.Method), Upstream: t.server.Host(), Start: time.Now()}
	a.start = dialect.Start{
		Method: p.Method, Spliced: r.delivered, Text: r.text.String(), First: r.first.Usage, Added: len(p.Request.Body) - len(r.request.Body),
	}
	if p.Method == dialect.Cursor && r.delivered {
		a.Seam = SeamExact
	}
	// The attempt may outlive the request by a moment, to keep its connection: see recycle.
	a.ctx, a.cancel = context.WithCancelCause(context.WithoutCancel(r.ctx))
	unlink := context.AfterFunc(r.ctx, func() { a.cancel(nil) })
	r.try = a
	r.history.sends++
	r.activity.update(func(s *RequestStatus) { s.State, s.Attempt, s.HeldBytes = "sending", a.Number, 0 })
	r.call.Begin(a.start)
	r.recorder.Sending(a.Attempt)
	r.arm()

	resp, f := r.exchange(t)
	if f == nil {
		f = r.receive(resp)
		r.flush()
	}
	a.mode = ended
	r.bodyIdle = f == nil && a.Number == 0 && upstream.Written(resp)
	if f == nil && a.Number == 0 && !a.sawEOF && unlink() {
		go recycle(resp.Body, a.cancel)
	} else {
		unlink()
		if resp != nil {
			_ = resp.Body.Close()
		}
		a.cancel(nil)
	}
	r.settle(t, f)
	return f
}

// exchange sends the request and waits for the headers.
func (r *relay) exchange(t *target) (resp *http.Response, _ *failure) {
	a := r.try
	out, key, err := r.route.address(a.plan.Request, t, r.dialect.KeyHeader)
	if err != nil {
		return nil, final(http.StatusInternalServerError, recovery.CauseConfig, "%v", err)
	}
	if f := r.charge(); f != nil {
		return nil, f
	}
	a.key = key
	r.unlocked(func() { resp, err = t.server.Send(a.ctx, out, a.Number > 0) }) //nolint:bodyclose // send closes it
	if err != nil {
		f := r.broke(err)
		if send, ok := errors.AsType[*upstream.SendError](err); ok {
			f.unsent = send.Unsent
		}
		return nil, f
	}
	t.noteAnswer()
	a.Status, a.RequestID, a.HTTPVersion = resp.StatusCode, upstream.RequestID(resp.Header), strconv.Itoa(resp.ProtoMajor)
	if resp.ProtoMajor == 1 {
		a.HTTPVersion += "." + strconv.Itoa(resp.ProtoMinor)
	}
	return resp, nil
}

// broke explains an error from the upstream's connection.
func (r *relay) broke(err error) *failure {
	if f, ours := errors.AsType[*failure](errors.Join(context.Cause(r.try.ctx), err)); ours {
		return f
	}
	return &failure{Fault: dialect.Fault{Failure: upstream.Classify(err)}}
}

// recycle reads to the EOF that follows a terminal event, without which an
// HTTP/1.1 connection could not be used again. The agent does not wait for it.
func recycle(body io.ReadCloser, cancel context.CancelCauseFunc) {
	const patience, most = time.Second, 64 << 10
	defer time.AfterFunc(patience, func() { cancel(nil) }).Stop()
	defer cancel(nil)
	_, _ = io.CopyN(io.Discard, body, most)
	_ = body.Close()
}

// settle closes the attempt's record, and adds it to the request's.
func (r *relay) settle(t *target, f *failure) {
	a, res, now := r.try, &r.result, r.clock()
	a.End = time.Now()
	summary := r.call.Summary()
	if a.Delivered && !a.start.Spliced {
		r.first = summary
	}
	a.Usage = Usage(summary.Usage)
	if f != nil && a.Events > 0 && r.generates() {
		a.Usage.Estimated = true
		a.Usage.Output = max(a.Usage.Output, dialect.Tokens(a.output))
		if a.Usage.Input == 0 {
			a.Usage.Input = dialect.Tokens(len(a.plan.Request.Body))
		}
	}
	r.history.bill(a.Method, a.Usage)

	if f != nil && a.hasContent {
		a.LongestGap = max(a.LongestGap, now-a.lastContent)
	}
	switch {
	case f != nil && !a.Delivered:
		res.Recovering += now - a.began
	case f != nil:
		res.Recovering += now - r.lastDelivery
	}
	if a.start.Spliced && (f == nil || a.Delivered) {
		res.Recovering += a.FirstChunk
	}
	res.Method, res.LongestGap, res.Injected = a.Method, max(res.LongestGap, a.LongestGap), res.Injected || a.Injected
	if a.Seam != "" {
		res.Seam = a.Seam
	}

	if f != nil && r.ctx.Err() == nil {
		a.Failure = new(f.Failure)
	}
	if f == nil || a.Failure != nil {
		t.noteAttempt(a.End, a.Failure)
	}
	a.HeldBytes = a.box.bytes
	r.recorder.Attempted(a.Attempt)
	a.box, a.pending, r.gathering, r.decoding = outbox{tool: a.box.tool}, nil, 0, 0
}

// charge brings the request's share of the memory cap up to date. The text and an
// unfinished event count twice, since they are copied to be joined or to grow.
func (r *relay) charge() *failure {
	n := r.bodies + r.gathering + r.decoding + 2*int64(r.text.room)
	if f := r.history.cause; f != nil {
		n += int64(len(f.body))
	}
	if a := r.try; a != nil {
		n += a.box.bytes + r.call.Kept()
		if a.plan.Method != dialect.Original {
			n += int64(len(a.plan.Request.Body))
		}
		if a.pending != nil {
			n += 2 * int64(a.pending())
		}
	}
	if !r.share.set(n) {
		return r.proxy.outOfMemory()
	}
	return nil
}
