package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/store"
)

func lastOf(numbers []uint64) uint64 {
	if len(numbers) == 0 {
		return 0
	}
	return numbers[len(numbers)-1]
}

// readRecord returns store.ErrMissing for a generation that has just been pruned.
func (r *Run) readRecord(ctx context.Context, number uint64) (*Record, error) {
	data, err := r.repo.Get(ctx, repo.Generations, repo.NumberName(number))
	if err != nil {
		return nil, err
	}
	return decodeRecord(data, number)
}

// Record returns the record with this number, or the newest for 0.
func (r *Run) Record(ctx context.Context, number uint64) (*Record, error) {
	if number == 0 {
		_, rec, err := r.newestRecord(ctx)
		return rec, err
	}
	rec, err := r.readRecord(ctx, number)
	if !errors.Is(err, store.ErrMissing) {
		return rec, err
	}
	numbers, err := r.repo.Numbers(ctx, repo.Generations)
	if err != nil || len(numbers) == 0 {
		return nil, cmp.Or(err, r.notFound())
	}
	return nil, errorOf(ErrNotFound, "run %q has no generation %d; its oldest is %d, and its newest %d", r.id, number, numbers[0], lastOf(numbers))
}

// newestRecord gives the number even with ErrDamaged. It lists again if the record is pruned before it is read.
func (r *Run) newestRecord(ctx context.Context) (number uint64, rec *Record, err error) {
	for {
		numbers, listErr := r.repo.NewestGenerations(ctx)
		switch {
		case listErr != nil || len(numbers) == 0:
			return 0, nil, cmp.Or(listErr, r.notFound())
		case lastOf(numbers) == number:
			return number, nil, pack.Damaged("a generation is listed but cannot be read: %w", err)
		}
		number = lastOf(numbers)
		if rec, err = r.readRecord(ctx, number); !errors.Is(err, store.ErrMissing) {
			return number, rec, err
		}
	}
}

// readHead returns the newest record, or nil. A damaged one gives only its number.
func (r *Run) readHead(ctx context.Context) (*Record, error) {
	number, rec, err := r.newestRecord(ctx)
	switch {
	case errors.Is(err, ErrNotFound):
		return nil, nil
	case errors.Is(err, ErrDamaged):
		return &Record{Generation: Generation{Number: number}}, nil
	}
	return rec, err
}

// Records returns the records, oldest first, or ErrNotFound if there are none. If
// some are damaged it returns the others, with ErrDamaged.
func (r *Run) Records(ctx context.Context) ([]*Record, error) {
	var before []uint64
	for {
		numbers, err := r.repo.Numbers(ctx, repo.Generations)
		if err != nil || len(numbers) == 0 {
			return nil, cmp.Or(err, r.notFound())
		}
		records, damage := make([]*Record, len(numbers)), make([]error, len(numbers))
		err = parallel.Each(ctx, parallel.Requests, numbers, func(ctx context.Context, i int, number uint64) (err error) {
			if records[i], err = r.readRecord(ctx, number); errors.Is(err, ErrDamaged) {
				damage[i], err = err, nil
			}
			return err
		})
		switch {
		case err == nil:
			return slices.DeleteFunc(records, func(rec *Record) bool { return rec == nil }), errors.Join(damage...)
		case !errors.Is(err, store.ErrMissing):
			return nil, err
		case slices.Equal(numbers, before):
			return nil, pack.Damaged("a generation is listed but cannot be read: %w", err)
		}
		before = numbers // One was pruned meanwhile.
	}
}

// Generation returns the generation with this number, or the newest for 0.
func (r *Run) Generation(ctx context.Context, number uint64) (Generation, error) {
	rec, err := r.Record(ctx, number)
	if err != nil {
		return Generation{}, err
	}
	return rec.Generation, nil
}

// Generations returns the run's generations, oldest first, or ErrNotFound if it
// has none. If some records are damaged it returns the others, with ErrDamaged.
func (r *Run) Generations(ctx context.Context) ([]Generation, error) {
	records, err := r.Records(ctx)
	generations := make([]Generation, len(records))
	for i, rec := range records {
		generations[i] = rec.Generation
	}
	return generations, err
}

// StartingGeneration returns the generation that a starting pod should restore.
// Of those that hold every finished step, it is the newest that was read while
// no tool was at work. It is the newest of all if there is none, or if a tool
// had run for over 10 minutes. Among generations that name no steps, it is the
// newest clean one, unless that is over 10 minutes older than the newest.
//
// It returns ErrNotFound only if the store was read and the run has no history.
func (r *Run) StartingGeneration(ctx context.Context) (Generation, error) {
	rec, err := r.Record(ctx, 0)
	if err == nil {
		rec, err = r.startingFrom(ctx, rec)
	}
	if err != nil {
		return Generation{}, err
	}
	return rec.Generation, nil
}

// startingFrom returns the record that a starting pod takes if this one is the newest.
func (r *Run) startingFrom(ctx context.Context, newest *Record) (_ *Record, err error) {
	rec := newest
	starting := startingGeneration(func(yield func(Generation) bool) {
		for rec != nil && yield(rec.Generation) {
			rec, err = r.recordBefore(ctx, rec.Number)
		}
	})
	if starting.Number == newest.Number {
		return newest, err
	}
	return rec, err
}

// recordBefore returns nil if there is none. It lists only to cross a gap that retention has left.
func (r *Run) recordBefore(ctx context.Context, number uint64) (*Record, error) {
	for number--; number > 0; {
		rec, err := r.readRecord(ctx, number)
		if !errors.Is(err, store.ErrMissing) {
			return rec, err
		}
		numbers, err := r.repo.Numbers(ctx, repo.Generations)
		if err != nil {
			return nil, err
		}
		below, _ := slices.BinarySearch(numbers, number)
		number = lastOf(numbers[:below])
	}
	return nil, nil
}
