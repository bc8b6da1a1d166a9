package issues

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/getsentry/sentry-go"
)

const queueSize = 100

// queue sends events one at a time, and so knows the fate of each. The SDK's own
// queue does not say what it drops when it is full, or while Sentry asks for a pause.
type queue struct {
	client   *sentry.Client // it must use the queue as its transport, and wait for it
	events   chan *queued   // nil asks the sender to stop
	stopped  chan struct{}
	next     http.RoundTripper
	accepted atomic.Bool
	dropped  func()
}

type queued struct {
	event *sentry.Event
	done  chan struct{}
}

func newQueue(next http.RoundTripper, dropped func()) *queue {
	return &queue{events: make(chan *queued, queueSize), stopped: make(chan struct{}), next: next, dropped: dropped}
}

// RoundTrip notes whether Sentry took the event that is being sent.
func (q *queue) RoundTrip(req *http.Request) (*http.Response, error) {
	res, err := q.next.RoundTrip(req)
	q.accepted.Store(err == nil && res.StatusCode < http.StatusMultipleChoices)
	return res, err
}

// add returns a channel that is closed once the event is sent or lost.
func (q *queue) add(event *sentry.Event) <-chan struct{} {
	done := make(chan struct{})
	select {
	case q.events <- &queued{event, done}:
	default:
		q.dropped()
		close(done)
	}
	return done
}

// send runs until close.
func (q *queue) send() {
	defer close(q.stopped)
	defer q.client.Close()
	for next := <-q.events; next != nil; next = <-q.events {
		if q.client.CaptureEvent(next.event, nil, nil); !q.accepted.Swap(false) {
			q.dropped()
		}
		close(next.done)
	}
}

func (q *queue) close(ctx context.Context) error {
	select {
	case q.events <- nil:
	case <-ctx.Done():
	}
	select {
	case <-q.stopped:
		return nil
	case <-ctx.Done():
		return errors.New("events for Sentry were still queued")
	}
}
