package proxy

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

const (
	eventStream   = "text/event-stream"
	maxErrorBytes = 1 << 20
	// unknownProtocol is the obstacle once bytes that no dialect understands have gone out.
	unknownProtocol = "unknown_protocol"
)

// receive reads a response in the way that its status and type call for.
func (r *relay) receive(resp *http.Response) *failure {
	a := r.try
	a.header = upstream.EndToEnd(resp.Header)
	wire := &wire{relay: r, src: resp.Body}
	decode := upstream.DecoderFor(resp.Header)
	media, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	status := resp.StatusCode

	var read func(io.Reader) *failure
	switch {
	case r.isError(status):
		return r.refused(resp, wire)
	case decode == nil || status != http.StatusOK || r.original.Method == http.MethodHead:
	case media == eventStream && r.route.Protocol != ProtocolHTTP, r.info.Stream && (media == "" || media == "text/plain"):
		a.mode, read = streaming, r.stream
	case r.info.Stream && media == "application/json":
		a.mode, read = streaming, r.streamOrWhole
	case !r.passthrough() && media == "application/json":
		a.mode, read = buffering, r.whole
	}
	if r.agent.committed() && a.mode != streaming {
		if status == http.StatusNoContent && r.call.Complete() { // how a server tells a reconnecting client to stop
			return nil
		}
		if a.mode != buffering {
			return transient(recovery.CauseMalformed, "%s without an event stream", answered(status))
		}
	}
	if read == nil {
		return r.copy(status, wire, func() http.Header { return resp.Trailer })
	}

	a.header.Del("Content-Encoding")
	a.header.Del("Content-Length")
	a.readSince, a.lastContent = r.clock(), r.clock()
	r.activity.enter("holding")
	r.arm()
	r.decoding = upstream.DecoderBytes(resp.Header)
	body, err := decode(wire)
	if err != nil {
		return r.broke(err)
	}
	defer body.Close()
	return read(metered{r, body})
}

// isError reports whether a status is a failure. What is only passed through
// has its own uses for 3xx and 4xx.
func (r *relay) isError(status int) bool {
	if r.passthrough() && !r.agent.committed() {
		return recovery.FromStatus(status).Recoverable
	}
	return status >= http.StatusMultipleChoices
}

// refused reads an error response, and keeps it for the agent.
func (r *relay) refused(resp *http.Response, wire io.Reader) *failure {
	a := r.try
	a.mode = buffering
	// The status is the news; a body that is slow or broken must not hide it.
	defer time.AfterFunc(trailerWait, func() { a.cancel(nil) }).Stop()
	var body gathered
	if decode := upstream.DecoderFor(resp.Header); decode == nil {
		body, _ = r.gather(wire, -1, maxErrorBytes-1)
	} else if plain, err := decode(wire); err == nil {
		r.decoding = upstream.DecoderBytes(resp.Header)
		body, _ = r.gather(plain, -1, maxErrorBytes-1)
		_ = plain.Close()
		a.header.Del("Content-Encoding")
	}

	f := &failure{header: a.header, body: view(body.join())}
	f.Fault = r.call.Refusal(resp.StatusCode, resp.Header, f.body)
	f.RetryAfter = max(f.RetryAfter, recovery.RetryAfter(resp.Header, time.Now()))
	if r.passthrough() {
		f.Said = "" // it could be anything, and the scrubber knows only models' errors
	}
	return r.word(f, answered(resp.StatusCode))
}

// inBand turns an error that came under a 200 into a failure that can be relayed as a real HTTP error.
func (r *relay) inBand(fault dialect.Fault, where string) *failure {
	f := &failure{Fault: fault}
	if fault.Body != "" {
		f.header, f.body = r.try.header.Clone(), fault.Body
		f.header.Set("Content-Type", "application/json")
	}
	return r.word(f, where)
}

// streamOrWhole reads JSON where events were asked for. Some gateways ignore
// the request to stream; others only mislabel the stream, which SDKs never notice.
func (r *relay) streamOrWhole(body io.Reader) *failure {
	peeked := bufio.NewReader(body)
	first, err := peeked.Peek(1)
	switch {
	case err != nil:
		return r.streamEnded(err, "")
	case first[0] == '{' || first[0] == '[':
		r.try.mode = buffering
		return r.whole(peeked)
	}
	return r.stream(peeked)
}

// whole relays an answer that is one JSON value. It is held until it is known to be all there.
func (r *relay) whole(body io.Reader) *failure {
	a, limit := r.try, r.proxy.opts.MaxHoldBytes
	all, err := r.gather(body, -1, limit)
	if err != nil {
		return r.broke(err)
	}
	if all.size > limit && !r.agent.committed() {
		rest := io.MultiReader(&all.blocks, body)
		r.gathering = 0 // counts from the next read of body, by when the blocks are gone
		return r.copy(http.StatusOK, rest, func() http.Header { return nil })
	}
	answer := all.join()
	text := view(answer)
	if !dialect.Readable(text) {
		return transient(recovery.CauseTruncated, "the answer was not whole JSON")
	}
	if fault := r.call.Answer(text); fault != nil {
		return r.inBand(*fault, "the answer held the error")
	}
	if r.agent.committed() {
		return transient(recovery.CauseMalformed, "%s without an event stream", answered(http.StatusOK))
	}
	r.noteContent()
	if len(r.call.Summary().Calls) > 0 {
		if f := r.passGate(); f != nil {
			return f
		}
	}
	a.header.Set("Content-Length", strconv.Itoa(len(answer)))
	r.agent.commit(http.StatusOK, a.header)
	r.agent.out = answer
	r.noteDelivery()
	return nil
}

// view returns bytes that will not change as a string, without a copy.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// copy passes on bytes that no dialect understands, as they come.
func (r *relay) copy(status int, body io.Reader, trailer func() http.Header) *failure {
	r.try.mode, r.exposed = copying, unknownProtocol
	r.agent.commit(status, r.try.header)
	r.noteDelivery()
	buf := make([]byte, flushAt)
	for {
		n, err := body.Read(buf)
		r.agent.out = append(r.agent.out, buf[:n]...)
		r.flush()
		if n > 0 {
			r.noteContent()
		}
		if errors.Is(err, io.EOF) {
			for name, values := range trailer() {
				r.agent.w.Header()[http.TrailerPrefix+name] = values
			}
			return nil
		}
		if err != nil {
			return r.broke(err)
		}
	}
}

// openStream sends the headers of a stream, if none have been sent.
func (r *relay) openStream() {
	if r.agent.committed() {
		return
	}
	header := r.try.header
	if r.try.mode != streaming {
		header = http.Header{"Cache-Control": {"no-cache"}}
	}
	if !strings.HasPrefix(strings.ToLower(header.Get("Content-Type")), eventStream) {
		header.Set("Content-Type", eventStream)
	}
	r.agent.commit(http.StatusOK, header)
}

// wire reads an upstream's body. Before it waits it flushes, so that events
// which arrived together leave together and none is ever delayed.
type wire struct {
	relay *relay
	src   io.Reader
}

func (w *wire) Read(p []byte) (n int, err error) {
	r, a := w.relay, w.relay.try
	r.flush()
	a.readSince = r.clock()
	r.unlocked(func() { n, err = w.src.Read(p) })
	a.arrived, a.sawEOF = r.clock(), errors.Is(err, io.EOF)
	return n, err
}

// metered reads decoded bytes, and stops when memory runs out.
type metered struct {
	relay *relay
	src   io.Reader
}

func (m metered) Read(p []byte) (int, error) {
	r := m.relay
	f := r.charge()
	if f != nil && r.try.box.bytes > r.proxy.opts.MaxBufferedBytes/4 {
		// An answer that can no longer be recovered beats one that fails now.
		if f = r.forceRelease(); f == nil && r.try.box.bytes > 0 {
			f = r.release(len(r.try.box.events))
		}
		f = cmp.Or(f, r.charge())
	}
	if f != nil {
		r.try.cancel(f)
		return 0, f
	}
	return m.src.Read(p)
}
