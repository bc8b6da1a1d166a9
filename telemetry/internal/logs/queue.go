// Package logs holds the log handlers, and the queue that keeps a slow reader
// of the log from slowing whoever writes to it.
package logs

import (
	"bytes"
	"context"
	"io"
	"sync"
)

// A Queue holds this much while its destination is stuck, which is some
// thousands of lines.
const maxQueuedBytes = 1 << 20

// Queue is a writer that never blocks. Each Write must be whole lines: it is
// kept or dropped as one.
type Queue struct {
	out     io.Writer
	dropped func(lines int)
	resumed func(lines int)
	wake    chan struct{}
	done    chan struct{}

	mu      sync.Mutex
	pending []byte
	lost    int
	closed  bool
}

// NewQueue starts a queue that writes to out. It calls dropped as lines are
// lost, and resumed with their total once out takes lines again.
func NewQueue(out io.Writer, dropped, resumed func(lines int)) *Queue {
	q := &Queue{out: out, dropped: dropped, resumed: resumed, wake: make(chan struct{}, 1), done: make(chan struct{})}
	go q.drain()
	return q
}

func (q *Queue) Write(p []byte) (int, error) {
	q.mu.Lock()
	full := len(q.pending)+len(p) > maxQueuedBytes
	if full {
		q.lost++
	} else {
		q.pending = append(q.pending, p...)
	}
	q.mu.Unlock()

	if full {
		q.dropped(1)
	}
	q.signal()
	return len(p), nil
}

// Close waits until the queue is empty or ctx ends.
func (q *Queue) Close(ctx context.Context) error {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.signal()

	select {
	case <-q.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *Queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *Queue) drain() {
	defer close(q.done)
	var batch []byte
	for {
		q.mu.Lock()
		batch, q.pending = q.pending, batch[:0]
		lost, closed := q.lost, q.closed
		q.lost = 0
		q.mu.Unlock()

		if len(batch) == 0 && lost == 0 {
			if closed {
				return
			}
			<-q.wake
			continue
		}
		if n, err := q.out.Write(batch); err != nil {
			q.dropped(bytes.Count(batch[n:], []byte{'\n'}))
		} else if lost > 0 {
			q.resumed(lost)
		}
	}
}
