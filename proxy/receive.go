package proxy

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

const maxErrorBytes = 1 << 20

// receive reads a response in the way that its status and type call for.
func (a *attempt) receive(resp *http.Response) *failure {
	header, status := upstream.EndToEnd(resp.Header), resp.StatusCode
	body := io.Reader(upstreamReader{a, resp.Body})
	if a.isError(status) {
		return a.refused(status, header, body)
	}
	a.call.Opened(header)
	f := a.formByHeaders(resp)
	switch {
	case a.delivery.accepts(f) || f == formJSON && a.in.info.Stream:
	case status == http.StatusNoContent && a.call.Complete(): // how a server tells a reconnecting client to stop
		return nil
	default:
		return notAStream(status)
	}
	if f == formOpaque {
		// Google's SDKs send the next part of an upload to our host, under the path that they find here.
		for _, name := range []string{"X-Goog-Upload-Url", "X-Goog-Upload-Control-Url"} {
			if url := header.Get(name); url != "" {
				header.Set(name, a.in.request.Local(url))
			}
		}
		return a.copy(status, header, body, func() http.Header { return resp.Trailer })
	}

	header.Del("Content-Encoding")
	header.Del("Content-Length")
	a.progress.readSince, a.progress.lastContent = a.clock.now(), a.clock.now()
	a.activity.enter("holding")
	a.expect(header, f)
	decoded, err := a.decode(resp.Header, body)
	if err != nil {
		return a.broke(err)
	}
	defer decoded.Close()
	body = meteredReader{a, decoded}
	if a.in.info.Stream {
		if body, f, err = formByContent(body); err != nil {
			return a.streamEnded(header, err)
		}
		if !a.delivery.accepts(f) {
			return notAStream(status)
		}
		a.expect(header, f)
	}
	if f == formJSON {
		return a.readJSON(header, body)
	}
	return a.stream(header, body)
}

func notAStream(status int) *failure {
	return transient(recovery.CauseMalformed, "%s without an event stream", answered(status))
}

// isError reports whether a status is a failure. What is only passed through
// has its own uses for 3xx and 4xx.
func (a *attempt) isError(status int) bool {
	if a.in.passthrough() && !a.delivery.conn.committed() {
		return recovery.FromStatus(status).Recoverable
	}
	return status >= http.StatusMultipleChoices
}

// formByHeaders goes by a response's headers.
func (a *attempt) formByHeaders(resp *http.Response) form {
	media, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	switch in := a.in; {
	case upstream.DecoderFor(resp.Header) == nil || resp.StatusCode != http.StatusOK || in.original.Method == http.MethodHead:
	case media == in.dialect.Framing.MediaType() && in.route.Protocol != ProtocolHTTP, in.info.Stream && (media == "" || media == "text/plain"):
		return formEvents
	case media == "application/json" && (!in.passthrough() || in.mendAnswer != nil):
		return formJSON
	}
	return formOpaque
}

// formByContent goes by the first bytes where events were asked for. Some gateways ignore
// the request to stream; others only mislabel the stream, which SDKs never notice.
func formByContent(body io.Reader) (io.Reader, form, error) {
	buf := make([]byte, 512)
	for {
		n, err := body.Read(buf)
		if start := bytes.TrimLeft(buf[:n], " \t\r\n"); len(start) > 0 {
			f := formEvents
			if start[0] == '{' || start[0] == '[' {
				f = formJSON
			}
			return io.MultiReader(bytes.NewReader(start), body), f, nil
		}
		if err != nil {
			return nil, formEvents, err
		}
	}
}

func (a *attempt) expect(header http.Header, f form) {
	if a.phase = streaming; f == formJSON {
		a.phase = buffering
	}
	a.delivery.open(header, f)
}

func (a *attempt) decode(header http.Header, body io.Reader) (io.ReadCloser, error) {
	if f := a.memory.set(forDecoder, upstream.DecoderBytes(header)); f != nil {
		return nil, f
	}
	return upstream.DecoderFor(header)(body)
}

// refused reads an error response, and keeps it for the agent.
func (a *attempt) refused(status int, header http.Header, body io.Reader) *failure {
	a.phase = buffering
	defer time.AfterFunc(errorBodyWait, func() { a.stop(nil) }).Stop()
	if upstream.DecoderFor(header) != nil {
		if decoded, err := a.decode(header, body); err == nil {
			defer decoded.Close()
			body = decoded
			header.Del("Content-Encoding")
		}
	}
	blocks, _ := a.memory.gather(body, -1, maxErrorBytes-1) // what came will do

	f := &failure{header: header, body: blocks.String()}
	f.Fault = a.call.Refusal(status, header, f.body)
	f.RetryAfter = max(f.RetryAfter, recovery.RetryAfter(header, time.Now()))
	f.Resets = statedReset(header, f.body, time.Now())
	if header.Get("X-Should-Retry") == "false" {
		f.obstacle = "upstream_forbids_retry"
	}
	if a.in.passthrough() {
		f.UpstreamMessage = "" // it could be anything, and the scrubber knows only models' errors
	}
	return a.describeError(f, answered(status))
}

// inBand turns an error that came under a 200 into a failure that can be relayed as a real HTTP error.
func (a *attempt) inBand(header http.Header, fault dialect.Fault, where string) *failure {
	f := &failure{Fault: fault}
	if fault.Body != "" {
		f.header, f.body, f.inBand = header.Clone(), string(fault.Nested(a.in.dialect.ErrorBody)), true
		f.header.Set("Content-Type", "application/json")
	}
	return a.describeError(f, where)
}

// describeError gives an upstream's error a message that is safe to log. Where says how it came.
func (a *attempt) describeError(f *failure, where string) *failure {
	keys := append(a.in.request.Credentials(), a.key)
	private := append(append(a.delivery.held.private(), a.in.request.JSON(), a.delivery.seen.text.String(), a.in.request.Query), keys...)
	f.describe(where, a.in.record.Model, private, keys, a.opts.LogUpstreamErrors)
	return f
}

// readJSON reads an answer that is one JSON value. It is held until it is known to be all there.
func (a *attempt) readJSON(header http.Header, body io.Reader) *failure {
	blocks, err := a.memory.gather(body, -1, a.opts.MaxHoldBytes)
	if err != nil {
		return a.broke(err)
	}
	if int64(blocks.Len()) > a.opts.MaxHoldBytes {
		return a.copy(http.StatusOK, header, io.MultiReader(blocks.Reader(), body), func() http.Header { return nil })
	}
	answer, f := a.memory.join(blocks)
	switch {
	case f != nil:
		return f
	case !dialect.Readable(answer):
		return transient(recovery.CauseTruncated, "the answer was not whole JSON")
	}
	if fault := a.call.Answer(strings.TrimSpace(answer)); fault != nil {
		return a.inBand(header, *fault, "the answer held the error")
	}
	if a.in.mendAnswer != nil {
		answer = a.in.mendAnswer(answer)
	}
	a.progress.output = len(answer)
	a.progress.content()
	a.delivery.holdJSON(answer, len(a.call.Summary().Calls) > 0)
	return nil
}

// copy passes on bytes that no dialect understands, as they come.
func (a *attempt) copy(status int, header http.Header, body io.Reader, trailer func() http.Header) *failure {
	a.phase = copying
	a.delivery.openOpaque(status, header)
	buf := make([]byte, flushAt)
	for {
		n, err := body.Read(buf)
		a.delivery.write(buf[:n])
		a.delivery.flush()
		if n > 0 {
			a.progress.content()
		}
		if errors.Is(err, io.EOF) {
			a.delivery.conn.setTrailer(trailer())
			return nil
		}
		if err != nil {
			return a.broke(err)
		}
	}
}

// upstreamReader reads an upstream's body, and lets the alarms ring while it waits.
type upstreamReader struct {
	attempt *attempt
	src     io.Reader
}

func (w upstreamReader) Read(p []byte) (n int, err error) {
	a := w.attempt
	a.delivery.wait()
	if pause := a.batchPause(); pause > 0 {
		a.progress.readSince = a.clock.now() + pause
		a.clock.idle(func() { time.Sleep(pause) })
	}
	a.progress.readSince = a.clock.now()
	a.clock.idle(func() { n, err = w.src.Read(p) })
	a.progress.arrived, a.progress.sawEOF = a.clock.now(), errors.Is(err, io.EOF)
	return n, err
}

// batchPause is how long to let events gather before the next read, which saves
// waking for each. It is the most by which the end of an answer comes later.
func (a *attempt) batchPause() time.Duration {
	const longest, share, drained = 50 * time.Millisecond, 20, time.Millisecond
	p := &a.progress
	// A read that did not have to wait may have left more behind.
	if a.phase != streaming || p.finished || !p.hasContent || p.arrived-p.readSince < drained {
		return 0
	}
	return min(longest, (p.arrived-p.began-p.firstChunk)/share, a.delivery.holdsFor())
}

// meteredReader reads decoded bytes, and stops when memory runs out.
type meteredReader struct {
	attempt *attempt
	src     io.Reader
}

func (m meteredReader) Read(p []byte) (int, error) {
	if a := m.attempt; a.events != nil {
		// An unfinished event counts twice, since it is copied to grow.
		if f := a.delivery.makeRoom(func() *failure { return a.memory.set(forReading, 2*int64(a.events.Pending())) }); f != nil {
			a.stop(f)
			return 0, f
		}
	}
	return m.src.Read(p)
}
