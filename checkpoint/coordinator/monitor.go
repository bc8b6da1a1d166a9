package coordinator

import (
	"context"
	"sync"
	"time"
)

// A monitor is a lock, and a way to wait for what it guards that a context can end.
type monitor struct {
	mu      sync.Mutex
	changed chan struct{} // closed at the next update; nil while nobody waits
}

// update calls change under the lock, and wakes whoever waits.
func (m *monitor) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// await releases the lock until ready holds or ctx ends, and reports whether it holds.
func (m *monitor) await(ctx context.Context, ready func() bool) bool {
	for !ready() {
		if ctx.Err() != nil {
			return false
		}
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		m.mu.Lock()
	}
	return true
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
