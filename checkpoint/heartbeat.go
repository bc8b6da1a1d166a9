package checkpoint

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"agent-sidecar/checkpoint/internal/repo"
)

const (
	beatEvery = 30 * time.Second
	// deadAfter is how long a sidecar that did not stop in order counts as live.
	deadAfter = 3 * time.Minute
)

// A heartbeat shows that the holder of a claim lives: by one empty object, which it
// keeps replacing while it writes nothing to the journal.
type heartbeat struct {
	mu    sync.Mutex
	last  time.Time
	ended bool
}

func (h *heartbeat) beat(ctx context.Context, r *repo.Repo, claim uint64, wrote time.Time) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	// The wall clock, which goes on while a laptop sleeps.
	now := time.Now().Round(0)
	if h.ended || now.Sub(h.last).Abs() < beatEvery || !h.last.IsZero() && now.Sub(wrote).Abs() < beatEvery {
		return nil
	}
	name := func(at time.Time) string { return fmt.Sprintf("%s.%d", repo.NumberName(claim), at.Unix()) }
	if err := r.Touch(ctx, repo.Beats, name(now)); err != nil {
		return err
	}
	previous := h.last
	if h.last = now; previous.IsZero() {
		// An earlier process may have left some.
		return deleteBeats(ctx, r, claim, name(now))
	}
	return r.Delete(ctx, repo.Beats, name(previous))
}

func (h *heartbeat) end(ctx context.Context, r *repo.Repo, claim uint64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ended = true
	return deleteBeats(ctx, r, claim, "")
}

func deleteBeats(ctx context.Context, r *repo.Repo, claim uint64, except string) error {
	names, err := r.Names(ctx, repo.Beats)
	if err != nil {
		return err
	}
	return r.Delete(ctx, repo.Beats, slices.DeleteFunc(names, func(name string) bool {
		return name == except || !strings.HasPrefix(name, repo.NumberName(claim)+".")
	})...)
}

// KeepClaim is CheckClaim, but also shows others that the claim's holder lives, and takes a deleted run up again.
// Call it at least twice a minute.
func (r *Run) KeepClaim(ctx context.Context) error {
	c := r.claim.Load()
	if err := r.holdClaim(ctx, false); err != nil || c == nil {
		return err
	}
	return c.heartbeat.beat(ctx, r.repo, c.Number, c.trail.lastWrite())
}

// EndClaim records that the claim's holder has stopped, so that the run is no longer live.
func (r *Run) EndClaim(ctx context.Context) error {
	c := r.claim.Load()
	if c == nil {
		return nil
	}
	return c.heartbeat.end(ctx, r.repo, c.Number)
}

// Heartbeats returns, by claim, when each sidecar that has not stopped in order
// was last seen alive, by the store's clock.
func (r *Run) Heartbeats(ctx context.Context) (map[uint64]time.Time, error) {
	objects, err := r.repo.List(ctx, repo.Beats)
	beats := map[uint64]time.Time{}
	var newest uint64
	for _, o := range objects {
		name, _, _ := strings.Cut(o.Name, ".")
		if number, ok := repo.ParseNumber(name); ok && o.ModTime.After(beats[number]) {
			beats[number], newest = o.ModTime.UTC(), number
		}
	}
	if err != nil || newest == 0 {
		return beats, err
	}
	// An older claim's last object may be its successor's fence.
	objects, err = r.repo.Tail(ctx, repo.Journal)
	for _, o := range objects {
		if strings.HasPrefix(o.Name, repo.NumberName(newest)+"-") && o.ModTime.After(beats[newest]) {
			beats[newest] = o.ModTime.UTC()
		}
	}
	return beats, err
}
