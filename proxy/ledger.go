package proxy

import "sync/atomic"

// ledger counts the bytes that all requests keep in memory together.
type ledger struct {
	limit int64
	used  atomic.Int64
}

// share is one request's part of a ledger.
type share struct {
	ledger *ledger
	bytes  int64
}

// set makes the share about n bytes, unless that would pass the limit.
func (s *share) set(n int64) bool {
	// Rounding up keeps a stream from touching the common counter at every event.
	const grain = 4 << 10
	n = (n + grain - 1) / grain * grain
	more := n - s.bytes
	if more == 0 {
		return true
	}
	if s.ledger.used.Add(more) > s.ledger.limit && more > 0 {
		s.ledger.used.Add(-more)
		return false
	}
	s.bytes = n
	return true
}
