// Package run follows one run of an agent: its steps, its journal and its limits.
package run

import (
	"maps"
	"slices"
	"sync"
	"time"

	"agent-sidecar/checkpoint"
)

// A Ledger numbers a run's steps, across conversations and pods, and knows
// which have finished. The zero value is a new run. It is safe for concurrent use.
type Ledger struct {
	mu   sync.Mutex
	last int
	held checkpoint.StepSet
	// running maps each released step to the time from which it counts as finished, or to zero.
	running map[int]time.Time
}

// Resume carries on from a workspace that holds these steps.
func (l *Ledger) Resume(from checkpoint.Steps) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last, l.held = max(l.last, from.Last), from.Held
}

// Skip keeps the numbers up to last from being used again.
func (l *Ledger) Skip(last int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last = max(l.last, last)
}

// Last returns the highest number used so far.
func (l *Ledger) Last() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last
}

// Next returns the number of a step that is about to be released.
func (l *Ledger) Next() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last++
	return l.last
}

// Release notes that the agent has the step's calls.
func (l *Ledger) Release(step int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running == nil {
		l.running = map[int]time.Time{}
	}
	l.running[step] = time.Time{}
}

// Finish notes that a released step is over. It counts as running for the
// delay, in which the agent may still be writing the result to its transcript.
func (l *Ledger) Finish(step int, delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, released := l.running[step]; released {
		l.running[step] = time.Now().Add(delay)
	}
	l.settle()
}

// Steps returns what a read that begins now would hold.
func (l *Ledger) Steps() checkpoint.Steps {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settle()
	return checkpoint.Steps{Last: l.last, Held: l.held, Running: slices.Sorted(maps.Keys(l.running))}
}

func (l *Ledger) settle() {
	now := time.Now()
	for step, finished := range l.running {
		if !finished.IsZero() && !finished.After(now) {
			l.held = l.held.With(step)
			delete(l.running, step)
		}
	}
}
