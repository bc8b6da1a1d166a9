package proxy

import (
	"maps"
	"sync"
	"time"

	"agent-sidecar/recovery"
)

// reach is how far a request has got.
type reach uint8

const (
	reachedNothing reach = iota
	reachedContent
	reachedAgent
)

// budget is a request's recoveries. The agent's own re-send of a request that failed goes on
// with what was left, so that its retries add to the sidecar's instead of multiplying them.
type budget struct {
	max int
	spent
	// inherited means that used counts an earlier request's recoveries.
	inherited bool
	// retryAfter is the wait that the last failure asked for.
	retryAfter time.Duration
}

// spent is what a request has used, and what it got for it.
type spent struct {
	used    int
	reached reach
}

func (b *budget) left() bool { return b.used < b.max }

func (b *budget) spend() { b.used++ }

func (b *budget) policy(mayResume bool) recovery.Budget {
	return recovery.Budget{Max: b.max, Used: b.used, MayResume: mayResume}
}

// attempted gives a re-send a budget of its own once it gets further than the request that it repeats.
func (b *budget) attempted(o outcome) {
	reached := reachedNothing
	if o.Delivered {
		reached = reachedAgent
	} else if o.FirstChunk > 0 {
		reached = reachedContent
	}
	if b.inherited && reached > b.reached {
		b.used, b.inherited = 0, false
	}
	if b.reached = max(b.reached, reached); o.failure != nil {
		b.retryAfter = o.failure.RetryAfter
	}
}

const (
	// failureMemory is how long a failed request is remembered, beyond the wait that its upstream asked for.
	failureMemory = time.Minute
	maxRemembered = 16 << 10
)

// failedRequests remembers what requests that failed had spent, by their identity.
type failedRequests struct {
	mu    sync.Mutex
	known map[uint64]remembered
	until time.Time // when the last is forgotten
}

type remembered struct {
	spent
	until time.Time
}

// recall returns what an earlier copy of a request spent. It asks for the identity, a hash of the body, only if any has failed lately.
func (f *failedRequests) recall(identity func() uint64) (spent, bool) {
	now := time.Now()
	f.mu.Lock()
	if now.After(f.until) {
		f.known = nil
	}
	none := len(f.known) == 0
	f.mu.Unlock()
	if none {
		return spent{}, false
	}

	key := identity()
	f.mu.Lock()
	defer f.mu.Unlock()
	if r, ok := f.known[key]; ok && !now.After(r.until) {
		return r.spent, true
	}
	return spent{}, false
}

func (f *failedRequests) remember(key uint64, b budget) {
	now := time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.known) >= maxRemembered {
		maps.DeleteFunc(f.known, func(_ uint64, r remembered) bool { return now.After(r.until) })
		if len(f.known) >= maxRemembered/2 {
			f.known = nil // forgetting costs each request one more budget, no more
		}
	}
	if f.known == nil {
		f.known = map[uint64]remembered{}
	}
	until := now.Add(failureMemory + min(b.retryAfter, maxRest))
	if f.known[key] = (remembered{b.spent, until}); until.After(f.until) {
		f.until = until
	}
}

func (f *failedRequests) forget(key uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.known, key)
}
