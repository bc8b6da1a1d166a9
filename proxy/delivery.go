package proxy

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/recovery"
)

// form is how a response's body is made.
type form uint8

const (
	formOpaque form = iota // bytes that no dialect understands
	formEvents
	formJSON // one value
)

// heldStatus is an upstream's 200 that the agent may be given.
type heldStatus struct {
	header http.Header
	form   form
	since  time.Duration
}

// delivery is the agent's side of a request: what it has seen, what is held
// back from it, and the keep-alive. Attempts come and go; there is one delivery.
type delivery struct {
	*scope
	conn *agentConn
	step *step

	form         form // of what has been committed
	seen         seen
	keepAliveDue bool // the upstream has sent something since the agent last heard anything
	abort        bool // the connection must end abnormally

	// Of the current attempt:
	heldStatus *heldStatus
	held       hold
	jsonBody   string // an answer that is one JSON value
	// textHeld is whether --hold still applies, and holdUntil when it ends: 0 until there is text.
	textHeld         bool
	holdUntil        time.Duration
	attemptDelivered bool // the agent has some of it
}

// begin readies the delivery for an attempt.
func (d *delivery) begin(p *plan) {
	d.held = hold{
		liveReasoning: d.opts.LiveReasoning, blankOK: d.seen.begun,
		regenerated: p.Method.Regenerates(), callDue: p.callDue, join: p.Seam,
	}
	d.textHeld, d.holdUntil, d.attemptDelivered = d.opts.Hold > 0 && !d.in.passthrough(), 0, false
}

// discard throws away what is held of an attempt that failed.
func (d *delivery) discard() {
	d.flush()
	d.heldStatus, d.held, d.jsonBody = nil, hold{}, ""
	_ = d.charge() // it can only have shrunk, or be refused again at the next read
	d.clock.arm()
}

// charge brings the delivery's memory up to date. The text counts twice, since it is copied to grow.
func (d *delivery) charge() *failure {
	return d.memory.set(forDelivery, d.held.bytes+int64(2*d.seen.text.Cap()+d.held.joined.Cap())+d.call.Kept())
}

// accepts reports whether an answer of some form can follow what the agent has had.
func (d *delivery) accepts(f form) bool {
	return !d.conn.committed() || f == formEvents || f == formJSON && (d.form == formJSON || !d.seen.written)
}

// open takes an upstream's 200. It is passed on with the first content, or once it has stayed healthy for a while.
func (d *delivery) open(header http.Header, f form) {
	if d.heldStatus == nil {
		d.heldStatus = &heldStatus{header: header, since: d.clock.now()}
	}
	if d.heldStatus.form = f; d.conn.committed() && d.accepts(f) {
		d.form = f
	}
	if d.in.passthrough() {
		d.commit()
	}
	d.clock.arm()
}

// commit sends a 200, unless a status has been sent. With none held, it is that of an event stream.
func (d *delivery) commit() {
	if d.conn.committed() {
		return
	}
	o := cmp.Or(d.heldStatus, &heldStatus{header: http.Header{"Cache-Control": {"no-cache"}}, form: formEvents})
	if media := d.in.dialect.Framing.MediaType(); o.form == formEvents && !strings.HasPrefix(strings.ToLower(o.header.Get("Content-Type")), media) {
		o.header.Set("Content-Type", media)
	}
	d.form = o.form
	d.conn.commit(http.StatusOK, o.header)
}

// take holds an event, and delivers all that it makes safe to deliver.
func (d *delivery) take(ev *dialect.Event) *failure {
	h := &d.held
	if ev.Kind == dialect.Tool && len(h.events) == 0 && !d.step.released {
		d.seen.open = false // some protocols end their reasoning only by beginning something else
	}
	if f := h.push(ev); f != nil {
		return f
	}
	n := h.safe()
	switch {
	case ev.Ends == dialect.Terminal:
		return nil // it goes with finish
	case d.in.passthrough(), ev.Kind == dialect.Heartbeat && len(h.events) == 1 && d.attemptDelivered && !h.tool:
		n = len(h.events)
	case d.textHeld:
		if n > 0 && d.holdUntil == 0 {
			d.holdUntil = d.clock.now() + d.opts.Hold
			d.clock.arm()
		}
		n = 0
	}
	if f := d.release(n); f != nil || h.bytes <= d.opts.MaxHoldBytes {
		return f
	}
	return d.stopHolding(d.opts.MaxHoldBytes)
}

// due returns when holding must next give way, and how.
func (d *delivery) due(failed func(*failure)) (next alarm) {
	if d.textHeld && d.holdUntil != 0 {
		next = alarm{d.holdUntil, func() {
			d.textHeld = false
			failed(d.release(d.held.safe()))
			d.flush()
		}}
	}
	if d.held.hasContent() {
		next = next.or(alarm{d.seen.lastAt + maxHold, func() {
			failed(d.stopHolding(d.opts.MaxHoldBytes))
			d.flush()
			d.seen.lastAt = d.clock.now()
		}})
	}
	return next
}

// holdsFor returns how long --hold will keep all that comes from the agent.
func (d *delivery) holdsFor() time.Duration {
	if !d.textHeld {
		return 0
	}
	return cmp.Or(d.holdUntil, d.clock.now()+d.opts.Hold) - d.clock.now()
}

// stopHolding releases what has been held for too long, or has grown too large. Text goes first, since
// that still leaves a way to recover; the rest follows if there was no text, or if over keep bytes are left.
func (d *delivery) stopHolding(keep int64) *failure {
	d.textHeld = false
	if n := d.held.settled(); n > 0 && !d.held.unproved() {
		if f := d.release(n); f != nil || d.held.bytes <= keep {
			return f
		}
	}
	if d.held.unproved() || d.held.filter.Marker() > 0 {
		return transient(recovery.CauseBadContinuation, "the continuation went on for too long without joining the text")
	}
	return d.release(len(d.held.events))
}

// makeRoom is charge, with so many bytes being read. A hold that takes much of all the memory
// gives way: an answer that can no longer be recovered beats one that fails now.
func (d *delivery) makeRoom(reading int64) *failure {
	f := cmp.Or(d.charge(), d.memory.set(forReading, reading))
	if f != nil && d.held.bytes > d.opts.MaxBufferedBytes/4 {
		return cmp.Or(d.stopHolding(0), d.charge(), d.memory.set(forReading, reading))
	}
	return f
}

// release delivers the first n held events.
func (d *delivery) release(n int) *failure {
	if n == 0 {
		return nil
	}
	events := d.held.events[:n]
	if f := d.passGate(events); f != nil {
		return f
	}
	d.commit()
	content := false
	for i := range events {
		ev := &events[i]
		d.conn.out = d.call.Write(d.conn.out, ev)
		d.seen.add(ev)
		content = content || ev.Kind != dialect.Heartbeat
		if len(d.conn.out) >= flushAt {
			d.flush()
		}
	}
	if content {
		d.delivered()
	}
	d.held.drop(n)
	return nil
}

// passGate waits for the gate if the agent could act on these events.
func (d *delivery) passGate(events []dialect.Event) *failure {
	switch {
	case d.held.tool && slices.ContainsFunc(events, func(ev dialect.Event) bool { return ev.Kind == dialect.Tool }):
		d.flush()
		return d.step.release()
	case d.held.finished && !d.held.tool && d.step.gatesText() && slices.ContainsFunc(events, func(ev dialect.Event) bool { return ev.Ends != 0 }):
		d.flush()
		return d.step.releaseText()
	}
	return nil
}

func (d *delivery) delivered() {
	if !d.attemptDelivered {
		d.activity.enter("streaming")
	}
	d.attemptDelivered, d.seen.begun, d.seen.lastAt = true, true, d.clock.now()
}

// holdJSON keeps an answer that is one JSON value, until finish.
func (d *delivery) holdJSON(answer string, hasCalls bool) {
	standIn := dialect.Event{Ends: dialect.Terminal} // for the gate
	if hasCalls {
		standIn.Kind = dialect.Tool
	}
	d.jsonBody, d.held.events, d.held.tool, d.held.finished = answer, []dialect.Event{standIn}, hasCalls, true
}

// seal checks that an answer which has ended fits what the agent has.
func (d *delivery) seal() *failure { return d.held.seal(d.call.Summary().CutShort) }

// finish delivers the rest of an answer that is whole. Trailer asks for the terminal event, which never came.
func (d *delivery) finish(trailer bool) *failure {
	defer d.flush()
	if d.jsonBody == "" {
		f := d.release(len(d.held.events))
		if f == nil && trailer {
			d.conn.out = d.call.Trailer(d.conn.out)
		}
		return f
	}
	if f := d.passGate(d.held.events); f != nil {
		return f
	}
	d.heldStatus.header.Set("Content-Length", strconv.Itoa(len(d.jsonBody)))
	d.commit()
	d.conn.send(d.jsonBody)
	d.delivered()
	return nil
}

// openOpaque begins to pass on a response as it comes, after which nothing can be recovered.
func (d *delivery) openOpaque(status int, header http.Header) {
	if !d.conn.committed() {
		d.conn.commit(status, header)
	}
	d.form, d.heldStatus, d.seen.opaque = formOpaque, nil, true
	d.delivered()
}

// write passes on bytes that are no event.
func (d *delivery) write(p []byte) { d.conn.out = append(d.conn.out, p...) }

func (d *delivery) flush() {
	if d.conn.flush() {
		d.keepAliveDue = false
	}
}

// wait is called before each wait for the upstream's next bytes. It flushes, so
// that events which arrived together leave together and none is ever delayed.
func (d *delivery) wait() {
	if d.conn.flush() {
		d.keepAliveDue = false
	} else if !d.keepAliveDue && d.heldStatus != nil {
		d.keepAliveDue = true
		d.clock.arm()
	}
}

// alarm passes on the status, and then keeps the agent's time-outs from firing any sooner than they would directly.
func (d *delivery) alarm() alarm {
	switch {
	case d.ctx.Err() != nil || d.seen.opaque || d.in.passthrough() && d.heldStatus != nil:
		return alarm{}
	case d.conn.committed() && d.keepAliveDue:
		return alarm{d.conn.lastWrite + d.timeouts.afterHeldBytes, d.keepAlive}
	case d.conn.committed():
		return alarm{d.conn.lastWrite + d.timeouts.keepAlive, d.keepAlive}
	case d.heldStatus != nil:
		return alarm{d.heldStatus.since + d.timeouts.afterHeldBytes, func() { d.commit(); d.flush() }}
	}
	return alarm{}
}

func (d *delivery) keepAlive() {
	if d.form == formJSON {
		d.write([]byte("\n\n"))
	} else {
		d.conn.out, d.seen.written = d.call.KeepAlive(d.conn.out), true
	}
	d.flush()
	d.conn.lastWrite, d.keepAliveDue = d.clock.now(), false // also if the protocol has no keep-alive
}

// obstacle names what the agent has that cannot be gone on from, if anything.
func (d *delivery) obstacle() string {
	switch s := &d.seen; {
	case s.opaque:
		return unknownProtocol
	case d.step.released:
		return "tool_call_released"
	case s.open:
		return "unfinished_block_released"
	case s.finished && !s.contentAfterFinish:
		return "answer_finished"
	}
	return ""
}

// distrustFinish lets the answer go on past a finish reason that the agent has had.
func (d *delivery) distrustFinish() { d.seen.contentAfterFinish = d.seen.finished }

// fail tells the agent that there will be no whole answer: with a real HTTP
// error while that is possible, and else in the protocol's own way.
func (d *delivery) fail(f *failure) {
	defer d.flush()
	fault := f.Fault
	fault.Status = cmp.Or(fault.Status, http.StatusBadGateway)
	header, body := f.header, f.body
	if header == nil {
		header, body = http.Header{"Content-Type": {"application/json"}}, d.in.dialect.ErrorBody(fault.Status, fault.Words())
		if f.final {
			header.Set("X-Should-Retry", "false")
		}
	}

	switch {
	case !d.conn.committed():
		header.Set("Content-Length", strconv.Itoa(len(body)))
		d.conn.commit(fault.Status, header)
		d.conn.send(body)
	case f.Cause == recovery.CausePanic || d.seen.opaque:
		d.abort = true
	case d.form == formJSON:
		// Under a 200 the error could be taken for an answer, unless the upstream itself sent it so.
		d.conn.send(body)
		d.abort = !f.inBand
	default:
		var clean bool
		d.conn.out, clean = d.call.Fail(d.conn.out, fault)
		d.abort = !clean
	}
}

// words returns the text that the agent was given.
func (d *delivery) words() string {
	if d.jsonBody != "" && d.seen.begun {
		return dialect.AnswerText(d.jsonBody)
	}
	return d.seen.text.String()
}

// silent reports whether a whole answer had no text. Of one that was not streamed only the usage tells.
func (d *delivery) silent(u Usage) bool {
	if d.form != formEvents || d.jsonBody != "" || d.seen.opaque {
		return u.Input > 0 && u.Output == u.Reasoning
	}
	return !d.seen.spoke
}
