package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"unicode/utf8"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/recovery"
)

// stream reads events until the answer is whole or the stream fails.
func (a *attempt) stream(header http.Header, body io.Reader) *failure {
	a.events = a.in.dialect.Framing.NewReader(body, int(a.opts.MaxEventBytes))
	for !a.progress.terminated {
		raw, err := a.events.Next()
		if err != nil {
			return a.streamEnded(header, err)
		}
		if f := a.take(header, raw); f != nil {
			return f
		}
	}
	return nil
}

// take reads one event, and gives it to the delivery.
func (a *attempt) take(header http.Header, raw framing.Event) *failure {
	p := &a.progress
	if !raw.HasData && strings.HasPrefix(raw.Raw, "{") && !a.in.passthrough() && dialect.Readable(raw.Raw) {
		raw = a.reframe(raw.Name, raw.Raw) // an error may come as bare JSON
	}
	ev := a.read(raw)
	a.Events++
	switch ev.Kind {
	case dialect.Error:
		return a.inBand(header, *a.withPlainError(ev.Fault), "the stream held the error")
	case dialect.Heartbeat, dialect.Opening:
		if !p.endsInSilence() && !a.in.passthrough() && p.arrived-p.lastContent >= a.timeouts.pings {
			return transient(recovery.CauseStall, "the stream stalled: no content came for %v", a.timeouts.pings)
		}
	default:
		if f := a.drill.cut(&ev); f != nil {
			a.Injected = true
			return f
		}
	}
	if words := plainSentence(raw); words != "" || isContent(ev.Kind) {
		a.plainError = words
	}
	ending := p.endsInSilence()
	if p.event(&ev); p.endsInSilence() && !ending {
		a.clock.arm()
	}
	return a.delivery.take(&ev)
}

func (a *attempt) read(raw framing.Event) dialect.Event {
	if !a.in.passthrough() && strings.HasPrefix(raw.Data, "{") && !dialect.Readable(raw.Data) {
		return dialect.Broke(raw, recovery.CauseMalformed, "an event held broken JSON")
	}
	return a.call.Read(raw)
}

// reframe returns the event that a server would have sent had it kept to the framing.
func (a *attempt) reframe(name, data string) framing.Event {
	data = dialect.OneLine(data)
	return framing.Event{Raw: string(a.in.dialect.Framing.Append(nil, name, data)), Name: name, Data: data, HasData: true}
}

// plainSentence returns a sentence that stands where an event or its JSON should. Gateways say so why they give up.
func plainSentence(raw framing.Event) string {
	text := raw.Data
	if !raw.HasData {
		text = raw.Raw
		if field, _, _ := strings.Cut(text, ":"); field == "" || field == "event" || field == "id" || field == "retry" {
			return ""
		}
	}
	if text == "" || text[0] == '{' || text[0] == '[' || !strings.Contains(text, " ") || !utf8.ValidString(text) {
		return ""
	}
	return strings.TrimSpace(text)
}

// withPlainError replaces the fault of a stream that ended too soon with the server's last words, if it had any.
func (a *attempt) withPlainError(fault *dialect.Fault) *dialect.Fault {
	if fault.Cause != recovery.CauseTruncated || a.plainError == "" || a.in.passthrough() {
		return fault
	}
	return new(dialect.ParseError(0, a.plainError))
}

// streamEnded judges a stream that stopped before its terminal event.
func (a *attempt) streamEnded(header http.Header, err error) *failure {
	switch {
	case errors.Is(err, framing.ErrTooLarge):
		return tooLarge(http.StatusBadGateway, "an event of the answer", "max_event_bytes", a.opts.MaxEventBytes)
	case errors.Is(context.Cause(a.exchange), errQuiet):
		return a.ended(header)
	case !errors.Is(err, io.EOF):
		if context.Cause(a.exchange) == nil && a.ctx.Err() == nil && a.lostOnlyTrailer() {
			return nil
		}
		return a.broke(err)
	}

	var rest framing.Event
	if a.events != nil {
		rest = a.events.Leftover()
	}
	if a.in.passthrough() && a.call.Complete() {
		a.delivery.write([]byte(rest.Raw))
		return nil
	}
	// Servers leave out the last blank line. Being a whole value shows that nothing else is missing.
	data := cmp.Or(rest.Data, rest.Raw)
	if !a.in.passthrough() && (strings.HasPrefix(data, "{") && dialect.Readable(data) || data == "[DONE]") {
		if f := a.take(header, a.reframe(rest.Name, data)); f != nil {
			return f
		}
	} else if words := plainSentence(rest); words != "" {
		a.plainError = words
	}
	return a.ended(header)
}

// ended judges a stream that the server has closed, or has nothing more for.
func (a *attempt) ended(header http.Header) *failure {
	if s := a.call.Summary(); a.progress.terminated || a.progress.finished && (!s.HalfCall || s.CutShort) {
		return nil
	}
	return a.inBand(header, *a.withPlainError(new(dialect.Broken(recovery.CauseTruncated, "the stream ended without its terminal event"))), "the stream held the error")
}

// lostOnlyTrailer reports whether a connection that broke had brought all of the answer. Some
// servers give a finish reason before a call's last arguments, and some give one on every chunk.
func (a *attempt) lostOnlyTrailer() bool {
	p, s := &a.progress, a.call.Summary()
	if p.finishedAtOnce && !s.CutShort {
		a.delivery.distrustFinish()
		return false
	}
	return p.finished && !p.contentAfterFinish && (!s.HalfCall && !s.UnsureCall || s.CutShort)
}

// drill cuts a stream on purpose, to show that recovery works.
type drill struct {
	left int // events before the cut; 0 if there is to be none
	// safe reports whether a failure at this moment could be recovered.
	safe func(*failure) bool
}

func newDrill(safe func(*failure) bool) drill {
	const earliest, spread = 2, 30
	return drill{left: earliest + rand.IntN(spread), safe: safe}
}

// cut returns a failure in place of an event when the moment has come, or the answer is about to end.
func (d *drill) cut(ev *dialect.Event) *failure {
	if d.left == 0 {
		return nil
	}
	if d.left--; d.left > 0 && ev.Ends == 0 {
		return nil
	}
	d.left = 0
	if f := transient(recovery.CauseReset, "the stream was cut on purpose, as a drill"); d.safe(f) {
		return f
	}
	return nil
}
