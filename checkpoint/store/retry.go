package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"agent-sidecar/recovery"
)

const (
	maxTries = 4

	// A try has minTimeout, and a second more for each slowRate bytes, up to
	// maxTimeout. That lets four packs at once through a link of about 1 Mbit/s.
	minTimeout = 30 * time.Second
	maxTimeout = 5 * time.Minute
	slowRate   = 32 << 10
	// A try that takes over minStall, and a second more for each usualRate bytes,
	// may never end. Another is sent beside it, in case it is only slow.
	minStall  = 2 * time.Second
	usualRate = 4 << 20
	// listSize stands for the size of a listing, which may have many pages.
	listSize = 2 << 20

	// maxInFlight bounds the threads that a file system which hangs can tie up.
	maxInFlight = 256
)

type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// Transient marks err as a failure that another try may not meet.
func Transient(err error) error { return transient{err} }

// Retrying returns a Backend that gives each request a deadline, and tries again
// after a transient failure, on the one backoff schedule, or when a try stalls.
// So Create can return ErrExists for an object that its own earlier try stored.
func Retrying(b Backend) Backend {
	return &retrying{Backend: b, slots: make(chan struct{}, maxInFlight)}
}

type retrying struct {
	Backend
	slots chan struct{}
	slow  slowness
}

// slowness remembers a request that seemed to stall and then succeeded, so that
// a slow link is not loaded with second tries.
type slowness struct {
	mu   sync.Mutex
	took time.Duration
	at   time.Time
}

func (s *slowness) note(took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.took, s.at = took, time.Now()
}

// stallAfter returns how long a request of this size may take before it counts as stalled.
func (s *slowness) stallAfter(size int64) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	usual := minStall + time.Duration(size)*time.Second/usualRate
	if time.Since(s.at) > max(time.Minute, 2*s.took) {
		return usual
	}
	return max(usual, 2*s.took)
}

type outcome[T any] struct {
	result T
	err    error
	took   time.Duration
}

func retry[T any](ctx context.Context, r *retrying, size int64, try func(context.Context) (T, error)) (none T, err error) {
	if err := ctx.Err(); err != nil {
		return none, err
	}
	timeout, stall := min(minTimeout+time.Duration(size/slowRate)*time.Second, maxTimeout), r.slow.stallAfter(size)
	if deadline, ok := ctx.Deadline(); ok {
		// A pod that is stopping cannot wait long to find out.
		stall = min(stall, max(time.Until(deadline)/3, minStall/4))
	}
	ctx, cancel := context.WithCancel(ctx)
	outcomes, started, running := make(chan outcome[T], maxTries), 0, 0
	defer func() {
		cancel()
		drain(outcomes, running)
	}()

	for {
		started, running = started+1, running+1
		go func() { outcomes <- tryOnce(ctx, r, timeout, try) }()
		// The next try comes after a stall or a failure. After the last, it is the end that comes.
		wait := stall << (started - 1)
		if started == maxTries {
			wait = timeout
		}
		for next := time.After(wait); next != nil; {
			select {
			case <-next:
				next, err = nil, fmt.Errorf("the store did not answer in time: %w", context.DeadlineExceeded)
			case o := <-outcomes:
				if running--; !errors.As(o.err, new(transient)) {
					if o.err == nil && o.took > minStall {
						r.slow.note(o.took)
					}
					return o.result, o.err
				}
				if err = o.err; started < maxTries {
					next = backoff(started)
				} else if running == 0 {
					next = nil
				}
			case <-ctx.Done():
				if err == nil || errors.Is(err, ctx.Err()) {
					return none, fmt.Errorf("the store did not answer: %w", ctx.Err())
				}
				return none, fmt.Errorf("%w, after: %w", ctx.Err(), err)
			}
		}
		if started == maxTries {
			return none, fmt.Errorf("%w (tried %d times)", err, started)
		}
	}
}

func backoff(failures int) <-chan time.Time {
	return time.After(recovery.Backoff(failures, rand.Float64()))
}

func tryOnce[T any](ctx context.Context, r *retrying, timeout time.Duration, try func(context.Context) (T, error)) (o outcome[T]) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return outcome[T]{err: Transient(ctx.Err())}
	}
	began := time.Now()
	o.result, o.err = try(ctx)
	o.took = time.Since(began)
	return o
}

// drain gives cancelled tries a moment to end. One that hangs in a system call never may.
func drain[T any](outcomes <-chan outcome[T], running int) {
	if running == 0 {
		return
	}
	for limit := time.After(time.Second); running > 0; running-- {
		select {
		case <-outcomes:
		case <-limit:
			return
		}
	}
}

func (r *retrying) do(ctx context.Context, size int64, try func(context.Context) error) error {
	_, err := retry(ctx, r, size, func(ctx context.Context) (struct{}, error) { return struct{}{}, try(ctx) })
	return err
}

func (r *retrying) Create(ctx context.Context, key string, body Body) (string, error) {
	return retry(ctx, r, body.Size(), func(ctx context.Context) (string, error) { return r.Backend.Create(ctx, key, body) })
}

func (r *retrying) Read(ctx context.Context, key string, offset, n int64) ([]byte, error) {
	// For a whole object n is only a limit, and nearly all are small.
	return retry(ctx, r, min(n, listSize), func(ctx context.Context) ([]byte, error) { return r.Backend.Read(ctx, key, offset, n) })
}

func (r *retrying) List(ctx context.Context, folder, after string) ([]Object, error) {
	return retry(ctx, r, listSize, func(ctx context.Context) ([]Object, error) { return r.Backend.List(ctx, folder, after) })
}

func (r *retrying) Link(ctx context.Context, from, to string) error {
	return r.do(ctx, 0, func(ctx context.Context) error { return r.Backend.Link(ctx, from, to) })
}

func (r *retrying) Delete(ctx context.Context, key string) error {
	return r.do(ctx, 0, func(ctx context.Context) error { return r.Backend.Delete(ctx, key) })
}

func (r *retrying) Tidy(ctx context.Context, folder string, andFolder bool) error {
	return r.do(ctx, 0, func(ctx context.Context) error { return r.Backend.Tidy(ctx, folder, andFolder) })
}
