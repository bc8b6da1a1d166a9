// Package parallel does work on the items of a list side by side.
package parallel

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Requests is how many small requests one operation has in flight.
const Requests = 8

// Each calls do for up to limit items at once, and stops at the first error.
func Each[T any](ctx context.Context, limit int, items []T, do func(context.Context, int, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, item := range items {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, i, item)
		})
	}
	return group.Wait()
}
