package proxy

import (
	"time"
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

// attempted gives a re-send a budget of its own once it gets further than the request that it repeats.
func (b *budget) attempted(a *attempt) {
	reached := reachedNothing
	if a.Delivered {
		reached = reachedAgent
	} else if a.FirstChunk > 0 {
		reached = reachedContent
	}
	if b.inherited && reached > b.reached {
		b.used, b.inherited = 0, false
	}
	if b.reached = max(b.reached, reached); a.failure != nil {
		b.retryAfter = a.failure.RetryAfter
	}
}
