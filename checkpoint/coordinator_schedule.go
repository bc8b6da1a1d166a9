package checkpoint

import "time"

// due is a checkpoint that is wanted and has not been read yet.
type due struct {
	trigger Trigger
	traceID string
	since   time.Time
	prepare bool // the prepare command has yet to run for it
	force   bool
	// deferred is set once the boundary was found busy, so that tool calls do not wait for it.
	deferred bool
	// again is set if it is only there to make up for a failed attempt.
	again   bool
	waiters []chan<- Attempt
}

func (d *due) overdue() bool { return d != nil && (d.force || time.Since(d.since) >= maxDeferral) }

// schedule does every read but the final one, so that they cannot overlap.
func (c *Coordinator) schedule() {
	defer close(c.scheduled)
	for c.routine.Err() == nil {
		c.mu.Lock()
		c.fireTimers()
		wanted, epoch, changed := (c.step != nil || c.full != nil) && c.readAt.IsZero(), c.epoch, c.changed
		wake := earliest(c.timerAt, c.retry, c.restAt, c.readAt)
		c.mu.Unlock()

		if wanted {
			var agent AgentState
			select {
			case agent = <-c.askBoundary():
			case <-c.routine.Done():
				return
			}
			var work func()
			if work, changed = c.choose(agent, epoch, changed); work != nil {
				work()
				continue
			}
			wake = earliest(wake, time.Now().Add(boundaryPoll))
		}
		var alarm <-chan time.Time
		if !wake.IsZero() {
			alarm = time.After(time.Until(wake))
		}
		select {
		case <-changed:
		case <-alarm:
		case <-c.routine.Done():
		}
	}
}

// askBoundary keeps a boundary that stalls from holding up its caller.
func (c *Coordinator) askBoundary() <-chan AgentState {
	answer := make(chan AgentState, 1)
	go func() { answer <- c.opts.Boundary() }()
	return answer
}

func (c *Coordinator) fireTimers() {
	now := time.Now()
	passed := func(at *time.Time) bool {
		if at.IsZero() || at.After(now) {
			return false
		}
		*at = time.Time{}
		return true
	}
	passed(&c.readAt)
	if passed(&c.restAt) && c.step == nil {
		c.stepDue(TriggerIdle, "")
	}
	if passed(&c.timerAt) {
		if c.full == nil {
			c.full = &due{trigger: TriggerTimer, since: now}
		}
		c.full.prepare, c.full.again = len(c.opts.Prepare) > 0, false
	}
	if passed(&c.retry) && c.full == nil {
		c.full = &due{trigger: TriggerTimer, since: now, again: true}
	}
}

// choose acts on what the boundary said. It returns the work to do now, or
// else a channel that is closed when it is worth asking again.
func (c *Coordinator) choose(agent AgentState, epoch uint64, asked chan struct{}) (func(), chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A quiet answer is stale once the agent went to work, and a busy one after any news.
	if c.refusal() != nil || c.epoch != epoch || !c.readAt.IsZero() || agent == AgentBusy && asked != c.changed {
		return nil, asked
	}
	busy := agent == AgentBusy
	timed := c.full != nil && c.full.trigger == TriggerTimer
	switch {
	case timed && agent == AgentGone && !c.full.again:
		// The timer stops here. The next attempt starts it again, should the agent come back.
		c.full = nil
	case timed && busy && c.full.again && c.backend.pending():
		// What failed to upload is still in the spool, and needs no quiet moment.
		c.full, c.resend = nil, true
	}

	switch {
	case c.step != nil && !busy:
	case c.full != nil && c.full.prepare && (!busy || c.full.overdue()):
		c.full.prepare, c.preparing = false, true
		trigger := c.full.trigger
		c.broadcast()
		return func() {
			c.prepare(c.routine, trigger, maxPrepare)
			c.update(func() { c.preparing = false })
		}, nil
	case c.full != nil && !busy, c.full.overdue(), c.step.overdue():
	default:
		if c.step != nil {
			c.step.deferred = true
		}
		c.broadcast()
		return nil, c.changed
	}
	r := c.beginRead(c.takeDue(), busy)
	if agent == AgentGone && r.Trigger == TriggerRequest {
		c.resting, c.restingAt = true, epoch
	}
	return func() { c.read(c.life, r, func() bool { return !busy }) }, nil
}

// takeDue merges all that one read can satisfy.
func (c *Coordinator) takeDue() due {
	step, full := c.step, c.full
	c.step = nil
	if full == nil || full.prepare {
		return *step
	}
	c.full = nil
	if step != nil {
		full.traceID, full.since = step.traceID, earliest(full.since, step.since)
		if full.trigger == TriggerTimer {
			full.trigger = step.trigger
		}
	}
	return *full
}
