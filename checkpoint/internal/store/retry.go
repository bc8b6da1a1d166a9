package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"agent-sidecar/recovery"
)

const (
	retries = 3
	// tryTimeout ends a request on a connection that has silently died. It lets
	// three packs at once through a link of about 1 Mbit/s.
	tryTimeout = 4 * time.Minute
)

type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// Transient marks err as a failure that another try may not meet.
func Transient(err error) error { return transient{err} }

// Retrying returns a Backend that tries again after each transient failure, on
// the one backoff schedule. If a try at Create lands but its reply is lost, the
// next returns ErrExists.
func Retrying(b Backend) Backend { return retrying{b} }

type retrying struct{ Backend }

func retry[T any](ctx context.Context, try func(context.Context) (T, error)) (T, error) {
	for attempt := 1; ; attempt++ {
		tryCtx, cancel := context.WithTimeout(ctx, tryTimeout)
		result, err := try(tryCtx)
		cancel()
		if !errors.As(err, new(transient)) {
			return result, err
		}
		if attempt > retries {
			return result, fmt.Errorf("%w (tried %d times)", err, attempt)
		}
		select {
		case <-time.After(recovery.Backoff(attempt, rand.Float64())):
		case <-ctx.Done():
			if !errors.Is(err, ctx.Err()) {
				err = fmt.Errorf("%w, after: %w", ctx.Err(), err)
			}
			return result, err
		}
	}
}

func (r retrying) Create(ctx context.Context, key string, body Body) error {
	_, err := retry(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, r.Backend.Create(ctx, key, body) })
	return err
}

func (r retrying) Read(ctx context.Context, key string, offset, n int64) ([]byte, error) {
	return retry(ctx, func(ctx context.Context) ([]byte, error) { return r.Backend.Read(ctx, key, offset, n) })
}

func (r retrying) Names(ctx context.Context, folder string) ([]string, error) {
	return retry(ctx, func(ctx context.Context) ([]string, error) { return r.Backend.Names(ctx, folder) })
}

func (r retrying) List(ctx context.Context, folder string) ([]Object, error) {
	return retry(ctx, func(ctx context.Context) ([]Object, error) { return r.Backend.List(ctx, folder) })
}

func (r retrying) Delete(ctx context.Context, key string) error {
	_, err := retry(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, r.Backend.Delete(ctx, key) })
	return err
}
