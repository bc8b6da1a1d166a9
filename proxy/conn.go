package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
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
	watchdog     *time.Timer
	mu           sync.Mutex
	closed       bool // the handler has returned, and w must not be touched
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
	if c.watchdog == nil {
		c.watchdog = time.AfterFunc(c.writeTimeout, func() { c.deadline(0) })
	} else {
		c.watchdog.Reset(c.writeTimeout)
	}
	start := time.Now()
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
	c.blocked += c.clock.exclude(start)
	c.lastWrite = c.clock.now()
	c.watchdog.Stop()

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
}
