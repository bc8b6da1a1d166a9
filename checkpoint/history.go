package checkpoint

import (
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

// relisting calls use with the generations' numbers, and again if one of them is
// pruned before use has read it.
func relisting[T any](ctx context.Context, r *Run, use func(numbers []uint64) (T, error)) (result T, err error) {
	var before []uint64
	for {
		numbers, listErr := r.repo.Numbers(ctx, repo.Generations)
		if listErr != nil {
			return result, listErr
		}
		if err != nil && slices.Equal(numbers, before) {
			return result, pack.Damaged("a generation is listed but cannot be read: %w", err)
		}
		if result, err = use(numbers); !errors.Is(err, store.ErrMissing) {
			return result, err
		}
		before = numbers
	}
}

// Record returns the record with this number, or the newest for 0.
func (r *Run) Record(ctx context.Context, number uint64) (*Record, error) {
	return relisting(ctx, r, func(numbers []uint64) (*Record, error) {
		switch {
		case len(numbers) == 0:
			return nil, r.notFound()
		case number == 0:
			return r.readRecord(ctx, lastOf(numbers))
		case !slices.Contains(numbers, number):
			return nil, errorOf(ErrNotFound, "run %q has no generation %d; its oldest is %d, and its newest %d", r.id, number, numbers[0], lastOf(numbers))
		}
		return r.readRecord(ctx, number)
	})
}

// readHead returns the newest record, or nil. A damaged one gives only its number.
func (r *Run) readHead(ctx context.Context) (*Record, error) {
	return relisting(ctx, r, func(numbers []uint64) (*Record, error) {
		if len(numbers) == 0 {
			return nil, nil
		}
		rec, err := r.readRecord(ctx, lastOf(numbers))
		if errors.Is(err, ErrDamaged) {
			return &Record{Generation: Generation{Number: lastOf(numbers)}}, nil
		}
		return rec, err
	})
}

// Records returns the records, oldest first, or ErrNotFound if there are none. If
// some are damaged it returns the others, with ErrDamaged.
func (r *Run) Records(ctx context.Context) ([]*Record, error) {
	return relisting(ctx, r, func(numbers []uint64) ([]*Record, error) {
		if len(numbers) == 0 {
			return nil, r.notFound()
		}
		records, damage := make([]*Record, len(numbers)), make([]error, len(numbers))
		err := parallel.Each(ctx, parallel.Requests, numbers, func(ctx context.Context, i int, number uint64) (err error) {
			if records[i], err = r.readRecord(ctx, number); errors.Is(err, ErrDamaged) {
				damage[i], err = err, nil
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		return slices.DeleteFunc(records, func(rec *Record) bool { return rec == nil }), errors.Join(damage...)
	})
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
	return relisting(ctx, r, func(numbers []uint64) (g Generation, err error) {
		if len(numbers) == 0 {
			return g, r.notFound()
		}
		g = startingGeneration(func(yield func(Generation) bool) {
			for _, number := range slices.Backward(numbers) {
				var rec *Record
				if rec, err = r.readRecord(ctx, number); err != nil || !yield(rec.Generation) {
					return
				}
			}
		})
		return g, err
	})
}
