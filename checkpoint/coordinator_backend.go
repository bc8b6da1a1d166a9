package checkpoint

import (
	"context"
	"os"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint/internal/pace"
)

const maxConnect = 2 * time.Minute

// backend is all that a Coordinator does to the workspace and the store.
type backend interface {
	// connect must have succeeded before capture or commit is called. It is free after that.
	connect(context.Context) error
	connected() bool
	capture(context.Context, ReadOptions) (*snapshot, error)
	commit(context.Context, *snapshot) (UploadResult, error)
	release(*snapshot)
	deletedMost(before, after *snapshot) bool
	// confirm returns nil if a new pod could restore the last commit.
	confirm(context.Context) error
	checkClaim(context.Context) error
	prune(context.Context) (PruneResult, error)
	// hurry stops work from making way for streams.
	hurry()
	// leave ends the claim, and tells the next pod if all the work was saved.
	leave(ctx context.Context, saved bool) error
	close() error
}

// runBackend connects late, so that a sidecar which restarts while the store is down still serves its agent.
type runBackend struct {
	run        *Run
	opts       CoordinatorOptions
	pacer      *pace.Pacer
	connecting chan struct{} // a lock that a context can give up on
	temporary  bool          // the state directory is removed at the end
	saver      atomic.Pointer[Saver]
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

func (b *runBackend) capture(ctx context.Context, opts ReadOptions) (*snapshot, error) {
	return b.saver.Load().capture(ctx, opts)
}

func (b *runBackend) commit(ctx context.Context, snap *snapshot) (UploadResult, error) {
	return b.saver.Load().commit(ctx, snap)
}

func (b *runBackend) release(snap *snapshot) { b.saver.Load().release(snap) }

func (*runBackend) deletedMost(before, after *snapshot) bool {
	return deletedMost(before.trees, after.trees)
}

func (b *runBackend) confirm(ctx context.Context) error { return b.saver.Load().committer.confirm(ctx) }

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

func (b *runBackend) leave(ctx context.Context, saved bool) error {
	if saved {
		return b.run.Release(ctx)
	}
	return b.run.EndClaim(ctx)
}

func (b *runBackend) close() error {
	if b.temporary {
		defer os.RemoveAll(b.opts.Save.StateDir)
	}
	if !b.connected() {
		return nil
	}
	return b.saver.Load().Close()
}
