package proxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// bodyTimeout is generous for an agent on the same host, and frees what a stuck one has reserved.
const bodyTimeout = time.Minute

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
func (r *relay) locate(req *http.Request) *failure {
	route, path := r.proxy.route(req.URL.EscapedPath())
	if route == nil || strings.HasPrefix(req.URL.Path, controlPrefix) {
		var prefixes []string
		for _, known := range r.proxy.routes {
			prefixes = append(prefixes, known.Prefix+"/")
		}
		slices.Sort(prefixes)
		return final(http.StatusNotFound, recovery.CauseConfig, "no route takes this path; the routes are under %s", strings.Join(prefixes, ", "))
	}
	r.route = route
	r.original = upstream.Request{Method: req.Method, Path: path, Query: req.URL.RawQuery, Header: upstream.EndToEnd(req.Header)}
	if _, ok := r.original.Header["User-Agent"]; !ok {
		r.original.Header.Set("User-Agent", "") // or net/http would add its own
	}
	r.dialect, r.record.Operation = r.proxy.recognise(route.Protocol, req.Method, path, req.URL.RawQuery)
	r.record.Route, r.record.Upstream = route.Name, route.targets[0].server.Host()
	if !r.passthrough() || strings.Contains(req.Header.Get("Accept"), eventStream) {
		r.record.Protocol = Protocol(r.dialect.Name)
	}
	return nil
}

// admit reads the request, and lets the dialect look at it.
func (r *relay) admit(req *http.Request) *failure {
	body, f := r.readBody(req.Body, req.ContentLength)
	if f != nil {
		return f
	}
	_ = r.agent.rc.SetReadDeadline(time.Time{})
	r.original.Body, r.record.Bytes = body, int64(len(body))
	r.request = dialect.Request{Request: r.original, Operation: r.record.Operation, Prefill: string(r.route.Prefill)}

	if !r.passthrough() {
		// Compressors hold tokens back, and the saving is small.
		r.original.Header.Set("Accept-Encoding", "identity")
		if f := r.decodeBody(); f != nil {
			return f
		}
	}
	r.call = r.dialect.Open(r.request)
	r.info = r.call.Info()
	r.describe(req.Header)
	r.record.Resend = r.proxy.outages.recent(r.record.Start) && r.proxy.outages.has(r.outageKey(), r.record.Start)
	return nil
}

// decodeBody gives the dialect a plain copy of a compressed request. The original is sent as it came.
func (r *relay) decodeBody() *failure {
	decode := upstream.DecoderFor(r.original.Header)
	if decode == nil || r.original.Header.Get("Content-Encoding") == "" {
		return nil
	}
	r.decoding = upstream.DecoderBytes(r.original.Header)
	defer func() { r.decoding = 0 }()
	plain, err := decode(bytes.NewReader(r.original.Body))
	if err != nil {
		return badBody(err)
	}
	defer plain.Close()
	r.request.Header = r.original.Header.Clone()
	r.request.Header.Del("Content-Encoding")
	var f *failure
	r.request.Body, f = r.readBody(plain, -1)
	return f
}

// readBody reads all of a body whose size may be unknown (-1), within the limits.
func (r *relay) readBody(src io.Reader, size int64) ([]byte, *failure) {
	limit := r.proxy.opts.MaxRequestBytes
	var body gathered
	var err error
	if size <= limit {
		body, err = r.gather(src, size, limit)
	}
	switch f, ours := errors.AsType[*failure](err); {
	case max(size, body.size) > limit:
		return nil, tooLarge(http.StatusRequestEntityTooLarge, "the request", "max_request_bytes", limit)
	case ours:
		return nil, f
	case err != nil:
		return nil, badBody(err)
	}
	r.bodies, r.gathering = r.bodies+body.size, 0
	return body.join(), nil
}

func badBody(err error) *failure {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return final(http.StatusRequestTimeout, recovery.CauseRejected, "the request's body did not arrive within %v", bodyTimeout)
	}
	return final(http.StatusBadRequest, recovery.CauseRejected, "the request's body is cut short, or does not match its Content-Encoding")
}
