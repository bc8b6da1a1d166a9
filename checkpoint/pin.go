package checkpoint

import (
	"context"

	"agent-sidecar/checkpoint/internal/repo"
)

// Pin keeps a generation, the newest for 0, from being pruned.
func (r *Run) Pin(ctx context.Context, generation uint64) error {
	g, err := r.Generation(ctx, generation)
	if err != nil {
		return err
	}
	return r.repo.Touch(ctx, repo.Pins, repo.NumberName(g.Number))
}

// Unpin undoes Pin.
func (r *Run) Unpin(ctx context.Context, generation uint64) error {
	g, err := r.Generation(ctx, generation)
	if err != nil {
		return err
	}
	return r.repo.Delete(ctx, repo.Pins, repo.NumberName(g.Number))
}

// Pinned returns the numbers of the pinned generations, in ascending order.
func (r *Run) Pinned(ctx context.Context) ([]uint64, error) { return r.repo.Numbers(ctx, repo.Pins) }
