package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"agent-sidecar/recovery"
)

const (
	// A read can be a first save of many GiB that drains to the store as it goes.
	maxRead = 30 * time.Minute
	// An upload gets minUpload, and a second more for each uploadRate bytes that were read.
	minUpload  = 2 * time.Minute
	uploadRate = 512 << 10
	// The store's own retries have used the start of the backoff schedule.
	backoffsUsed = 3
	// finalUploads bounds how often the final snapshot is sent, since nothing comes after it.
	finalUploads = 3
)

// pendingRead is an attempt from the start of its read until it is stored.
type pendingRead struct {
	Attempt
	waiters []chan<- Attempt
	epoch   uint64
	steps   int    // tool steps begun before it
	number  uint64 // among attempts
	seq     uint64 // among the reads that succeeded
	// unsentBytes were read for it, or for the failed reads that it replaces.
	unsentBytes int64
	// failed is set once its upload was reported as failed. The spool may still hold it.
	failed bool
}

// beginRead is called with the lock held, so that no tool call slips between the boundary's answer and the read.
func (c *Coordinator) beginRead(d due, forced bool) *pendingRead {
	c.reading, c.holding = true, c.backend.connected()
	c.begun++
	now := time.Now()
	r := &pendingRead{
		Attempt: Attempt{Trigger: d.trigger, TraceID: d.traceID, Start: now, Forced: forced},
		waiters: d.waiters, epoch: c.epoch, steps: c.saved + len(c.unsaved), number: c.begun,
	}
	r.Deferred = now.Sub(d.since)
	c.broadcast()
	return r
}

// read takes the snapshot and queues it. wasQuiet is asked when the last file has been read.
func (c *Coordinator) read(ctx context.Context, r *pendingRead, wasQuiet func() bool) {
	ctx, cancel := context.WithTimeout(ctx, maxRead)
	defer cancel()
	var result ReadResult
	stage, err := "upload", c.backend.connect(ctx)
	if err == nil {
		stage = "read"
		result, err = c.backend.read(ctx, ReadOptions{
			Trigger: r.Trigger, Forced: r.Forced, TraceID: r.TraceID,
			Declared: c.declarations.collect(),
			Quiet: func() bool {
				quiet := wasQuiet()
				c.update(func() { quiet, c.holding = quiet && c.epoch == r.epoch, false })
				return quiet
			},
			Overflow: func() { c.update(func() { c.holding = false }) },
		})
	}
	r.ReadEnd = time.Now()
	r.Clean, r.Files, r.Bytes, r.ChangedFiles = result.Clean, result.Files, result.Bytes, result.FilesRead
	r.Unreadable, r.Unstable, r.Problems = result.Unreadable, result.Unstable, result.Problems
	r.seq, r.unsentBytes = result.Seq, result.BytesRead
	c.noteFencing(err)
	c.update(func() {
		c.reading, c.holding = false, false
		c.resting = c.resting && r.Clean && r.Unreadable == 0
		if err != nil {
			c.fail(r, stage, err)
			return
		}
		c.queue, c.readSeq = append(c.queue, r), r.seq
	})
}

// uploading reports whether the uploader has work.
func (c *Coordinator) uploading() bool {
	return len(c.queue) > 0 && (c.resend || !c.queue[len(c.queue)-1].failed)
}

// uploadAll does every upload, so that they cannot overlap.
func (c *Coordinator) uploadAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.await(c.life, c.uploading) {
		batch := slices.Clone(c.queue)
		c.mu.Unlock()
		start := time.Now()
		result, err := c.upload(batch)
		c.noteFencing(err)
		c.mu.Lock()
		if err != nil {
			c.uploadFailed(batch, start, err)
		} else {
			// The saver may have skipped ahead to a read that is only just returning.
			c.await(c.life, func() bool { return c.readSeq >= result.Seq || !c.reading })
			c.uploaded(result, start)
		}
		c.broadcast()
	}
}

func (c *Coordinator) upload(batch []*pendingRead) (UploadResult, error) {
	limit := minUpload
	for _, r := range batch {
		limit += time.Duration(r.unsentBytes/uploadRate) * time.Second
	}
	ctx, cancel := context.WithTimeout(c.life, limit)
	defer cancel()
	if !c.backend.pending() {
		return UploadResult{}, errors.New("data that the snapshot needs has left the store, so the workspace must be read again")
	}
	for try := 1; ; try++ {
		result, err := c.backend.upload(ctx)
		final := batch[len(batch)-1].Trigger == TriggerFinal
		if err == nil || !final || try == finalUploads || errors.Is(err, ErrFenced) || !c.backend.pending() {
			return result, err
		}
		select {
		case <-time.After(recovery.Backoff(try, rand.Float64())):
		case <-ctx.Done():
			return result, err
		}
	}
}

// uploaded ends every attempt that the upload covers.
func (c *Coordinator) uploaded(result UploadResult, start time.Time) {
	var waiters []chan<- Attempt
	for len(c.queue) > 0 && c.queue[0].seq <= result.Seq {
		r := c.queue[0]
		c.queue = c.queue[1:]
		waiters = append(waiters, r.waiters...)
		if r.seq < result.Seq {
			c.supersede(r)
			continue
		}
		c.noteSaved(r, result.Generation)
		r.restartIfFailed(start)
		r.UploadStart, r.Generation, r.StoredBytes = start, result.Generation.Number, result.BytesUploaded
		r.Outcome, r.waiters = OutcomeCommitted, waiters
		if result.Unchanged {
			r.Outcome = OutcomeUnchanged
		}
		c.finish(r)
	}
	c.resend = len(c.queue) > 0
	if !result.Unchanged {
		c.pruneIfDue()
	}
}

func (c *Coordinator) noteSaved(r *pendingRead, g Generation) {
	covered := r.steps - c.saved
	if !r.Clean {
		covered-- // the step that was under way
	}
	covered = min(max(covered, 0), len(c.unsaved))
	c.saved, c.unsaved = c.saved+covered, c.unsaved[covered:]
	s := &c.status
	s.Generation, s.Trigger, s.Clean, s.LastSuccess = g.Number, g.Trigger, g.Clean, r.ReadEnd
	// A later attempt that failed meanwhile must still come due again.
	if r.number >= c.lastFailed {
		s.Failures, s.LastError, c.retry = 0, "", time.Time{}
	}
}

// uploadFailed reports one failure for the batch, and remembers the reads that
// the spool still holds: the newest, and the newest clean one.
func (c *Coordinator) uploadFailed(batch []*pendingRead, start time.Time, err error) {
	newest := batch[len(batch)-1]
	var clean *pendingRead
	for _, r := range batch[:len(batch)-1] {
		newest.waiters = append(newest.waiters, r.waiters...)
		newest.unsentBytes += r.unsentBytes
		c.supersede(r)
		r.waiters, r.unsentBytes, r.failed = nil, 0, true
		if r.Clean && !newest.Clean {
			clean = r
		}
	}
	newest.restartIfFailed(start)
	newest.UploadStart, newest.failed = start, true
	c.fail(newest, "upload", err)
	c.resend = false
	c.queue = slices.DeleteFunc(c.queue, func(r *pendingRead) bool { return r.seq < newest.seq && r != clean })
}

// restartIfFailed makes a new attempt, with no read, of one that has been reported already.
func (r *pendingRead) restartIfFailed(now time.Time) {
	if r.failed {
		r.Start, r.ReadEnd, r.Deferred, r.ChangedFiles = now, now, 0, 0
		r.Stage, r.Cause, r.Err, r.Failures = "", "", nil, 0
	}
}

func (c *Coordinator) supersede(r *pendingRead) {
	if !r.failed {
		r.Outcome, r.End = OutcomeSuperseded, time.Now()
		c.opts.Observer.Attempted(r.Attempt)
	}
}

func (c *Coordinator) fail(r *pendingRead, stage string, err error) {
	if c.life.Err() != nil && errors.Is(err, context.Canceled) {
		err = fmt.Errorf("the time to stop ran out: %w", context.DeadlineExceeded)
	}
	c.status.Failures++
	c.lastFailed = max(c.lastFailed, r.number)
	c.status.LastError, c.resting = err.Error(), false
	r.Outcome, r.Stage, r.Cause, r.Err, r.Failures = OutcomeFailed, stage, failureCause(stage, err), err, c.status.Failures
	c.retry = time.Now().Add(recovery.Backoff(backoffsUsed+r.Failures, rand.Float64()))
	c.finish(r)
}

func (c *Coordinator) finish(r *pendingRead) {
	r.End = time.Now()
	// Steps do not run the prepare command, so they must not keep the timer from doing so.
	if len(c.opts.Prepare) == 0 || c.timerAt.IsZero() || r.Trigger == TriggerRequest {
		c.armTimer()
	}
	c.opts.Observer.Attempted(r.Attempt)
	for _, waiter := range r.waiters {
		waiter <- r.Attempt
	}
	r.waiters = nil
}

func failureCause(stage string, err error) string {
	switch {
	case errors.Is(err, ErrFenced):
		return "fenced"
	case errors.Is(err, ErrTooLarge):
		return "too_large"
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return "disk_full"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case stage == "read":
		return "workspace"
	}
	return "store"
}
