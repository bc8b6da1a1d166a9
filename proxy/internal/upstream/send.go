package upstream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
)

// Request is what to send.
type Request struct {
	Method string
	Path   string // escaped, and whole: see [Server.Path]
	Query  string
	Header http.Header
	Body   Body
	// Upload, if not nil, is the rest of a body that is too large to keep. It can be
	// sent once. UploadLen is the length of all the body, or -1 if that is unknown.
	Upload    io.Reader
	UploadLen int64
}

// Body is a request's body in pieces, so that a resume shares the original's memory.
type Body []string

// Len returns the body's size in bytes.
func (b Body) Len() int {
	n := 0
	for _, piece := range b {
		n += len(piece)
	}
	return n
}

// String joins the pieces. It makes no copy if there is only one.
func (b Body) String() string { return strings.Join(b, "") }

// Reader reads the body from its start.
func (b Body) Reader() io.Reader {
	if len(b) == 1 {
		return strings.NewReader(b[0]) // net/http sends this type in one packet with the headers
	}
	pieces := make([]io.Reader, len(b))
	for i, piece := range b {
		pieces[i] = strings.NewReader(piece)
	}
	return io.MultiReader(pieces...)
}

// SendError is a send that got no response.
type SendError struct {
	Err       error
	Connected bool
	// Unsent means that the server cannot have acted on the request.
	Unsent bool
}

func (e *SendError) Error() string { return e.Err.Error() }

func (e *SendError) Unwrap() error { return e.Err }

var errTurnedAway = errors.New("the connection was closed or retired before the request was answered")

// URL returns the address of a request on this server.
func (s *Server) URL(req Request) *url.URL {
	u := *s.base
	u.RawPath = req.Path
	u.Path, _ = url.PathUnescape(req.Path) // it came from EscapedPath
	if u.RawQuery != "" && req.Query != "" {
		u.RawQuery += "&"
	}
	u.RawQuery += req.Query
	return &u
}

// Send sends the request at most once, and follows no redirect. With fresh it uses a
// connection of its own, which lasts until ctx ends, as it must. An error is a *SendError.
func (s *Server) Send(ctx context.Context, req Request, fresh bool) (*http.Response, error) {
	// net/http sends again by itself after some errors, without backoff or
	// limit. Leaving GetBody nil stops that for requests with a body; this
	// trace stops it for the rest.
	ctx, cancel := context.WithCancelCause(ctx)
	var connected, written atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) {
			if written.Load() {
				cancel(errTurnedAway)
			}
		},
		GotConn:      func(httptrace.GotConnInfo) { connected.Store(true) },
		WroteHeaders: func() { written.Store(true) },
	})

	out := (&http.Request{Method: req.Method, URL: s.URL(req), Header: req.Header}).WithContext(traced)
	if req.Upload != nil {
		out.Body, out.ContentLength = io.NopCloser(io.MultiReader(req.Body.Reader(), req.Upload)), req.UploadLen
	} else if size := req.Body.Len(); size > 0 {
		out.Body, out.ContentLength = io.NopCloser(req.Body.Reader()), int64(size)
	}

	var via http.RoundTripper = s.transport
	if fresh {
		conn, err := s.dial(ctx)
		if err != nil {
			return nil, &SendError{Err: err, Unsent: true}
		}
		connected.Store(true)
		via = conn
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}

	resp, err := via.RoundTrip(out)
	if err != nil {
		if errors.Is(context.Cause(ctx), errTurnedAway) {
			err = errTurnedAway
		}
		return nil, &SendError{Err: err, Connected: connected.Load(), Unsent: !connected.Load() || req.Upload == nil && refusedStream(err)}
	}
	if err := s.checkForwarded(out, resp); err != nil {
		_ = resp.Body.Close()
		return nil, &SendError{Err: err, Unsent: true}
	}
	return resp, nil
}
