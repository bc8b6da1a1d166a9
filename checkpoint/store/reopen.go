package store

import (
	"context"
	"errors"
	"sync/atomic"
)

// refused marks a failure that other credentials might not meet.
type refused struct{ error }

func (r refused) Unwrap() error { return r.error }

// reopening is a bucket that looks for its credentials again when they are
// refused. The SDKs read a credentials file only once.
type reopening struct {
	open    func() (*bucket, error)
	current atomic.Pointer[bucket]
}

func withCredentials[T any](r *reopening, do func(*bucket) (T, error)) (T, error) {
	used := r.current.Load()
	result, err := do(used)
	if !errors.As(err, new(refused)) {
		return result, err
	}
	if r.current.Load() == used {
		fresh, openErr := r.open()
		if openErr != nil {
			return result, errors.Join(err, openErr)
		}
		// The old one is not closed: requests may be using it, and its idle connections time out.
		r.current.CompareAndSwap(used, fresh)
	}
	return do(r.current.Load())
}

func (r *reopening) Create(ctx context.Context, key string, body Body) (string, error) {
	return withCredentials(r, func(b *bucket) (string, error) { return b.Create(ctx, key, body) })
}

func (r *reopening) Read(ctx context.Context, key string, offset, n int64) ([]byte, error) {
	return withCredentials(r, func(b *bucket) ([]byte, error) { return b.Read(ctx, key, offset, n) })
}

func (r *reopening) List(ctx context.Context, folder, after string) ([]Object, error) {
	return withCredentials(r, func(b *bucket) ([]Object, error) { return b.List(ctx, folder, after) })
}

func (r *reopening) Delete(ctx context.Context, key string) error {
	_, err := withCredentials(r, func(b *bucket) (struct{}, error) { return struct{}{}, b.Delete(ctx, key) })
	return err
}

func (*reopening) Link(context.Context, string, string) error { return nil }

func (*reopening) Tidy(context.Context, string, bool) error { return nil }

func (r *reopening) Close() error { return r.current.Load().Close() }
