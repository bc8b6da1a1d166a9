package proxy

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// clock measures a request's time, less what it spends waiting on the agent or
// the gate: that must never look like a slow upstream. It also rings alarms.
//
// Its lock is the request's. The handler holds it except inside idle, so an
// alarm runs only while the handler waits, and may touch what the handler does.
type clock struct {
	start    time.Time
	excluded time.Duration
	onPanic  func(*failure)

	mu      sync.Mutex
	timer   *time.Timer
	sources []func() alarm
	stopped bool
	// missedTick is set by a tick that found the lock taken.
	missedTick atomic.Bool
}

// alarm is something to do at a time on the clock. The zero value is none.
type alarm struct {
	at   time.Duration
	ring func()
}

// or returns the earlier of two alarms.
func (a alarm) or(b alarm) alarm {
	if a.ring == nil || b.ring != nil && b.at < a.at {
		return b
	}
	return a
}

// startClock returns a clock whose lock the caller holds until stop.
func startClock(start time.Time, onPanic func(*failure)) *clock {
	c := &clock{start: start, onPanic: onPanic}
	c.mu.Lock()
	c.timer = time.AfterFunc(reportEvery, c.tick)
	return c
}

func (c *clock) stop() {
	c.stopped = true
	c.timer.Stop()
	c.mu.Unlock()
}

// elapsed may be called from any goroutine.
func (c *clock) elapsed() time.Duration { return time.Since(c.start) }

func (c *clock) now() time.Duration { return c.elapsed() - c.excluded }

// exclude leaves what has elapsed since a moment off the clock, and returns it.
func (c *clock) exclude(since time.Duration) time.Duration {
	took := c.elapsed() - since
	c.excluded += took
	return took
}

// idle runs something slow while alarms are free to ring.
func (c *clock) idle(slow func()) {
	c.release()
	defer c.mu.Lock()
	slow()
}

// release gives up the lock, and repeats a tick that could not get it.
func (c *clock) release() {
	c.mu.Unlock()
	if c.missedTick.Load() {
		go c.tick()
	}
}

func (c *clock) sleep(ctx context.Context, d time.Duration) {
	c.idle(func() {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	})
}

// watch adds a source of alarms. Sources are removed in the reverse order.
func (c *clock) watch(source func() alarm) (remove func()) {
	c.sources = append(c.sources, source)
	c.arm()
	return func() { c.sources = c.sources[:len(c.sources)-1] }
}

func (c *clock) next() (next alarm) {
	for _, source := range c.sources {
		next = next.or(source())
	}
	return next
}

// arm sets the timer. Call it when an alarm may have come nearer. One that has
// moved later, as at each event of a stream, needs no call: the timer is set again when it fires.
func (c *clock) arm() {
	if next := c.next(); next.ring != nil {
		c.timer.Reset(next.at - c.now())
	}
}

func (c *clock) tick() {
	c.missedTick.Store(true)
	if !c.mu.TryLock() { // the handler is at work, or waiting for the agent
		return
	}
	c.missedTick.Store(false)
	defer c.release()
	defer func() {
		if value := recover(); value != nil {
			c.onPanic(panicked(value))
		}
	}()
	if c.stopped {
		return
	}
	if next := c.next(); next.ring != nil && next.at <= c.now() {
		next.ring()
	}
	c.arm()
}
