package maintain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
)

// IntactStartingGeneration is [checkpoint.Run.StartingGeneration] among the generations that are
// not damaged. It fetches all the data of the one that it returns. It also returns
// the newer ones that it found damaged, in ascending order. If none is whole, that is ErrDamaged.
func IntactStartingGeneration(ctx context.Context, run *checkpoint.Run) (g checkpoint.Generation, damaged []uint64, err error) {
	numbers, err := run.Repo().Numbers(ctx, repo.Generations)
	if err != nil {
		return g, nil, err
	}
	records, err := run.Records(ctx)
	if err != nil && !errors.Is(err, checkpoint.ErrDamaged) {
		return g, nil, err
	}
	v := newVerifier(run)
	for len(records) > 0 {
		g = checkpoint.StartingAmong(records)
		i := slices.IndexFunc(records, func(rec *checkpoint.Record) bool { return rec.Number == g.Number })
		if err := v.check(ctx, records[i:i+1], nil); err != nil {
			return checkpoint.Generation{}, nil, err
		}
		if !slices.Contains(v.Intact, g.Number) {
			records = slices.Delete(records, i, i+1)
			continue
		}
		// The next Saver must not take a file for stored because a rotten pack lists it.
		for frame := range v.bad {
			if err := run.Repo().Touch(ctx, repo.Rotten, frame.Pack.ID.String()); err != nil {
				return checkpoint.Generation{}, nil, err
			}
		}
		return g, slices.DeleteFunc(numbers, func(number uint64) bool {
			return number < g.Number || slices.ContainsFunc(records, func(rec *checkpoint.Record) bool { return rec.Number == number })
		}), nil
	}
	return checkpoint.Generation{}, nil, fmt.Errorf("%w: run %q has no whole generation", checkpoint.ErrDamaged, run.ID())
}
