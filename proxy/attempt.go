package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/proxy/internal/scrub"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// phase is what an attempt is reading.
type phase uint8

const (
	awaiting  phase = iota // headers
	streaming              // events
	buffering              // a whole answer, or an error
	copying                // bytes that no dialect understands
)

// attempt is one exchange with an upstream. It gives what it reads to the delivery.
type attempt struct {
	*scope
	Attempt
	delivery *delivery
	plan     *plan
	drill    drill

	// stop ends the exchange, with a *failure if a limit is the reason.
	stop     context.CancelCauseFunc
	exchange context.Context
	key      string // that the route added
	phase    phase
	events   framing.Reader
	progress progress
	// plainError is a plain sentence in the stream that no content has followed.
	plainError string

	// Once it is over:
	failure     *failure // nil if the answer is whole
	summary     dialect.Summary
	callFollows bool // a tool call had begun after the delivered text
}

// run makes the attempt. If it ends well, the rest of the answer is ready for delivery.finish.
func (a *attempt) run() {
	t := a.in.route.targets[a.plan.target]
	a.progress.began, a.progress.reported = a.clock.now(), a.clock.now()
	a.Method, a.Upstream, a.Start = a.plan.Method, t.server.Host(), time.Now()
	if a.Method == dialect.Cursor && a.delivery.seen.begun {
		a.Seam = SeamExact
	}
	// The exchange may outlive the request by a moment, to keep its connection: see drainForReuse.
	a.exchange, a.stop = context.WithCancelCause(context.WithoutCancel(a.ctx))
	unlink := context.AfterFunc(a.ctx, func() { a.stop(nil) })
	a.announce()
	defer a.clock.watch(a.alarm)()

	resp, f := a.sendAsking(t)
	if f == nil {
		f = a.receive(resp)
		a.explainSignature(t, f)
	}
	if f == nil {
		f = a.delivery.seal()
	}
	if unlink() && f == nil && a.Number == 0 && !a.progress.sawEOF {
		go drainForReuse(resp.Body, a.stop)
	} else {
		if resp != nil {
			_ = resp.Body.Close()
		}
		a.stop(nil)
	}
	a.settle(t, f)
}

// announce reports the send, with what is known of its usage beforehand.
func (a *attempt) announce() {
	a.activity.update(func(s *RequestStatus) { s.State, s.Attempt, s.HeldBytes = "sending", a.Number, 0 })
	r := a.Attempt
	if !a.in.passthrough() {
		r.Usage, r.Terms = Usage{Input: a.estimateInput(), Estimated: true}, a.in.info.Terms
	}
	a.recorder.Sending(r)
}

// send sends the request and waits for the headers.
func (a *attempt) send(req upstream.Request, t *target) (resp *http.Response, _ *failure) {
	out, key, err := a.in.address(req, t)
	if err != nil {
		return nil, final(http.StatusInternalServerError, recovery.CauseConfig, "%v", err)
	}
	a.key = key
	if f := a.sign(&out, t); f != nil {
		return nil, f
	}
	a.clock.idle(func() { resp, err = t.server.Send(a.exchange, out, a.Number > 0) }) //nolint:bodyclose // run closes it
	if err != nil {
		f := a.broke(err)
		if send, ok := errors.AsType[*upstream.SendError](err); ok {
			f.unsent = send.Unsent
		}
		return nil, f
	}
	t.answered.Store(true)
	a.Status, a.RequestID = resp.StatusCode, upstream.RequestID(resp.Header)
	a.HTTPVersion = strings.TrimPrefix(strings.Replace(resp.Proto, "2.0", "2", 1), "HTTP/")
	return resp, nil
}

// broke explains an error from the upstream's connection.
func (a *attempt) broke(err error) *failure {
	if f, ours := errors.AsType[*failure](errors.Join(context.Cause(a.exchange), err)); ours {
		return f
	}
	return &failure{Fault: dialect.Fault{Failure: upstream.Classify(err)}}
}

// drainForReuse reads to the EOF that follows a terminal event, without which an
// HTTP/1.1 connection could not be used again. The agent does not wait for it.
func drainForReuse(body io.ReadCloser, stop context.CancelCauseFunc) {
	const wait, most = time.Second, 64 << 10
	defer time.AfterFunc(wait, func() { stop(nil) }).Stop()
	defer stop(nil)
	_, _ = io.CopyN(io.Discard, body, most)
	_ = body.Close()
}

// settle closes the attempt's record.
func (a *attempt) settle(t *target, f *failure) {
	a.events = nil
	a.memory.free(forDecoder)
	d := a.delivery
	a.failure, a.summary, a.callFollows = f, a.call.Summary(), d.held.callFollows()
	a.End, a.Model, a.Delivered = time.Now(), scrub.Name(a.summary.Model), d.attemptDelivered || f == nil
	a.Seam, a.FirstChunk, a.LongestGap = cmp.Or(d.held.seam, a.Seam), a.progress.firstChunk, a.progress.longestGap
	a.count()
	if f != nil {
		a.LongestGap, a.HeldBytes = a.progress.gapUntil(a.clock.now()), d.held.bytes
	}
	if f != nil && a.ctx.Err() == nil {
		a.Failure = new(f.Failure)
	}
	if f == nil || a.Failure != nil {
		t.noteAttempt(a.End, a.Failure)
	}
	a.recorder.Attempted(a.Attempt)
}

// alarm returns the next limit that the attempt may meet.
func (a *attempt) alarm() alarm {
	if a.exchange.Err() != nil {
		return alarm{}
	}
	p, limits := &a.progress, &a.timeouts
	next := alarm{p.reported + reportEvery, a.report}
	switch {
	case a.phase == awaiting:
		return next.or(alarm{p.began + limits.response, func() { a.stop(a.timedOut("no response came")) }})
	case a.phase == buffering:
		return next.or(alarm{p.began + limits.response, func() { a.stop(a.timedOut("the answer was still not whole after waiting")) }})
	case a.phase == copying || a.in.passthrough(): // silence may be normal there
		return next
	case p.endsInSilence():
		next = next.or(alarm{p.lastContent + finishAfter, func() { a.stop(errQuiet) }})
	default:
		next = next.or(alarm{p.readSince + limits.stall, func() {
			a.stop(transient(recovery.CauseStall, "the stream stalled: no byte came for %v", limits.stall))
		}})
	}
	return next.or(a.delivery.due(func(f *failure) {
		if f != nil {
			a.stop(f)
		}
	}))
}

// errQuiet ends a stream that has given its finish reason and nothing since.
var errQuiet = errors.New("no content followed the finish reason")

func (a *attempt) timedOut(what string) *failure {
	f := transient(recovery.CauseStall, "%s for %v", what, a.timeouts.response)
	if !a.in.info.Stream && !a.in.passthrough() {
		f.Status, f.obstacle = http.StatusGatewayTimeout, timedOut // the model may well be at work on it still
	}
	return f
}

func (a *attempt) report() {
	r := a.Attempt
	r.FirstChunk, r.LongestGap, r.HeldBytes, r.Delivered = a.progress.firstChunk, a.progress.longestGap, a.delivery.held.bytes, a.delivery.attemptDelivered
	a.progress.reported = a.clock.now()
	a.activity.update(func(s *RequestStatus) { s.HeldBytes = r.HeldBytes })
	a.recorder.Progressed(r)
}

// progress is how far an upstream has got with its answer. Its times are on the request's clock.
type progress struct {
	began, reported time.Duration
	// readSince is when the current read began to wait, and arrived when the last one returned.
	readSince, arrived     time.Duration
	lastContent            time.Duration
	firstChunk, longestGap time.Duration
	hasContent             bool
	output                 int // bytes that the model generated
	// finished is set by a finish reason, contentAfterFinish by content after one, and terminated by the terminal event.
	finished, contentAfterFinish, terminated bool
	// finishedAtOnce means that the last event had a finish reason that a server may put on every
	// chunk: it came with the first text or output, or no event has been without one.
	finishedAtOnce, hasText, wentOn bool
	sawEOF                          bool
}

// endsInSilence reports whether the answer is over unless more comes soon. One that has yet to begin may take long.
func (p *progress) endsInSilence() bool { return p.finished && (p.output > 0 || p.wentOn) }

// lacksTrailer reports whether an answer has had its finish reason, but not its terminal event.
func (p *progress) lacksTrailer() bool { return p.finished && !p.terminated }

// content records that the last read brought some of the answer.
func (p *progress) content() {
	if !p.hasContent {
		p.hasContent, p.firstChunk, p.lastContent = true, max(p.arrived-p.began, 1), p.arrived
	}
	p.longestGap, p.lastContent = p.gapUntil(p.arrived), p.arrived
}

func (p *progress) gapUntil(now time.Duration) time.Duration {
	if !p.hasContent {
		return 0
	}
	return max(p.longestGap, now-p.lastContent)
}

// event records an event that is no error.
func (p *progress) event(ev *dialect.Event) {
	if ev.Data != "" {
		first := !p.hasText && ev.Text != "" || p.output == 0 && ev.Output > 0
		p.finishedAtOnce = ev.Ends != 0 && (first || !p.wentOn)
		p.hasText, p.wentOn = p.hasText || ev.Text != "", p.wentOn || ev.Ends == 0
	}
	p.output += ev.Output
	switch {
	case p.finished && isContent(ev.Kind):
		// A call that comes after the finish reason needs one of its own, or half of it could pass for the whole.
		p.contentAfterFinish, p.finished = true, ev.Kind != dialect.Tool
		p.content()
	case !p.finished && ev.Kind != dialect.Heartbeat && ev.Kind != dialect.Opening:
		p.content()
	}
	p.finished, p.terminated = p.finished || ev.Ends != 0, ev.Ends == dialect.Terminal
}
