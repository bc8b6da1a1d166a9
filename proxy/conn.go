package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// flushAt bounds the output buffer while a long hold is released.
	flushAt = 32 << 10
	// closeGrace is how long an agent gets to take its error when the proxy closes.
	closeGrace = time.Second
)

// agentConn is the response to the agent.
type agentConn struct {
	w      http.ResponseWriter
	rc     *http.ResponseController
	clock  *clock
	hungUp func()

	status    int    // 0 until the headers are out, after which errors must go in the body
	out       []byte // written at the next flush
	unsent    bool   // the headers wait for a flush
	broken    bool   // a write has failed
	lastWrite time.Duration
	blocked   time.Duration

	// A deadline would also end an HTTP/2 stream that is merely idle, so one is
	// set only when a write has already been stuck for writeTimeout.
	writeTimeout time.Duration
	writingSince atomic.Int64 // in the clock's elapsed time; 0 between writes
	mu           sync.Mutex
	watchdog     *time.Timer
	closed       bool // the handler has returned, and w must not be touched
}

func newAgentConn(w http.ResponseWriter, s *scope) *agentConn {
	c := &agentConn{w: w, rc: http.NewResponseController(w), clock: s.clock, writeTimeout: s.timeouts.write, hungUp: func() { s.cancel(nil) }}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchdog = time.AfterFunc(c.writeTimeout, c.watch)
	return c
}

// watch fails a write that is stuck, and else comes back when one could be.
func (c *agentConn) watch() {
	left := c.writeTimeout
	if since := c.writingSince.Load(); since != 0 {
		left -= c.clock.elapsed() - time.Duration(since)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed && left > 0 {
		c.watchdog.Reset(left)
	} else if !c.closed {
		_ = c.rc.SetWriteDeadline(time.Now())
	}
}

func (c *agentConn) committed() bool { return c.status != 0 }

func (c *agentConn) commit(status int, header http.Header) {
	h := c.w.Header()
	trace := h[TraceHeader]
	h["Content-Type"] = nil // or net/http would guess one
	maps.Copy(h, header)
	h[TraceHeader] = trace
	c.w.WriteHeader(status)
	c.status, c.unsent = status, true
}

func (c *agentConn) setTrailer(trailer http.Header) {
	for name, values := range trailer {
		c.w.Header()[http.TrailerPrefix+name] = values
	}
}

// flush sends what is waiting, and reports whether there was anything.
func (c *agentConn) flush() bool { return c.send("") }

// send is flush with more bytes at the end, which it does not copy.
func (c *agentConn) send(more string) bool {
	if len(c.out)+len(more) == 0 && !c.unsent {
		return false
	}
	start := c.clock.elapsed()
	c.writingSince.Store(int64(max(start, 1)))
	var err error
	if len(c.out) > 0 {
		_, err = c.w.Write(c.out)
	}
	if err == nil && more != "" {
		_, err = io.WriteString(c.w, more)
	}
	if err == nil {
		err = c.rc.Flush()
	}
	// A middleware's writer may hide Flush. The bytes then come later, but they come.
	if err != nil && !errors.Is(err, http.ErrNotSupported) {
		c.broken = true
		c.hungUp()
	}
	c.writingSince.Store(0)
	c.lastWrite = start - c.clock.excluded
	c.blocked += c.clock.exclude(start)

	if c.out, c.unsent = c.out[:0], false; cap(c.out) > 4*flushAt {
		c.out = nil
	}
	return true
}

// deadline may be called from any goroutine.
func (c *agentConn) deadline(in time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		_ = c.rc.SetWriteDeadline(time.Now().Add(in))
	}
}

func (c *agentConn) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.watchdog.Stop()
}
