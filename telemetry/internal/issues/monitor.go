package issues

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/getsentry/sentry-go"
)

// Each repeat of in_progress starts the monitor's maximum runtime again, which is 30 minutes by
// default. They are rare, since Sentry takes only a few check-ins a minute for one monitor.
const heartbeat = 10 * time.Minute

// A CheckIn is how one try at a run stands. Without a Status it is not sent.
type CheckIn struct {
	// These are the same in each of the run's pods, and make up the check-in's id.
	Run   string
	Began int64
	Try   int

	Status string
}

// A Monitor keeps a cron monitor in Sentry told of a run.
type Monitor struct {
	slug  string
	queue *queue

	mu     sync.Mutex
	last   CheckIn
	repeat *time.Timer
}

// Monitor returns the one with this slug, which must exist in Sentry.
func (r *Reporter) Monitor(slug string) *Monitor { return &Monitor{slug: slug, queue: r.queue} }

// Set sends c if it is news.
func (m *Monitor) Set(c CheckIn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c != m.last {
		m.last = c
		m.send()
	}
}

func (m *Monitor) send() {
	if m.repeat != nil {
		m.repeat.Stop()
	}
	c, status := m.last, sentry.CheckInStatus(m.last.Status)
	if status == "" {
		return
	}
	id := sha256.Sum256(fmt.Appendln(nil, m.slug, c.Run, c.Began, c.Try))
	m.queue.add(m.queue.client.EventFromCheckIn(&sentry.CheckIn{ID: sentry.EventID(fmt.Sprintf("%x", id[:16])), MonitorSlug: m.slug, Status: status}, nil))
	if status == sentry.CheckInStatusInProgress {
		m.repeat = time.AfterFunc(heartbeat, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			if m.last == c {
				m.send()
			}
		})
	}
}
