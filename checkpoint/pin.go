package checkpoint

import (
	"context"

	"agent-sidecar/checkpoint/internal/repo"
)

// Pin keeps a generation from being pruned, until Unpin.
func (r *Run) Pin(ctx context.Context, generation uint64) error {
	g, err := r.Generation(ctx, generation)
	if err != nil {
		return err
	}
	return r.repo.Touch(ctx, repo.Pins, repo.NumberName(g.Number))
}

// Unpin leaves a generation to retention again.
func (r *Run) Unpin(ctx context.Context, generation uint64) error {
	return r.repo.Delete(ctx, repo.Pins, repo.NumberName(generation))
}

// Pinned returns the numbers of the pinned generations, in ascending order.
func (r *Run) Pinned(ctx context.Context) ([]uint64, error) { return r.repo.Numbers(ctx, repo.Pins) }
