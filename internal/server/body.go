package server

import (
	"context"
	"io"
	"net/http"
	"time"
)

const (
	bodyTimeout = time.Minute
	smallBody   = 256 << 10
)

// controlBody reads the body of a request under /_sidecar/. These are outside the
// proxy's cap on buffered bytes, so the large ones take turns.
type controlBody struct {
	io.ReadCloser
	ctx     context.Context
	turns   chan struct{}
	read    int
	hasTurn bool
}

// withBodyLimits bounds the time that a control request's body may take, and the memory that all of them do.
func withBodyLimits(next http.HandlerFunc) http.Handler {
	turns := make(chan struct{}, 1)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
		}
		body := &controlBody{ReadCloser: r.Body, ctx: r.Context(), turns: turns}
		defer body.endTurn()
		r = r.WithContext(r.Context()) // net/http must find its own body in the original
		r.Body = body
		next(w, r)
	})
}

func (b *controlBody) Read(p []byte) (int, error) {
	if b.read > smallBody && !b.hasTurn {
		select {
		case b.turns <- struct{}{}:
			b.hasTurn = true
		case <-b.ctx.Done():
			return 0, b.ctx.Err()
		}
	}
	n, err := b.ReadCloser.Read(p)
	b.read += n
	return n, err
}

func (b *controlBody) endTurn() {
	if b.hasTurn {
		<-b.turns
	}
}

// limited returns a body that fails past the limit, and at once if its length says that it will.
func limited(r *http.Request, limit int64) io.Reader {
	if r.ContentLength > limit {
		return failedBody{&http.MaxBytesError{Limit: limit}}
	}
	return http.MaxBytesReader(nil, r.Body, limit)
}

type failedBody struct{ err error }

func (b failedBody) Read([]byte) (int, error) { return 0, b.err }
