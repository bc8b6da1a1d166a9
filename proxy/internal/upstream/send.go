package upstream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
)

// Request is what to send.
type Request struct {
	Method string
	Path   string // escaped, and whole: see [Server.Path]
	Query  string
	Header http.Header
	Body   []byte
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

// Send sends the request at most once, and follows no redirect. With fresh it
// uses a connection of its own, which closing the body closes. An error is a *SendError.
func (s *Server) Send(ctx context.Context, req Request, fresh bool) (*http.Response, error) {
	// net/http sends again by itself after some errors, without backoff or
	// limit. Leaving GetBody nil stops that for requests with a body; this
	// trace stops it for the rest.
	ctx, cancel := context.WithCancelCause(ctx)
	var connected, written, whole atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) {
			if written.Load() {
				cancel(errTurnedAway)
			}
		},
		GotConn:      func(httptrace.GotConnInfo) { connected.Store(true) },
		WroteHeaders: func() { written.Store(true) },
		WroteRequest: func(info httptrace.WroteRequestInfo) { whole.Store(info.Err == nil) },
	})

	out := (&http.Request{Method: req.Method, URL: s.URL(req), Header: req.Header}).WithContext(traced)
	if len(req.Body) > 0 {
		out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(req.Body)), int64(len(req.Body))
	}

	var via http.RoundTripper = s.transport
	release := func() { cancel(nil) }
	if fresh {
		conn, err := s.dial(ctx)
		if err != nil {
			release()
			return nil, &SendError{Err: err, Unsent: true}
		}
		connected.Store(true)
		via = conn
		release = func() { cancel(nil); _ = conn.Close() }
	}

	resp, err := via.RoundTrip(out)
	if err != nil {
		if errors.Is(context.Cause(ctx), errTurnedAway) {
			err = errTurnedAway
		}
		release()
		return nil, &SendError{Err: err, Connected: connected.Load(), Unsent: !connected.Load() || refusedStream(err)}
	}
	resp.Body = &body{ReadCloser: resp.Body, release: release, written: &whole}
	return resp, nil
}

// Written reports whether all of the request that Send got this response to
// has gone out. A server may answer before then.
func Written(resp *http.Response) bool {
	b, ok := resp.Body.(*body)
	return ok && b.written.Load()
}

type body struct {
	io.ReadCloser
	release func()
	written *atomic.Bool
}

func (b *body) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
