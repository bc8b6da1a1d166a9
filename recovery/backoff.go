package recovery

import (
	"fmt"
	"time"
)

// DefaultTimeout bounds the wait before any one recovery.
const DefaultTimeout = 120 * time.Second

const (
	firstBackoff = 500 * time.Millisecond
	maxDoublings = 6
	maxJitter    = 0.3
)

// Backoff returns the wait before the given recovery, counted from 1: 0.5 s,
// 1 s, 2 s and so on up to 32 s, plus up to 30 %. The caller draws jitter from
// [0, 1].
func Backoff(attempt int, jitter float64) time.Duration {
	base := firstBackoff << min(max(attempt-1, 0), maxDoublings)
	extra := time.Duration(float64(base) * maxJitter * min(max(jitter, 0), 1))
	return round(base + extra)
}

// round shortens a wait to about four digits, so that the logged figure is both short and exact.
func round(d time.Duration) time.Duration {
	if d < time.Second {
		return d.Round(100 * time.Microsecond)
	}
	return d.Round(time.Millisecond)
}

// CheckSchedule returns an error if some backoff of a budget of this many
// attempts could outlast the timeout.
func CheckSchedule(attempts int, timeout time.Duration) error {
	if longest := Backoff(attempts, 1); attempts > 0 && longest > timeout {
		return fmt.Errorf("the wait before recovery attempt %d can reach %v, which is over the recovery timeout of %v; raise the timeout or allow fewer attempts",
			attempts, longest, timeout)
	}
	return nil
}
