package coordinator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"agent-sidecar/checkpoint"
)

const (
	// windDown is kept from the budget for cancelled work to report how it ended.
	windDown    = 100 * time.Millisecond
	maxHandOver = 2 * time.Second
)

// Finalize awaits the attempt in flight, and takes one more if anything may
// have changed since and more than floor is left of the budget. It returns
// within the budget, whatever the store does. From its start
// [Coordinator.BeginStep] fails. It may be called only once.
func (c *Coordinator) Finalize(reason string, budget, floor time.Duration) Handoff {
	h := Handoff{Start: time.Now(), Reason: reason, Budget: budget, Floor: floor}
	deadline := h.Start.Add(budget)
	cutoff := time.AfterFunc(budget-windDown, c.endLife)
	defer cutoff.Stop()
	var started bool
	c.update(func() {
		c.handle(evSeal{})
		started = c.schedule.started
	})
	c.endRoutine()
	c.backend.hurry()

	if started {
		h.Final, h.Err = c.final(deadline, floor)
	} else {
		h.Final = FinalNotReady
		if state, _ := checkpoint.InspectWorkspace(c.opts.Save.Workspace); state == checkpoint.WorkspaceFilled {
			h.Err = errors.New("the workspace holds files, and was never tied to the run")
		}
	}
	// The work is as safe with this note as without it.
	ctx, cancel := context.WithTimeout(c.life, maxHandOver)
	c.noteFencing(c.backend.leave(ctx, started && h.Err == nil))
	cancel()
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
		c.stopped, c.waiters = true, append(c.waiters, c.queue.takeWaiters()...)
		c.dismissWaiters(ErrStopping)
		if c.fenced != nil {
			h.Final, h.Err = FinalFenced, c.fenced
		}
		h.End, h.Safe, h.Generation, h.InTool = time.Now(), h.Err == nil, c.results.status.Generation, c.results.inTool
		if steps, since := c.opts.Work.Unsaved(); !h.Safe && steps > 0 {
			h.UnsavedSteps, h.Unsaved = steps, h.End.Sub(since)
		}
	})
	c.opts.Observer.Stopped(h)
	return h
}

func (c *Coordinator) final(deadline time.Time, floor time.Duration) (Final, error) {
	if c.awaitSettled() {
		ctx, cancel := context.WithTimeout(c.life, maxHandOver)
		defer cancel()
		if c.backend.confirm(ctx) == nil {
			return FinalNotNeeded, nil
		}
	}
	if final, err := c.finalObstacle(deadline, floor); err != nil {
		return final, err
	}
	if len(c.opts.Prepare) > 0 {
		c.opts.prepare(c.life, checkpoint.TriggerFinal, min(maxPrepare, (time.Until(deadline)-floor)/2))
	}
	for try := 1; ; try++ {
		result := make(chan Attempt, 1)
		c.update(func() {
			c.waiters = append(c.waiters, result)
			c.handle(evFinal{})
		})
		select {
		case a := <-result:
			switch {
			case errors.Is(a.Err, checkpoint.ErrStale) && try < finalTries:
				continue
			case a.Err != nil:
				return FinalFailed, a.Err
			case a.Unreadable > 0:
				return FinalPartial, fmt.Errorf("generation %d lacks the current content of paths that could not be read (%d in all)", a.Generation, a.Unreadable)
			}
			return FinalSaved, nil
		case <-time.After(time.Until(deadline)):
			return FinalFailed, errOutOfTime
		}
	}
}

// awaitSettled waits for the read under way, and reports whether the last
// commit holds all the work. Anything but a finished agent may write unseen.
func (c *Coordinator) awaitSettled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	settled := func() bool { return c.schedule.settled && !c.schedule.due() }
	ok := c.await(c.life, func() bool { return c.schedule.doing == actNone && (!settled() || !c.queue.busy()) })
	return ok && settled() && !c.queue.failing()
}

// finalObstacle returns why there can be no final read, or nil.
func (c *Coordinator) finalObstacle(deadline time.Time, floor time.Duration) (Final, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fenced != nil {
		return FinalFenced, c.fenced
	}
	if left := time.Until(deadline); left <= floor || c.schedule.doing != actNone {
		c.await(c.life, func() bool { return !c.queue.busy() })
		return FinalSkipped, fmt.Errorf("%v was left for the final checkpoint, which needs more than %v", max(left, 0).Round(time.Millisecond), floor)
	}
	return "", nil
}
