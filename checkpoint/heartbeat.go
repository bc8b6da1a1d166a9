package checkpoint

import (
	"context"
	"fmt"
	"strings"
	"time"

	"agent-sidecar/checkpoint/internal/store"
)

const (
	beatEvery = 30 * time.Second
	// deadAfter is how long a sidecar that did not stop in order counts as live.
	deadAfter = 3 * time.Minute
)

// KeepClaim is CheckClaim, and also shows others that the claim's holder lives.
// Call it at least twice a minute.
func (r *Run) KeepClaim(ctx context.Context) error {
	c := r.claim.Load()
	if err := r.CheckClaim(ctx); err != nil || c == nil {
		return err
	}
	c.beatMu.Lock()
	defer c.beatMu.Unlock()
	// The wall clock, which goes on while a laptop sleeps.
	now := time.Now().Round(0)
	if c.ended || now.Sub(c.beatAt).Abs() < beatEvery {
		return nil
	}
	name := fmt.Sprintf("%s.%d", numberName(c.Number), now.Unix())
	if _, err := r.createOwn(ctx, r.key(beatsFolder, name), nil); err != nil {
		return err
	}
	c.beatAt = now
	return r.deleteBeats(ctx, c, name)
}

// EndClaim records that the claim's holder has stopped, so that the run is no longer live.
func (r *Run) EndClaim(ctx context.Context) error {
	c := r.claim.Load()
	if c == nil {
		return nil
	}
	c.beatMu.Lock()
	defer c.beatMu.Unlock()
	c.ended = true
	return r.deleteBeats(ctx, c, "")
}

func (r *Run) deleteBeats(ctx context.Context, c *claim, except string) error {
	names, err := r.store.backend.Names(ctx, r.folder(beatsFolder))
	for _, name := range names {
		if err == nil && name != except && strings.HasPrefix(name, numberName(c.Number)+".") {
			err = r.store.backend.Delete(ctx, r.key(beatsFolder, name))
		}
	}
	return err
}

// Heartbeats returns, by claim, when each sidecar that has not stopped in order
// was last seen alive, by the store's clock.
func (r *Run) Heartbeats(ctx context.Context) (map[uint64]time.Time, error) {
	objects, err := r.store.backend.List(ctx, r.folder(beatsFolder))
	return lastBeats(objects), err
}

func lastBeats(objects []store.Object) map[uint64]time.Time {
	beats := map[uint64]time.Time{}
	for _, o := range objects {
		name, _, _ := strings.Cut(o.Name, ".")
		if number, ok := parseNumber(name); ok && o.ModTime.After(beats[number]) {
			beats[number] = o.ModTime.UTC()
		}
	}
	return beats
}
