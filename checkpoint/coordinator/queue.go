package coordinator

import (
	"slices"
	"time"

	"agent-sidecar/checkpoint"
)

// maxQueued bounds the snapshots that are kept although a newer one waits.
const maxQueued = 100

// A queued is a snapshot on its way from the reader to the uploader, and the attempt that it is part of.
type queued struct {
	Attempt
	snap   *checkpoint.Snapshot
	number uint64 // among attempts
	// unsent counts the bytes that were read for it, and for those that it replaces.
	unsent  int64
	waiters []chan<- Attempt
	// reported is set once its upload has failed, and kept if no newer one may replace it.
	reported, kept bool
}

// A snapshotQueue holds what is read and not yet stored, oldest first. It skips
// to the newest, but for what a restore could need. It has no lock.
type snapshotQueue struct {
	everyStep bool
	items     []*queued
	// sending is whether the first is being uploaded.
	sending bool
	// fresh is whether one has come since the last upload began.
	fresh bool
	// retryAt is when to send the first again, if the last upload failed.
	retryAt time.Time
}

// newest returns the last snapshot, or nil.
func (sq *snapshotQueue) newest() *checkpoint.Snapshot {
	if len(sq.items) == 0 {
		return nil
	}
	return sq.items[len(sq.items)-1].snap
}

// push returns the snapshots that q makes needless. If q is kept, so is the one before it.
func (sq *snapshotQueue) push(q *queued) (replaced []*queued) {
	if n := len(sq.items); n > 0 && n < maxQueued {
		last := sq.items[n-1]
		last.kept = last.kept || q.kept || sq.everyStep && !sq.failing()
	}
	q.kept = q.kept && len(sq.items) < maxQueued
	sq.items, sq.fresh = append(sq.items, q), true
	return sq.skip()
}

func (sq *snapshotQueue) skip() (replaced []*queued) {
	first, newest := sq.items[0], sq.items[len(sq.items)-1]
	var restorable *queued
	for _, q := range sq.items {
		if g := newest.snap.Generation; q.snap.Generation.AtRest() && !g.AtRest() && g.MayFallBackTo(q.snap.Generation) {
			restorable = q
		}
	}
	sq.items = slices.DeleteFunc(sq.items, func(q *queued) bool {
		if q == newest || q == first && sq.sending || q.kept || q == restorable {
			return false
		}
		newest.waiters, newest.unsent = append(newest.waiters, q.waiters...), newest.unsent+q.unsent
		replaced = append(replaced, q)
		return true
	})
	return replaced
}

func (sq *snapshotQueue) failing() bool { return !sq.retryAt.IsZero() }

// ready reports whether an upload should begin without waiting out a failure.
func (sq *snapshotQueue) ready() bool { return len(sq.items) > 0 && (sq.fresh || !sq.failing()) }

// busy reports whether an upload is under way, or about to be.
func (sq *snapshotQueue) busy() bool { return sq.sending || sq.ready() }

// take returns the snapshot to upload. The caller must call pop or putBack.
func (sq *snapshotQueue) take() *queued {
	sq.sending, sq.fresh = true, false
	return sq.items[0]
}

// pop removes the snapshot that was taken, and returns who waited for it.
func (sq *snapshotQueue) pop() []chan<- Attempt {
	waiters := sq.items[0].waiters
	sq.items, sq.sending, sq.retryAt = slices.Delete(sq.items, 0, 1), false, time.Time{}
	return waiters
}

// putBack keeps the snapshot whose upload failed, unless a newer one replaces it.
// It returns the waiters for whom no further upload is about to begin.
func (sq *snapshotQueue) putBack(retryAt time.Time) (waiters []chan<- Attempt, replaced []*queued) {
	first := sq.items[0]
	sq.sending, sq.retryAt, first.reported = false, retryAt, true
	if sq.fresh {
		waiters, first.waiters = first.waiters, nil
	} else {
		waiters = sq.takeWaiters()
	}
	return waiters, sq.skip()
}

func (sq *snapshotQueue) takeWaiters() (waiters []chan<- Attempt) {
	for _, q := range sq.items {
		waiters, q.waiters = append(waiters, q.waiters...), nil
	}
	return waiters
}
