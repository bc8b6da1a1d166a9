package maintain

import (
	"context"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
)

// Pin keeps a generation, the newest for 0, from being pruned.
func Pin(ctx context.Context, run *checkpoint.Run, generation uint64) error {
	g, err := run.Generation(ctx, generation)
	if err != nil {
		return err
	}
	return run.Repo().Touch(ctx, repo.Pins, repo.NumberName(g.Number))
}

// Unpin undoes Pin.
func Unpin(ctx context.Context, run *checkpoint.Run, generation uint64) error {
	g, err := run.Generation(ctx, generation)
	if err != nil {
		return err
	}
	return run.Repo().Delete(ctx, repo.Pins, repo.NumberName(g.Number))
}

// Pinned returns the numbers of the pinned generations, in ascending order.
func Pinned(ctx context.Context, run *checkpoint.Run) ([]uint64, error) {
	return run.Repo().Numbers(ctx, repo.Pins)
}
