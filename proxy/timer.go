package proxy

import (
	"time"

	"agent-sidecar/recovery"
)

const (
	// maxHold keeps the gaps in content under the ten minutes after which agents give up.
	maxHold     = 8 * time.Minute
	trailerWait = 3 * time.Second
	reportEvery = 30 * time.Second
	busyWait    = 20 * time.Millisecond
)

// clock returns the time since the request began, less the time spent waiting
// on the agent or the gate: that must never look like a slow upstream.
func (r *relay) clock() time.Duration {
	return time.Since(r.record.Start) - r.agent.blocked - r.result.Gated
}

func (r *relay) flush() {
	if r.agent.flush() {
		r.lastWrite = r.clock()
	}
}

// alarm is something to do at a time on the relay's clock.
type alarm struct {
	at   time.Duration
	ring func()
}

// alarms lists what is pending. The times only move later as events arrive,
// so a stream never touches the timer: it rings early, and is set again.
func (r *relay) alarms() []alarm {
	a, opts := r.try, &r.proxy.opts
	var alarms []alarm
	add := func(at time.Duration, ring func()) { alarms = append(alarms, alarm{at, ring}) }
	stall := func(what string, limit time.Duration) func() {
		return func() { a.cancel(transient(recovery.CauseStall, "%s for %v", what, limit)) }
	}
	deliver := func(release func() *failure) func() {
		return func() {
			if f := release(); f != nil {
				a.cancel(f)
			}
			r.lastDelivery = r.clock()
		}
	}

	if r.keepsAlive() {
		add(r.lastWrite+opts.KeepAlive, func() {
			r.openStream()
			r.agent.out = r.call.KeepAlive(r.agent.out)
			r.lastWrite = r.clock()
		})
	}
	if a.mode == ended || a.ctx.Err() != nil {
		return alarms
	}
	add(a.reported+reportEvery, func() {
		a.reported, a.HeldBytes = r.clock(), a.box.bytes
		r.recorder.Progressed(a.Attempt)
	})
	switch {
	case a.mode == awaiting:
		add(a.began+opts.ResponseTimeout, stall("no response came", opts.ResponseTimeout))
	case a.mode == buffering:
		add(a.began+opts.ResponseTimeout, stall("the answer was still not whole after waiting", opts.ResponseTimeout))
	case r.passthrough() || a.mode == copying: // silence may be normal there
	case a.finishBy != 0:
		add(a.finishBy, stall("no trailer came", trailerWait))
	default:
		add(a.readSince+opts.StallTimeout, stall("the stream stalled: no byte came", opts.StallTimeout))
		add(a.lastContent+opts.ResponseTimeout, stall("the stream stalled: no content came", opts.ResponseTimeout))
		if a.holding && a.holdUntil != 0 {
			add(a.holdUntil, deliver(func() *failure {
				a.holding = false
				return r.release(a.box.ready)
			}))
		}
		if a.box.worthReleasing() {
			add(r.lastDelivery+maxHold, deliver(r.forceRelease))
		}
	}
	return alarms
}

// keepsAlive reports whether the agent expects events, and might give up without any.
func (r *relay) keepsAlive() bool {
	switch mode := r.try.mode; {
	case r.ctx.Err() != nil, mode == copying, mode == buffering && !r.agent.committed():
		return false
	case r.passthrough():
		return r.agent.committed() && mode != streaming
	default:
		return r.info.Stream || r.agent.committed() || mode == streaming
	}
}

// arm sets the timer for the next alarm. Call it when one may have come nearer.
func (r *relay) arm() {
	now := r.clock()
	wait := reportEvery
	for _, alarm := range r.alarms() {
		wait = min(wait, alarm.at-now)
	}
	r.timer.Reset(wait)
}

func (r *relay) tick() {
	if !r.mu.TryLock() { // the handler is at work, or waiting for the agent
		r.timer.Reset(busyWait)
		return
	}
	defer r.mu.Unlock()
	defer func() {
		if value := recover(); value != nil {
			r.cancel(panicked(value))
		}
	}()
	if r.over {
		return
	}
	// One at a time, since each may change what else is due.
	now := r.clock()
	for _, alarm := range r.alarms() {
		if alarm.at <= now {
			alarm.ring()
			break
		}
	}
	r.flush()
	r.arm()
}
