package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// windDown is kept from the budget for cancelled work to report how it ended.
	windDown = 100 * time.Millisecond
	// boundaryGrace is how long a finished final read waits to learn whether it was clean.
	boundaryGrace = 100 * time.Millisecond
	maxHandOver   = 2 * time.Second
)

// Finalize awaits the attempt in flight, and takes one more if anything may
// have changed since and more than floor is left of the budget. It returns
// within the budget, whatever the store or the boundary do. From its start
// [Coordinator.BeginStep] fails. It may be called only once.
func (c *Coordinator) Finalize(reason string, budget, floor time.Duration) Handoff {
	h := Handoff{Start: time.Now(), Reason: reason, Budget: budget, Floor: floor}
	deadline := h.Start.Add(budget)
	cutoff := time.AfterFunc(budget-windDown, c.endLife)
	defer cutoff.Stop()
	var started bool
	c.update(func() { c.sealed, started = true, c.started })
	c.endRoutine()
	c.backend.hurry()

	if started {
		h.Final, h.Err = c.final(deadline, floor)
	} else {
		h.Final = FinalNotReady
		if state, _ := InspectWorkspace(c.opts.Save.Workspace); state == WorkspaceFilled {
			h.Err = errors.New("the workspace holds files, and was never tied to the run")
		}
	}
	if started && h.Err == nil {
		// The work is safe with or without this note.
		ctx, cancel := context.WithTimeout(c.life, maxHandOver)
		c.noteFencing(c.backend.handOver(ctx))
		cancel()
	}
	c.endLife()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		c.workers.Wait()
		_ = c.backend.close() // it only keeps a cache for a restart
	}()
	select {
	case <-closed:
	case <-time.After(time.Until(deadline)):
	}

	c.update(func() {
		c.stopped = true
		c.dropDue(ErrStopping)
		if c.fenced != nil {
			h.Final, h.Err = FinalFenced, c.fenced
		}
		h.End, h.Safe, h.Generation = time.Now(), h.Err == nil, c.status.Generation
		if !h.Safe && len(c.unsaved) > 0 {
			h.UnsavedSteps, h.Unsaved = len(c.unsaved), h.End.Sub(c.unsaved[0])
		}
	})
	c.opts.Observer.Stopped(h)
	return h
}

func (c *Coordinator) final(deadline time.Time, floor time.Duration) (Final, error) {
	select {
	case <-c.scheduled:
	case <-c.life.Done():
	}
	c.mu.Lock()
	uploadsOver := func() bool { return !c.uploading() }
	// Anything but a finished agent may write unseen, and only a read can tell whether it did.
	unchanged := func() bool { return c.resting && c.restingAt == c.epoch && !c.reading && c.full == nil }
	if unchanged() && c.await(c.life, uploadsOver) && unchanged() {
		c.mu.Unlock()
		return FinalNotNeeded, nil
	}
	if c.fenced != nil {
		defer c.mu.Unlock()
		return FinalFenced, c.fenced
	}
	left := time.Until(deadline)
	if left <= floor || c.reading {
		c.await(c.life, uploadsOver)
		c.mu.Unlock()
		return FinalSkipped, fmt.Errorf("%v was left for the final checkpoint, which needs more than %v", max(left, 0).Round(time.Millisecond), floor)
	}
	c.mu.Unlock()

	result := make(chan Attempt, 1)
	c.workers.Go(func() {
		if len(c.opts.Prepare) > 0 {
			c.prepare(c.life, TriggerFinal, min(maxPrepare, (left-floor)/2))
		}
		answer := c.askBoundary()
		d := due{trigger: TriggerFinal, since: time.Now(), waiters: []chan<- Attempt{result}}
		c.mu.Lock()
		if c.full != nil {
			d.waiters, c.full = append(d.waiters, c.full.waiters...), nil
		}
		r := c.beginRead(d, false)
		c.mu.Unlock()
		c.read(c.life, r, func() bool {
			select {
			case agent := <-answer:
				return agent != AgentBusy
			case <-time.After(boundaryGrace):
				return false
			}
		})
	})
	select {
	case attempt := <-result:
		if attempt.Err != nil {
			return FinalFailed, attempt.Err
		}
		if attempt.Unreadable > 0 {
			return FinalPartial, fmt.Errorf("generation %d lacks the current content of paths that could not be read (%d in all)", attempt.Generation, attempt.Unreadable)
		}
		return FinalSaved, nil
	case <-time.After(time.Until(deadline)):
		return FinalFailed, fmt.Errorf("the time to stop ran out: %w", context.DeadlineExceeded)
	}
}
