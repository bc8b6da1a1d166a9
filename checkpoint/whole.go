package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"agent-sidecar/checkpoint/internal/repo"
)

// WholeStartingGeneration is StartingGeneration among the generations that are
// not damaged. It fetches all the data of the one that it returns. It also returns
// the newer ones that it found damaged, in ascending order. If none is whole, that is ErrDamaged.
func (r *Run) WholeStartingGeneration(ctx context.Context) (g Generation, damaged []uint64, err error) {
	numbers, err := r.repo.Numbers(ctx, repo.Generations)
	if err != nil {
		return g, nil, err
	}
	records, err := r.allRecords(ctx)
	if err != nil && !errors.Is(err, ErrDamaged) {
		return g, nil, err
	} else if err == nil && len(records) == 0 {
		return g, nil, r.notFound()
	}
	v := newVerifier(r)
	for len(records) > 0 {
		g = startingAmong(records)
		i := slices.IndexFunc(records, func(rec *record) bool { return rec.Number == g.Number })
		if err := v.check(ctx, records[i:i+1], nil); err != nil {
			return Generation{}, nil, err
		}
		if !slices.Contains(v.Whole, g.Number) {
			records = slices.Delete(records, i, i+1)
			continue
		}
		// The next Saver must not take a file for stored because a rotten pack lists it.
		r.rotten.Store(new(slices.Collect(maps.Keys(v.rotten))))
		return g, slices.DeleteFunc(numbers, func(number uint64) bool {
			return number < g.Number || slices.ContainsFunc(records, func(rec *record) bool { return rec.Number == number })
		}), nil
	}
	return Generation{}, nil, fmt.Errorf("%w: run %q has no whole generation", ErrDamaged, r.id)
}

// startingAmong applies startingGeneration to records, which come oldest first.
func startingAmong(records []*record) Generation {
	return startingGeneration(func(yield func(Generation) bool) {
		for _, rec := range slices.Backward(records) {
			if !yield(rec.Generation) {
				return
			}
		}
	})
}
