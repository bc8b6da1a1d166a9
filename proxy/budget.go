package proxy

import (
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
	// lent counts the recoveries given to retries with a longer history.
	lent int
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
