package checkpoint

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint/internal/pace"
)

const (
	claimPoll  = 5 * time.Second
	maxClaim   = 30 * time.Second
	maxConnect = 2 * time.Minute
	pruneEvery = 5 * time.Minute
	maxPrune   = 15 * time.Minute
)

// backend is all that a Coordinator does to the workspace and the store.
type backend interface {
	// connect must have succeeded before read or upload is called. It is free after that.
	connect(context.Context) error
	connected() bool
	read(context.Context, ReadOptions) (ReadResult, error)
	pending() bool
	upload(context.Context) (UploadResult, error)
	checkClaim(context.Context) error
	prune(context.Context) (PruneResult, error)
	// hurry stops work from making way for streams.
	hurry()
	// handOver tells the next pod that this one stopped with all its work saved.
	handOver(context.Context) error
	close() error
}

// runBackend connects late, so that a sidecar which restarts while the store is down still serves its agent.
type runBackend struct {
	run        *Run
	opts       CoordinatorOptions
	pacer      *pace.Pacer
	connecting chan struct{} // a lock that a context can give up on
	saver      atomic.Pointer[Saver]
}

func newRunBackend(run *Run, opts CoordinatorOptions) *runBackend {
	return &runBackend{run: run, opts: opts, pacer: opts.Save.pacer(), connecting: make(chan struct{}, 1)}
}

func (b *runBackend) connect(ctx context.Context) error {
	if b.connected() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxConnect)
	defer cancel()
	select {
	case b.connecting <- struct{}{}:
		defer func() { <-b.connecting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if b.connected() {
		return nil
	}
	if err := b.run.Claim(ctx, b.opts.Save.StateDir); err != nil {
		return err
	}
	saver, err := b.run.newSaver(ctx, b.opts.Save, b.pacer)
	if err == nil {
		b.saver.Store(saver)
	}
	return err
}

func (b *runBackend) connected() bool { return b.saver.Load() != nil }

func (b *runBackend) read(ctx context.Context, opts ReadOptions) (ReadResult, error) {
	return b.saver.Load().Read(ctx, opts)
}

func (b *runBackend) pending() bool { return b.connected() && b.saver.Load().Pending() }

func (b *runBackend) upload(ctx context.Context) (UploadResult, error) {
	return b.saver.Load().Upload(ctx)
}

func (b *runBackend) checkClaim(ctx context.Context) error {
	if !b.connected() {
		return b.connect(ctx)
	}
	return b.run.KeepClaim(ctx)
}

func (b *runBackend) prune(ctx context.Context) (PruneResult, error) {
	return b.run.Prune(ctx, PruneOptions{Retention: b.opts.Retention})
}

func (b *runBackend) hurry() { b.pacer.Lift() }

func (b *runBackend) handOver(ctx context.Context) error { return b.run.Release(ctx) }

func (b *runBackend) close() error {
	if !b.connected() {
		return nil
	}
	return b.saver.Load().Close()
}

// watchClaim finds out about a newer pod even while nothing is being saved.
// A store that does not answer is left for the attempts to report.
func (c *Coordinator) watchClaim() {
	for {
		select {
		case <-time.After(claimPoll):
		case <-c.routine.Done():
			return
		}
		ctx, cancel := context.WithTimeout(c.routine, maxClaim)
		c.noteFencing(c.backend.checkClaim(ctx))
		cancel()
	}
}

// noteFencing stops the schedule for good if err says that a newer pod has the run.
func (c *Coordinator) noteFencing(err error) {
	if !errors.Is(err, ErrFenced) {
		return
	}
	c.update(func() {
		if c.fenced != nil {
			return
		}
		c.fenced = err
		c.endRoutine()
		c.opts.Observer.Fenced(Fencing{Time: time.Now(), Err: err})
		c.dropDue(err)
	})
}

// dropDue answers those who wait for a checkpoint that will not be taken.
func (c *Coordinator) dropDue(err error) {
	if c.full != nil {
		for _, waiter := range c.full.waiters {
			waiter <- Attempt{Trigger: TriggerRequest, Outcome: OutcomeFailed, Err: err}
		}
	}
	c.step, c.full = nil, nil
}

// pruneIfDue is called with the lock held.
func (c *Coordinator) pruneIfDue() {
	start := time.Now()
	if c.refusal() != nil || start.Before(c.pruneAt) {
		return
	}
	c.pruneAt = start.Add(maxPrune + pruneEvery)
	c.workers.Go(func() {
		ctx, cancel := context.WithTimeout(c.routine, maxPrune)
		defer cancel()
		result, err := c.backend.prune(ctx)
		c.noteFencing(err)
		c.update(func() { c.pruneAt = time.Now().Add(pruneEvery) })
		if err == nil || c.routine.Err() == nil {
			c.opts.Observer.Pruned(Pruning{Start: start, End: time.Now(), Generations: len(result.Removed), Bytes: result.BytesDeleted, Err: err})
		}
	})
}
