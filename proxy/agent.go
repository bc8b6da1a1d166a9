package proxy

import (
	"maps"
	"net/http"
	"sync"
	"time"
)

const (
	// flushAt bounds the output buffer while a long hold is released.
	flushAt = 32 << 10
	// lastWords is how long an agent gets to take its error when the proxy closes.
	lastWords = time.Second
)

// agent is the agent's end of one request.
type agent struct {
	w      http.ResponseWriter
	rc     *http.ResponseController
	hungUp func()

	status  int    // 0 until the headers are out, after which errors must go in the stream
	out     []byte // written at the next flush
	unsent  bool   // the headers wait for a flush
	blocked time.Duration

	// A deadline would also end an HTTP/2 stream that is merely idle, so one is
	// set only when a write has already been stuck for too long.
	patience time.Duration
	watchdog *time.Timer
	mu       sync.Mutex
	gone     bool // the handler has returned, and w must not be touched
}

func (a *agent) committed() bool { return a.status != 0 }

func (a *agent) commit(status int, header http.Header) {
	h := a.w.Header()
	trace := h[TraceHeader]
	h["Content-Type"] = nil // or net/http would guess one
	maps.Copy(h, header)
	h[TraceHeader] = trace
	a.w.WriteHeader(status)
	a.status, a.unsent = status, true
}

// flush sends what is waiting, and reports whether there was anything.
func (a *agent) flush() bool {
	if len(a.out) == 0 && !a.unsent {
		return false
	}
	if a.watchdog == nil {
		a.watchdog = time.AfterFunc(a.patience, func() { a.deadline(0) })
	} else {
		a.watchdog.Reset(a.patience)
	}
	start := time.Now()
	var err error
	if len(a.out) > 0 {
		_, err = a.w.Write(a.out)
	}
	if err != nil || a.rc.Flush() != nil {
		a.hungUp()
	}
	a.blocked += time.Since(start)
	a.watchdog.Stop()

	if a.out, a.unsent = a.out[:0], false; cap(a.out) > 4*flushAt {
		a.out = nil
	}
	return true
}

// hurry may be called from any goroutine.
func (a *agent) hurry() { a.deadline(lastWords) }

func (a *agent) deadline(in time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.gone {
		_ = a.rc.SetWriteDeadline(time.Now().Add(in))
	}
}

func (a *agent) release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.gone = true
}
