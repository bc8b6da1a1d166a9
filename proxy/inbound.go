package proxy

import (
	"cmp"
	"errors"
	"hash/maphash"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing/sse"
	"agent-sidecar/proxy/internal/scrub"
	"agent-sidecar/proxy/internal/sigv4"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

const (
	// bodyTimeout is generous for an agent on the same host, and frees what a stuck one has reserved.
	bodyTimeout = time.Minute
	// maxKeptUpload is how much of a body that is no model call is read first. A larger one streams through.
	maxKeptUpload = 8 << 20
)

// inbound is what the agent asked for. It does not change once it has been read.
type inbound struct {
	route    *route
	dialect  dialect.Dialect
	original upstream.Request // as it is sent
	request  dialect.Request  // as the dialect reads it
	info     dialect.Info
	record   Request
	// signable marks what a client of Bedrock's models needs, on a route that may sign it.
	signable bool
	// signature is the agent's own, on a route that may sign again.
	signature *sigv4.Signature
	// mendAnswer, if set, changes the JSON answer to what is only passed through.
	mendAnswer func(string) string
}

func newInbound(req *http.Request) *inbound {
	return &inbound{dialect: passThrough(), record: Request{
		Start:       time.Now(),
		Protocol:    ProtocolHTTP,
		HTTPMethod:  knownMethod(req.Method),
		Traceparent: bounded(cmp.Or(req.Header.Get("Traceparent"), req.Header.Get("X-Warp-Traceparent"))),
		Tracestate:  bounded(req.Header.Get("Tracestate")),
	}}
}

// passthrough reports whether the request is no model call, so that nothing of its answer is held.
func (in *inbound) passthrough() bool { return in.record.Operation == "" }

// generates reports whether the request asks a model for an answer.
func (in *inbound) generates() bool {
	return in.record.Operation == dialect.OpChat || in.record.Operation == dialect.OpGenerate
}

func (in *inbound) prompt() Prompt {
	if in.record.Protocol == ProtocolMultiAgent {
		return Prompt{}
	}
	return dialect.SplitPrompt(in.request.JSON())
}

// screen refuses what this port is never for.
func screen(req *http.Request) *failure {
	site := req.Header.Get("Sec-Fetch-Site")
	switch {
	case req.Method == http.MethodConnect:
		return final(http.StatusMethodNotAllowed, recovery.CauseRejected, "CONNECT is refused: use the sidecar as a base URL, not as HTTPS_PROXY")
	case req.Header.Get("Origin") != "" || site != "" && site != "none":
		// A web page could otherwise spend a route's key. Nothing here serves
		// pages, so even a same-origin request means that DNS was rebound.
		return final(http.StatusForbidden, recovery.CauseRejected, "requests from web pages are refused")
	case slices.Contains(strings.Split(req.URL.Path, "/"), ".."):
		return final(http.StatusBadRequest, recovery.CauseRejected, "a path with .. in it is refused")
	}
	return nil
}

// locate finds the request's route and dialect.
func (in *inbound) locate(req *http.Request, routes routes, dialects dialects) *failure {
	route, path := routes.find(req)
	if route == nil {
		return final(http.StatusNotFound, recovery.CauseConfig, "no route takes this path; the routes are under %s", routes.prefixes())
	}
	in.route = route
	in.original = upstream.Request{Method: req.Method, Path: path, Query: req.URL.RawQuery, Header: upstream.EndToEnd(req.Header)}
	if _, ok := in.original.Header["User-Agent"]; !ok {
		in.original.Header.Set("User-Agent", "") // or net/http would add its own
	}
	in.dialect, in.record.Operation = dialects.recognise(route.Protocol, in.original)
	in.record.Route, in.record.Upstream = route.Name, route.targets[0].server.Host()
	if !in.passthrough() || strings.Contains(req.Header.Get("Accept"), sse.MediaType) {
		in.record.Protocol = Protocol(in.dialect.Name)
	}
	in.signable = route.maySign(req, in.original)
	in.noteKeyUse(req)
	return nil
}

// read takes in the body, and returns the dialect's call for it.
func (in *inbound) read(req *http.Request, opts *Options, memory *account, seed maphash.Seed) (dialect.Call, *failure) {
	limit := opts.MaxRequestBytes
	var f *failure
	switch {
	case in.passthrough() && in.signable: // a signature covers the whole body
		in.original.Body, f = readBody(req.Body, req.ContentLength, limit, memory)
	case in.passthrough():
		f = in.readUpload(req, min(limit, maxKeptUpload), memory)
	default:
		// Compressors hold tokens back, and the saving is small.
		in.original.Header.Set("Accept-Encoding", "identity")
		in.original.Body, f = readBody(req.Body, req.ContentLength, limit, memory)
	}
	if in.signable && in.route.AWSResign != nil {
		in.signature = sigv4.Received(req, in.original.Body.Reader())
	}
	client := agents.Recognise(req.Header)
	in.record.Bytes = max(int64(in.original.Body.Len()), in.original.UploadLen)
	in.request = dialect.Request{
		Request: in.original, Operation: in.record.Operation, Framing: in.dialect.Framing, Quirks: client.Quirks,
		Prefill: string(in.route.Prefill), TrustDone: in.route.TrustDone,
		Local:  func(url string) string { return in.route.local(url, req.Host) },
		Joined: opts.Joins.remember,
	}
	if f = cmp.Or(f, in.keep(memory)); f == nil && !in.passthrough() {
		f = in.decode(limit, memory)
	}
	if f == nil {
		f = opts.Joins.mend(in, memory)
	}
	if f != nil {
		return nil, f
	}
	call := in.dialect.Open(in.request)
	in.describe(call.Info(), client, seed)
	return call, nil
}

// keep moves what has just been read to the request's own use of memory.
func (in *inbound) keep(memory *account) *failure {
	size := memory.sizes[forRequest] + memory.sizes[forReading]
	memory.free(forReading, forDecoder)
	return memory.set(forRequest, size)
}

func (in *inbound) readUpload(req *http.Request, keep int64, memory *account) *failure {
	if req.ContentLength <= keep {
		blocks, err := memory.gather(req.Body, req.ContentLength, keep)
		if in.original.Body = blocks; err != nil {
			return badBody(err)
		}
		if int64(blocks.Len()) <= keep {
			return nil
		}
	}
	in.original.Upload, in.original.UploadLen = req.Body, req.ContentLength
	return nil
}

// decode gives the dialect a plain copy of a compressed request. The original is sent as it came.
func (in *inbound) decode(limit int64, memory *account) *failure {
	header := in.original.Header
	if header.Get("Content-Encoding") == "" || upstream.DecoderFor(header).Unknown {
		return nil
	}
	plain, err := memory.decode(header, in.original.Body.Reader())
	if err != nil {
		return badBody(err)
	}
	in.request.Header = header.Clone()
	in.request.Header.Del("Content-Encoding")
	var f *failure
	in.request.Body, f = readBody(plain, -1, limit, memory)
	return cmp.Or(f, in.keep(memory))
}

// readBody reads all of a body whose size may be unknown (-1), in one piece.
func readBody(src io.Reader, size, limit int64, memory *account) (upstream.Body, *failure) {
	var blocks upstream.Body
	var err error
	if size <= limit {
		blocks, err = memory.gather(src, size, limit)
	}
	switch {
	case max(size, int64(blocks.Len())) > limit:
		return nil, tooLarge(http.StatusRequestEntityTooLarge, "the request", "max_request_bytes", limit)
	case err != nil:
		return nil, badBody(err)
	}
	body, f := memory.join(blocks)
	return upstream.Body{body}, f
}

func badBody(err error) *failure {
	if f, ours := errors.AsType[*failure](err); ours {
		return f
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return final(http.StatusRequestTimeout, recovery.CauseRejected, "the request's body did not arrive within %v", bodyTimeout)
	}
	return final(http.StatusBadRequest, recovery.CauseRejected, "the request's body is cut short, or does not match its Content-Encoding")
}

// describe completes the record from the dialect's reading and the headers that agents send.
func (in *inbound) describe(info dialect.Info, client agents.Request, seed maphash.Seed) {
	in.info = info
	rec := &in.record
	rec.Model, rec.Stream, rec.MaxTokens = scrub.Name(info.Model), info.Stream, info.MaxTokens
	rec.Conversation, rec.Subagent = scrub.Name(cmp.Or(client.Conversation, info.Conversation)), scrub.Name(client.Subagent)
	rec.Side = info.Side || info.Structured && !info.Tools || client.Side || !in.generates()
	rec.DeclaresTools, rec.Prompted = info.Tools, info.UserSpoke && len(info.Results) == 0
	if len(info.Opener) > 0 {
		rec.Thread = strconv.FormatUint(hash(seed, info.Opener...), 16)
	}
}

func hash(seed maphash.Seed, parts ...string) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	for _, part := range parts {
		_, _ = h.WriteString(part)
	}
	return h.Sum64()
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
