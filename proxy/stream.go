package proxy

import (
	"errors"
	"io"
	"net/http"
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
	"agent-sidecar/proxy/internal/sse"
	"agent-sidecar/recovery"
)

// stream relays events until the answer is whole or the stream fails.
func (r *relay) stream(body io.Reader) *failure {
	a := r.try
	events := sse.NewReader(body, int(r.proxy.opts.MaxEventBytes))
	a.pending = events.Pending
	if r.passthrough() {
		r.openStream()
	}
	for {
		raw, err := events.Next()
		if err != nil {
			return r.streamEnded(err, events.Rest())
		}
		ev := r.call.Read(raw)
		if f := r.take(&ev); f != nil {
			return r.unlessFinished(f)
		}
		if ev.Ends == dialect.Terminal {
			return r.release(len(a.box.events))
		}
		if r.info.KeepsCopies && len(a.box.events) == 0 {
			events.Reuse()
		}
	}
}

// streamEnded judges a stream that stopped before its terminal event. Rest is its unfinished last event.
func (r *relay) streamEnded(err error, rest string) *failure {
	switch {
	case errors.Is(err, sse.ErrTooLarge):
		return tooLarge(http.StatusBadGateway, "an event of the answer", "max_event_bytes", r.proxy.opts.MaxEventBytes)
	case !errors.Is(err, io.EOF):
		return r.unlessFinished(r.broke(err))
	case r.passthrough() && r.call.Complete():
		r.agent.out = append(r.agent.out, rest...)
		return nil
	}

	// Servers leave out the last blank line, or end with an error as bare JSON.
	// Being a whole object shows that nothing is missing from it.
	last := sse.Parse(strings.TrimSuffix(rest, "\n") + "\n\n")
	if !last.HasData {
		last = sse.Parse(string(sse.Append(nil, "", dialect.OneLine(rest))))
	}
	if strings.HasPrefix(last.Data, "{") && dialect.ValidJSON(last.Data) && !r.passthrough() {
		ev := r.call.Read(last)
		if f := r.take(&ev); f != nil {
			return r.unlessFinished(f)
		}
		if ev.Ends == dialect.Terminal {
			return r.release(len(r.try.box.events))
		}
	}
	return r.unlessFinished(transient(recovery.CauseTruncated, "the stream ended without its terminal event"))
}

// unlessFinished forgives a failure that took only the trailer, and spends no attempt on it.
func (r *relay) unlessFinished(f *failure) *failure {
	if r.try.finishBy == 0 || r.ctx.Err() != nil {
		return f
	}
	if f := r.release(len(r.try.box.events)); f != nil {
		return f
	}
	r.agent.out = r.call.Trailer(r.agent.out)
	return nil
}

// take holds an event, and delivers all that it makes safe to deliver.
func (r *relay) take(ev *dialect.Event) *failure {
	a := r.try
	a.Events++
	a.output += ev.Output
	switch ev.Kind {
	case dialect.Error:
		return r.inBand(*ev.Fault, "the stream held the error")
	case dialect.Heartbeat, dialect.Opening:
	default:
		r.noteContent()
		if f := r.cutForDrill(ev); f != nil {
			return f
		}
	}
	// Signed under a prompt that the agent never wrote, it would poison the agent's next request.
	if ev.Kind == dialect.Reasoning && ev.Ends == 0 && a.plan.Method.Regenerates() {
		return nil
	}

	a.box.push(ev, r.delivered)
	if a.seam != nil {
		if f := r.join(ev.Text, ev.Kind == dialect.Tool || ev.Ends != 0); f != nil {
			return f
		}
	}
	if ev.Ends != 0 && a.finishBy == 0 {
		if a.plan.toolDue && !a.box.tool {
			return transient(recovery.CauseBadContinuation, "the continuation ended without the tool call that was due")
		}
		a.finishBy = r.clock() + trailerWait
		if ev.Ends == dialect.Finish {
			r.arm()
		}
	}
	if f := r.release(r.deliverable(ev)); f != nil {
		return f
	}
	if a.box.bytes > r.proxy.opts.MaxHoldBytes {
		return r.forceRelease()
	}
	return nil
}

// deliverable returns how many of the held events may go now that ev has come.
func (r *relay) deliverable(ev *dialect.Event) int {
	a := r.try
	box := &a.box
	switch {
	case r.passthrough(), a.finishBy != 0 && !box.tool:
		return len(box.events)
	case ev.Kind == dialect.Heartbeat && len(box.events) == 1 && a.Delivered && !box.tool:
		return 1
	case a.seam != nil || a.plan.toolDue:
		return 0
	case a.holding && box.ready > 0:
		if a.holdUntil == 0 {
			a.holdUntil = r.clock() + r.proxy.opts.Hold
			r.arm()
		}
		return 0
	}
	return box.ready
}

// join feeds a continuation's text to the seam and, once that has decided, trims the held events.
func (r *relay) join(text string, last bool) *failure {
	a := r.try
	if text == "" && !last {
		return nil
	}
	kind, skip := a.seam.Feed(text, last)
	if kind == seam.Undecided {
		return nil
	}
	a.seam, a.Seam = nil, Seam(kind)
	if kind == seam.Reworded {
		return transient(recovery.CauseBadContinuation, "the continuation began the answer again in other words")
	}
	a.box.trim(skip)
	return nil
}

// forceRelease gives up on holding, because it has gone on too long or grown
// too large. Text goes first, since delivering it still leaves a way to recover.
func (r *relay) forceRelease() *failure {
	a := r.try
	if a.seam != nil {
		if f := r.join("", true); f != nil {
			return f
		}
	}
	a.holding = false
	if a.box.ready > 0 {
		if f := r.release(a.box.ready); f != nil || a.box.bytes <= r.proxy.opts.MaxHoldBytes {
			return f
		}
	}
	return r.release(len(a.box.events))
}

// release delivers the first n held events.
func (r *relay) release(n int) *failure {
	if n == 0 {
		return nil
	}
	a := r.try
	events := a.box.events[:n]
	tool := false
	for i := range events {
		tool = tool || events[i].Kind == dialect.Tool
	}
	if tool {
		if f := r.passGate(); f != nil {
			return f
		}
	}

	r.openStream()
	content := false
	for i := range events {
		ev := &events[i]
		r.agent.out = r.call.Write(r.agent.out, ev)
		r.text.add(ev.Text)
		content = content || ev.Kind != dialect.Heartbeat
		if len(r.agent.out) >= flushAt {
			r.flush()
		}
	}
	switch {
	case r.gatePassed:
		r.exposed = "tool_call_released"
	case events[n-1].Open:
		r.exposed = "unfinished_block_released"
	default:
		r.exposed = ""
	}
	if content {
		r.noteDelivery()
	}
	a.box.drop(n)
	return nil
}

// passGate waits until the agent may be given tool calls.
func (r *relay) passGate() *failure {
	if r.gatePassed {
		return nil
	}
	if r.step != nil {
		r.flush()
		r.activity.enter("gated")
		start := r.clock()
		err := r.step.Release(r.ctx, toolCalls(r.call.Summary().Calls))
		r.result.Gated = r.clock() - start
		if err != nil {
			f := final(http.StatusServiceUnavailable, recovery.CauseUnavailable, "%v", err)
			r.cancel(f)
			return f
		}
	}
	r.gatePassed = true
	return nil
}

// noteContent records that the upstream is making progress.
func (r *relay) noteContent() {
	a := r.try
	if a.hasContent {
		a.LongestGap = max(a.LongestGap, a.arrived-a.lastContent)
	} else {
		a.hasContent, a.FirstChunk = true, max(a.arrived-a.began, 1)
		if r.result.FirstChunk == 0 {
			r.result.FirstChunk = a.began + a.FirstChunk
		}
		if r.history.renew() {
			r.proxy.outages.remove(r.outageKey())
		}
	}
	a.lastContent = a.arrived
}

func (r *relay) noteDelivery() {
	a := r.try
	if !a.Delivered {
		r.activity.enter("streaming")
	}
	a.Delivered, r.delivered, r.lastDelivery = true, true, max(a.arrived, a.began)
}
