package issues

import (
	"sync"
	"time"
)

// Pace says how fast one kind of event may repeat: Burst at once, and then
// after gaps that grow fourfold from a minute up to MaxGap.
type Pace struct {
	Burst  int
	MaxGap time.Duration
}

// Trouble that stays away this long is news again.
const forgetAfter = 30 * time.Minute

// throttle needs no bound on its keys: they are made of causes and configured upstreams.
type throttle struct {
	mu      sync.Mutex
	streaks map[string]streak
}

type streak struct {
	sent, suppressed int
	gap              time.Duration
	lastSent, last   time.Time
}

// allow reports whether to send an event, and how many were held back since the last one.
func (t *throttle) allow(key string, pace Pace, now time.Time) (suppressed int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.streaks[key]
	if now.Sub(r.last) > forgetAfter {
		r = streak{suppressed: r.suppressed}
	}
	r.last = now
	if ok = now.Sub(r.lastSent) >= r.gap; ok {
		suppressed, r.suppressed = r.suppressed, 0
		r.lastSent = now
		if r.sent++; r.sent >= pace.Burst {
			r.gap = min(max(4*r.gap, time.Minute), pace.MaxGap)
		}
	} else {
		r.suppressed++
	}
	t.streaks[key] = r
	return suppressed, ok
}
