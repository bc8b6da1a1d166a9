package checkpoint

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/internal/repo"
)

// A new claim takes the next number in the journal of the one before it, and only then reads that
// journal. So a write that gets the number after its own last one has no successor to fear, and
// whoever comes later will read it. That spares a step its looks at the claims, in a bucket.
// In a directory those cost nothing, and are made.

// fence is a journal object with no entries.
const fence = `{"version":1,"fenced_by":%d}` + "\n"

// fenceJournal fences the last claim that has written. That one had fenced those before it, and one that has not written yet will look.
func (r *Run) fenceJournal(ctx context.Context, c *claim) error {
	if c.Number == 1 || !r.Remote() {
		return nil
	}
	ids, err := r.JournalTail(ctx)
	if ids = slices.DeleteFunc(ids, func(id JournalID) bool { return id.Claim >= c.Number }); err != nil || len(ids) == 0 {
		return err
	}
	last := ids[len(ids)-1]
	// A pod that still writes is overtaken by trying ever more numbers at once. None is left free between them.
	for width := 1; width < maxRounds; width *= 2 {
		names := make([]string, width)
		for i := range names {
			last.Seq++
			names[i] = last.name()
		}
		var won atomic.Bool
		err := parallel.Each(ctx, parallel.Requests, names, func(ctx context.Context, _ int, name string) error {
			own, err := r.repo.Put(ctx, repo.Journal, name, fmt.Appendf(nil, fence, c.Number))
			won.CompareAndSwap(false, own)
			return err
		})
		if err != nil || won.Load() {
			return err
		}
	}
	return fmt.Errorf("claim %d of run %q writes its journal faster than it can be fenced", last.Claim, r.id)
}

// Remote reports whether the store is a bucket, where each request takes time and money.
func (r *Run) Remote() bool { return r.store.location.Dir == "" }

// Vouched returns when the last write to the journal began, if that write shows that no
// other process had taken the run, and else zero.
func (r *Run) Vouched() time.Time {
	c := r.claim.Load()
	if c == nil || c.fenced.Load() != nil || !r.Remote() {
		return time.Time{}
	}
	c.trail.mu.Lock()
	defer c.trail.mu.Unlock()
	if !c.trail.checked {
		return time.Time{}
	}
	return c.trail.began
}

// A trail is a claim's latest writes to the journal, with no number skipped between them.
type trail struct {
	seq atomic.Uint64

	mu sync.Mutex
	// began is when the last of them did, or zero if there is none.
	began time.Time
	// checked is whether a look found no newer claim after the first. A successor then sees where they end.
	checked       bool
	interruptions int
}

func (t *trail) wrote(began time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.began = began
}

func (t *trail) lastWrite() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.began
}

// interrupt notes a number that may not be this process's, and so could be a fence.
func (t *trail) interrupt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.began, t.checked = time.Time{}, false
	t.interruptions++
}

// beginCheck comes before a look for a newer claim, and unfenced after one that found none.
func (t *trail) beginCheck() (unfenced func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	begun, before := !t.began.IsZero(), t.interruptions
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.checked = t.checked || begun && t.interruptions == before
	}
}
