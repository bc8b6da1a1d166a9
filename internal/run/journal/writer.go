// Package journal stores a run's events beside its checkpoints, in order, with a
// summary of the state now and then. It knows them only as lines of JSON.
package journal

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint"
)

const (
	formatVersion = 1
	// Every rollUp-th object repeats the entries of those since the last such
	// one, so that a reader of a long run fetches few objects.
	rollUp = 64
	// Every summaryEvery-th object has a summary, so that a starting pod fetches no more than that.
	// A large one is written a quarter as often.
	summaryEvery    = 8
	largeSummary    = 32 << 10
	maxSummaryBytes = 768 << 10

	firstRetryWait = 200 * time.Millisecond
	minRetryWait   = 100 * time.Millisecond
	writeTimeout   = 15 * time.Second
	maxRetryWait   = 10 * time.Second

	maxBatchBytes   = 1 << 20
	maxRollUpBytes  = 2 << 20
	maxPendingBytes = 16 << 20
)

// header is the first line of an object. One entry follows on each line.
type header struct {
	Version int `json:"version"`
	// Writer names the process, and First numbers the first entry among all that it wrote, from 0.
	Writer string `json:"writer"`
	First  int    `json:"first"`
	// Since, in a roll-up, is the first of the objects that it repeats.
	Since uint64 `json:"since,omitempty"`
	// Summary, if set, is the writer's state after the object's last entry.
	Summary json.RawMessage `json:"summary,omitempty"`
}

// An Appender stores objects. A [*checkpoint.Run] is one.
type Appender interface {
	AppendJournal(ctx context.Context, data []byte) (checkpoint.JournalID, error)
}

// A Writer sends entries to the store in order, and keeps them while the store
// fails. It is safe for concurrent use.
type Writer struct {
	failed    func(error)
	summarize Summarizer
	// due is signalled when there is something to write, and urgent when someone waits for that.
	due, urgent chan struct{}
	cancel      context.CancelFunc
	done        chan struct{}
	// ending gives the last object a summary, so that a list of runs needs no other.
	ending atomic.Bool

	mu      sync.Mutex
	pending [][]byte
	size    int
	// written counts the entries before the first pending one.
	// Those up to taken are being written.
	written, taken int
	// alarm signals due at deadline, which is zero while it is not set.
	alarm    *time.Timer
	deadline time.Time
	// err is why the store is taken to be failing.
	err error
	// progress is closed and replaced after each write.
	progress chan struct{}
}

// A Summarizer returns the JSON of the state that the entries have led to, and how many of them had been added by then.
type Summarizer func() (summary []byte, entries int)

// NewWriter starts a writer, which must be closed. summarize may be nil. failed is
// called when a write fails after one that did not.
func NewWriter(store Appender, summarize Summarizer, failed func(error)) *Writer {
	ctx, cancel := context.WithCancel(context.Background())
	w := &Writer{
		failed: failed, summarize: summarize, cancel: cancel, done: make(chan struct{}), progress: make(chan struct{}),
		due: make(chan struct{}, 1), urgent: make(chan struct{}, 1),
	}
	w.alarm = time.AfterFunc(NoHurry, func() { signal(w.due) })
	go w.run(ctx, &objects{store: store, writer: rand.Text()})
	return w
}

// NoHurry is for an entry that goes with whichever comes next.
const NoHurry = 1000 * time.Hour

// Add queues an entry, and never blocks. Its write begins within the given time, and takes all that are queued by then.
// A nil entry keeps its number, and shows a reader that it is lost. None may have over 2 MiB, or no object could hold it.
func (w *Writer) Add(entry []byte, within time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.size > maxPendingBytes {
		entry = nil
	}
	w.pending, w.size = append(w.pending, append(entry, '\n')), w.size+len(entry)+1
	if w.size > maxBatchBytes {
		signal(w.due)
	} else if deadline := time.Now().Add(within); w.deadline.IsZero() || deadline.Before(w.deadline) {
		w.deadline = deadline
		w.alarm.Reset(within)
	}
}

// Pending returns the size of the entries that are not stored yet.
func (w *Writer) Pending() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.size
}

// Added counts the entries so far.
func (w *Writer) Added() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.written + len(w.pending)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func drain(c chan struct{}) {
	select {
	case <-c:
	default:
	}
}

var errSlow = errors.New("the store is slow")

// Sync waits until all that was added is in the store, but not for a store that
// is failing. One that outlasts ctx counts as failing until it has caught up.
func (w *Writer) Sync(ctx context.Context) error { return w.wait(ctx, false) }

// Close makes a last try at what is pending, for as long as ctx allows.
func (w *Writer) Close(ctx context.Context) error {
	defer w.cancel()
	w.ending.Store(true)
	return w.wait(ctx, true)
}

func (w *Writer) wait(ctx context.Context, retry bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for target := w.written + len(w.pending); w.written < target; {
		if w.err != nil && !retry {
			return w.err
		}
		if target > w.taken || w.err != nil {
			signal(w.due)
			signal(w.urgent)
		}
		progress := w.progress
		w.mu.Unlock()
		var err error
		select {
		case <-progress:
		case <-w.done:
			err = context.Canceled
		case <-ctx.Done():
			err = ctx.Err()
		}
		w.mu.Lock()
		if err != nil && w.written < target {
			if w.err == nil && errors.Is(err, context.DeadlineExceeded) {
				w.err = errSlow
			}
			return errors.Join(err, w.err)
		}
	}
	return nil
}

func (w *Writer) run(ctx context.Context, to *objects) {
	defer close(w.done)
	defer w.alarm.Stop()
	for failures := 0; ; {
		select {
		case <-w.due:
		case <-ctx.Done():
			return
		}
		if failures > 0 {
			// Not even Close may turn the retries into a busy loop.
			time.Sleep(minRetryWait)
			select {
			case <-time.After(min(firstRetryWait<<min(3*(failures-1), 9), maxRetryWait)):
			case <-w.urgent:
			case <-ctx.Done():
				return
			}
		}
		var summary []byte
		covered := -1
		if w.summarize != nil && (to.wantsSummary() || w.ending.Load()) {
			summary, covered = w.summarize()
		}
		first, lines := w.batch(covered)
		if len(lines) == 0 {
			continue
		}
		if first+len(lines) != covered || len(summary) > maxSummaryBytes {
			summary = nil
		}
		err := to.write(ctx, first, lines, summary)
		w.settle(lines, err)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			failures = 0
		default:
			if failures++; failures == 1 {
				w.failed(err)
			}
		}
	}
}

// batch ends with the entry that a summary ends with, if it can.
func (w *Writer) batch(covered int) (first int, lines [][]byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := 0
	for size := 0; n < len(w.pending) && size < maxBatchBytes && w.written+n != covered; n++ {
		size += len(w.pending[n])
	}
	if w.taken = w.written + n; n < len(w.pending) {
		signal(w.due)
	} else {
		// What asked for this write must not cause another.
		w.alarm.Stop()
		w.deadline = time.Time{}
		drain(w.due)
		drain(w.urgent)
	}
	return w.written, w.pending[:n:n]
}

func (w *Writer) settle(lines [][]byte, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err = err; err == nil {
		for _, line := range lines {
			w.size -= len(line)
		}
		w.pending, w.written = slices.Clone(w.pending[len(lines):]), w.written+len(lines)
	} else {
		signal(w.due)
	}
	close(w.progress)
	w.progress = make(chan struct{})
}

// objects turns batches into objects, and every so often into a roll-up.
type objects struct {
	store  Appender
	writer string
	// next is the number that the store will give the next object, as far as is known.
	next uint64
	// recent holds the entries since the last roll-up, and opening the header that they would get.
	recent  []byte
	opening header
	// lastSummary is the size of the last that was stored, or 0.
	lastSummary int
}

func (o *objects) wantsSummary() bool {
	return o.lastSummary == 0 || o.next%(4*summaryEvery) == 0 || o.next%summaryEvery == 0 && o.lastSummary < largeSummary
}

func (o *objects) write(ctx context.Context, first int, lines [][]byte, summary []byte) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	h, body := header{Version: formatVersion, Writer: o.writer, First: first}, bytes.Join(lines, nil)
	rolls := o.next%rollUp == 0 && len(o.recent) > 0 && len(o.recent)+len(body) <= maxRollUpBytes+maxBatchBytes
	if rolls {
		h, body = o.opening, slices.Concat(o.recent, body)
	}
	h.Summary = summary
	line, _ := json.Marshal(h) // the summary is JSON
	id, err := o.store.AppendJournal(ctx, slices.Concat(line, []byte("\n"), body))
	if err != nil {
		o.next++
		return fmt.Errorf("write the journal: %w", err)
	}
	o.next, o.lastSummary = id.Seq+1, cmp.Or(len(summary), o.lastSummary)
	switch {
	case rolls || id.Seq%rollUp == 0 || len(o.recent) > maxRollUpBytes-len(body):
		o.recent = nil
	case len(o.recent) == 0:
		h.Since = id.Seq
		o.recent, o.opening = body, h
	default:
		o.recent = append(o.recent, body...)
	}
	return nil
}
