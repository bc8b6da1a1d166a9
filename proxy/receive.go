package proxy

import (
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
	raw := &upstreamReader{a, resp.Body}
	if a.isError(status) {
		return a.refused(status, header, raw)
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
		failed := a.copy(status, header, raw)
		a.delivery.conn.setTrailer(resp.Trailer)
		return failed
	}

	header.Del("Content-Encoding")
	header.Del("Content-Length")
	a.progress.readSince, a.progress.lastContent = a.clock.now(), a.clock.now()
	a.activity.enter("holding")
	a.expect(header, f)
	decoded, err := a.memory.decode(resp.Header, raw)
	if err != nil {
		return a.broke(err)
	}
	if a.opts.Tap != nil {
		decoded = a.opts.Tap(decoded)
	}
	body := &answerReader{attempt: a, src: decoded}
	if a.in.info.Stream {
		if f, err = body.form(); err != nil {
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
	case upstream.DecoderFor(resp.Header).Unknown || resp.StatusCode != http.StatusOK || in.original.Method == http.MethodHead:
	case media == in.dialect.Framing.MediaType() && in.route.Protocol != ProtocolHTTP, in.info.Stream && (media == "" || media == "text/plain"):
		return formEvents
	case media == "application/json" && (!in.passthrough() || in.mendAnswer != nil):
		return formJSON
	}
	return formOpaque
}

func (a *attempt) expect(header http.Header, f form) {
	if a.phase = streaming; f == formJSON {
		a.phase = buffering
	}
	a.delivery.open(header, f)
}

// refused reads an error response, and keeps it for the agent.
func (a *attempt) refused(status int, header http.Header, body io.Reader) *failure {
	a.phase = buffering
	defer time.AfterFunc(errorBodyWait, func() { a.stop(nil) }).Stop()
	if decoded, err := a.memory.decode(header, body); err == nil && !upstream.DecoderFor(header).Unknown {
		body = decoded
		header.Del("Content-Encoding")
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
		return a.copy(http.StatusOK, header, io.MultiReader(blocks.Reader(), body))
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
func (a *attempt) copy(status int, header http.Header, body io.Reader) *failure {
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
			return nil
		}
		if err != nil {
			return a.broke(err)
		}
	}
}
