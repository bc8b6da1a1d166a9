package coordinator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"agent-sidecar/checkpoint"
)

// A read can be a first save of many GiB that drains to the store as it goes.
const maxRead = 30 * time.Minute

// read takes the snapshot for q, and queues it.
func (c *Coordinator) read(q *queued) {
	ctx, cancel := context.WithTimeout(c.life, maxRead)
	defer cancel()
	if !c.backend.connected() {
		c.tell(evStalled{})
	}
	stage, err := "upload", c.backend.connect(ctx)
	if err == nil {
		stage = "read"
		q.snap, err = c.backend.capture(ctx, c.readOptions(q))
	}
	q.ReadEnd = time.Now()
	c.noteFencing(err)
	if err != nil {
		var failed Attempt
		c.update(func() {
			failed = c.results.failed(q.Attempt, q.number, stage, c.explain(err))
			c.handle(evFailed{failed.Failures})
			c.handle(evRead{})
		})
		c.report(failed, q.waiters)
		return
	}

	result := q.snap.Result
	q.Clean, q.Files, q.Bytes, q.ChangedFiles = result.Clean, result.Files, result.Bytes, result.FilesRead
	q.Unreadable, q.Unstable, q.Problems, q.unsent = result.Unreadable, result.Unstable, result.Problems, result.BytesRead
	q.Hints = result.Hints
	var last *checkpoint.Snapshot
	c.update(func() { last = c.queue.newest() })
	// The store must see both sides of a mass deletion, to keep the first, and of what others changed, to tell it from a step's.
	q.kept = q.Trigger == checkpoint.TriggerOutside || last != nil && c.backend.deletedMost(last, q.snap)
	var replaced []*queued
	c.update(func() {
		c.handle(evRead{complete: result.Clean && !result.Partial()})
		replaced = c.queue.push(q)
	})
	c.discard(replaced)
}

// readOptions notes what the agent is doing as the read begins, and has it noted again at the end.
func (c *Coordinator) readOptions(q *queued) checkpoint.ReadOptions {
	work := c.opts.Work
	before, agent := work.Steps(q.Start, nil), work.Activity()
	return checkpoint.ReadOptions{
		Trigger: q.Trigger, Forced: q.Forced, TraceID: q.TraceID, Declared: c.declarations.collect(),
		Overflow: func() { c.tell(evStalled{}) },
		Steps: func(changes func() checkpoint.Changes) *checkpoint.Steps {
			q.Steps = new(work.Steps(q.Start, func() checkpoint.Changes {
				found := changes()
				found.Transcripts = c.declarations.declaredTranscripts()
				return found
			}))
			return q.Steps
		},
		Quiet: func() bool {
			c.update(func() {
				if q.Overran = c.schedule.overran; c.schedule.disturbed || before.Busy() {
					q.Steps.BusySince = earliest(q.Steps.BusySince, before.BusySince, q.Start.UTC())
				}
				c.handle(evScanned{})
			})
			return !q.Steps.Busy() && agent != AgentUnknown
		},
	}
}

func (c *Coordinator) explain(err error) error {
	if c.life.Err() != nil && errors.Is(err, context.Canceled) {
		return errOutOfTime
	}
	return err
}

var errOutOfTime = fmt.Errorf("the time to stop ran out: %w", context.DeadlineExceeded)

// discard ends the snapshots that a newer one has replaced.
func (c *Coordinator) discard(replaced []*queued) {
	for _, q := range replaced {
		c.backend.release(q.snap)
		if !q.reported {
			q.Outcome = OutcomeSuperseded
			c.report(q.Attempt, nil)
		}
	}
}

// report ends an attempt. The lock must not be held.
func (c *Coordinator) report(a Attempt, waiters []chan<- Attempt) {
	a.End = time.Now()
	c.opts.Observer.Attempted(a)
	for _, waiter := range waiters {
		waiter <- a
	}
}
