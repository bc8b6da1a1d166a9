package coordinator

import (
	"context"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
)

const maxConnect = 2 * time.Minute

// backend is all that a Coordinator does to the workspace and the store.
type backend interface {
	// connect must have succeeded before capture or commit is called. It is free after that.
	connect(context.Context) error
	connected() bool
	capture(context.Context, checkpoint.ReadOptions) (*checkpoint.Snapshot, error)
	commit(context.Context, *checkpoint.Snapshot) (checkpoint.UploadResult, error)
	release(*checkpoint.Snapshot)
	// changed reports whether more than the paths that spare picks may differ from the last read.
	changed(spare func(path string) bool) bool
	deletedMost(before, after *checkpoint.Snapshot) bool
	// confirm returns nil if a new pod could restore the last commit.
	confirm(context.Context) error
	CheckClaim(context.Context) error
	Vouched() time.Time
	// keepClaim also shows that this pod lives, and connects if need be.
	keepClaim(context.Context) error
	prune(context.Context) (maintain.PruneResult, error)
	// hurry stops work from making way for streams.
	hurry()
	// leave ends the claim, and tells the next pod if all the work was saved.
	leave(ctx context.Context, saved bool) error
	close() error
}

// runBackend connects late, so that a sidecar which restarts while the store is down still serves its agent.
type runBackend struct {
	*checkpoint.Run
	opts       Options
	connecting chan struct{} // a lock that a context can give up on
	hurried    atomic.Bool
	saver      atomic.Pointer[checkpoint.Saver]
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
	if err := b.Claim(ctx, b.opts.Save.StateDir); err != nil {
		return err
	}
	if b.opts.Connected != nil {
		if err := b.opts.Connected(ctx); err != nil {
			return err
		}
	}
	saver, err := b.NewSaver(ctx, b.opts.Save)
	if err != nil {
		return err
	}
	if b.saver.Store(saver); b.hurried.Load() {
		saver.Hurry()
	}
	return nil
}

func (b *runBackend) connected() bool { return b.saver.Load() != nil }

func (b *runBackend) capture(ctx context.Context, opts checkpoint.ReadOptions) (*checkpoint.Snapshot, error) {
	return b.saver.Load().Read(ctx, opts)
}

func (b *runBackend) commit(ctx context.Context, snap *checkpoint.Snapshot) (checkpoint.UploadResult, error) {
	return b.saver.Load().Commit(ctx, snap)
}

func (b *runBackend) release(snap *checkpoint.Snapshot) { b.saver.Load().Release(snap) }

func (b *runBackend) changed(spare func(string) bool) bool {
	return b.connected() && b.saver.Load().Changed(spare)
}

func (*runBackend) deletedMost(before, after *checkpoint.Snapshot) bool {
	return after.DeletedMostOf(before)
}

func (b *runBackend) confirm(ctx context.Context) error { return b.saver.Load().Confirm(ctx) }

func (b *runBackend) keepClaim(ctx context.Context) error {
	if !b.connected() {
		return b.connect(ctx)
	}
	return b.KeepClaim(ctx)
}

func (b *runBackend) prune(ctx context.Context) (maintain.PruneResult, error) {
	return maintain.Prune(ctx, b.Run, maintain.PruneOptions{Retention: b.opts.Retention})
}

func (b *runBackend) hurry() {
	if b.hurried.Store(true); b.connected() {
		b.saver.Load().Hurry()
	}
}

func (b *runBackend) leave(ctx context.Context, saved bool) error {
	if saved {
		return b.Release(ctx)
	}
	return b.EndClaim(ctx)
}

func (b *runBackend) close() error {
	if !b.connected() {
		return nil
	}
	return b.saver.Load().Close()
}
