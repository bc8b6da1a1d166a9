package coordinator

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/recovery"
)

const (
	// An upload gets minUpload, and a second more for each uploadRate bytes that were read.
	minUpload  = 2 * time.Minute
	uploadRate = 512 << 10
	// finalTries bounds how often a snapshot is sent or read at a stop, when no later attempt can make up for it.
	finalTries = 3

	pruneEvery = 5 * time.Minute
	// A pod's first pass waits this long for each generation so far, which it may have to read and delete.
	firstPruneWait = 10 * time.Millisecond
	// A pass reads every record that is kept. If those are more than fewKept, it waits for half as many new ones.
	fewKept  = 64
	maxPrune = 15 * time.Minute
)

// uploadAll does every upload, so that they cannot overlap.
func (c *Coordinator) uploadAll() {
	committed := make(chan uint64, 1)
	c.workers.Go(func() { c.pruneAll(committed) })
	for q := c.nextUpload(); q != nil; q = c.nextUpload() {
		attempt := q.Attempt
		attempt.UploadStart = time.Now()
		if q.reported {
			// A new attempt, with no read.
			attempt.Start, attempt.ReadEnd, attempt.Deferred, attempt.ChangedFiles = attempt.UploadStart, attempt.UploadStart, 0, 0
			attempt.Hints = checkpoint.HintReport{}
		}
		result, err := c.upload(q)
		c.noteFencing(err)
		if err != nil {
			c.uploadFailed(q, attempt, c.explain(err))
			continue
		}
		c.uploaded(q, attempt, result)
		if !result.Unchanged && len(committed) == 0 {
			committed <- result.Generation.Number
		}
	}
}

// nextUpload waits for a new snapshot, or for the time to send a failed one again. It returns nil at the end.
func (c *Coordinator) nextUpload() *queued {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queue.failing() && c.fenced == nil {
		backoff, cancel := context.WithDeadline(c.life, c.queue.retryAt)
		defer cancel()
		c.await(backoff, c.queue.ready)
	} else {
		c.await(c.life, c.queue.ready)
	}
	if c.life.Err() != nil {
		return nil
	}
	return c.queue.take()
}

func (c *Coordinator) upload(q *queued) (checkpoint.UploadResult, error) {
	ctx, cancel := context.WithTimeout(c.life, minUpload+time.Duration(q.unsent/uploadRate)*time.Second)
	defer cancel()
	q.snap.BeforeCommit = func(generation uint64, changes checkpoint.Changes) {
		a := q.Attempt
		a.Generation, a.Changes, changes.Transcripts = generation, &changes, c.declarations.declaredTranscripts()
		c.opts.Work.Storing(ctx, a)
	}
	for try := 1; ; try++ {
		result, err := c.backend.commit(ctx, q.snap)
		hopeless := errors.Is(err, checkpoint.ErrFenced) || errors.Is(err, checkpoint.ErrStale) || try == finalTries
		if err == nil || hopeless || c.routine.Err() == nil || !sleep(ctx, recovery.Backoff(try, rand.Float64())) {
			return result, err
		}
	}
}

func (c *Coordinator) uploaded(q *queued, a Attempt, result checkpoint.UploadResult) {
	a.Outcome, a.Generation, a.StoredBytes = OutcomeCommitted, result.Generation.Number, result.BytesUploaded
	a.Changes, a.MassDeletion = result.Changes, result.MassDeletion
	if a.Changes != nil {
		a.Changes.Transcripts = c.declarations.declaredTranscripts()
	}
	if result.Unchanged {
		a.Outcome = OutcomeUnchanged
	}
	c.backend.release(q.snap)
	c.opts.Work.Saved(a)
	var waiters []chan<- Attempt
	c.update(func() {
		c.results.stored(q, result.Generation)
		waiters = c.queue.pop()
	})
	c.report(a, waiters)
}

func (c *Coordinator) uploadFailed(q *queued, a Attempt, err error) {
	var waiters []chan<- Attempt
	var replaced []*queued
	c.update(func() {
		a = c.results.failed(a, q.number, "upload", err)
		if !errors.Is(err, checkpoint.ErrStale) {
			waiters, replaced = c.queue.putBack(time.Now().Add(retryDelay(a.Failures, rand.Float64())))
			return
		}
		// Sending it again cannot help, and a new read can at once.
		q.reported, waiters, replaced = true, c.queue.pop(), []*queued{q}
		c.handle(evFailed{a.Failures - 1})
	})
	c.report(a, waiters)
	c.discard(replaced)
}

// pruneAll runs retention after a commit, and rests between its passes.
func (c *Coordinator) pruneAll(committed <-chan uint64) {
	for due := uint64(0); c.routine.Err() == nil; {
		var generation uint64
		select {
		case generation = <-committed:
		case <-c.routine.Done():
			return
		}
		if generation < due || due == 0 && !sleep(c.routine, min(time.Duration(generation)*firstPruneWait, pruneEvery)) {
			continue
		}
		start := time.Now()
		ctx, cancel := context.WithTimeout(c.routine, maxPrune)
		result, err := c.backend.prune(ctx)
		cancel()
		c.noteFencing(err)
		if err == nil || c.routine.Err() == nil {
			c.opts.Observer.Pruned(Pruning{Start: start, End: time.Now(), Generations: len(result.Removed), Bytes: result.BytesDeleted, Err: err})
		}
		if due = 1; result.Kept > fewKept {
			due = generation + uint64(result.Kept/2)
		}
		sleep(c.routine, pruneEvery)
	}
}
