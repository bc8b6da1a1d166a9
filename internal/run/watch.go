package run

import (
	"net/http"
	"sync"
	"time"

	"agent-sidecar/internal/run/journal"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry"
)

// A watch takes a run's entries in one order, to the journal and to all that
// judges them, and knows when the run must halt. It is safe for concurrent use.
type watch struct {
	stopsLoops bool
	// raise must not block.
	raise func(telemetry.Alarm)

	mu sync.Mutex
	// writer is nil without a store, and until the run is this pod's.
	writer  *journal.Writer
	budget  budget
	loops   *loopDetector
	repeats repeatWatch
	// halt is the error that every model call gets from now on, or nil.
	halt error
}

// carryOn continues a history, whose entries loops has seen, and writes from now on.
func (w *watch) carryOn(history *journal.History, loops *loopDetector, writer *journal.Writer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.budget.totals, w.loops, w.repeats, w.writer = history.Totals, loops, watchRepeats(history), writer
}

func (w *watch) record(e journal.Entry) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.add(e)
}

// release records a step, unless the run may have no more.
func (w *watch) release(r *journal.Release) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.haltFor(w.budget.outOfSteps()); w.halt != nil {
		return w.halt
	}
	w.add(journal.Entry{Release: r})
	return nil
}

// admit returns why a model call must be refused, or nil. objection, if not nil, is a reason of the call's own.
func (w *watch) admit(objection *telemetry.Alarm) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.haltFor(w.budget.spent())
	w.haltFor(objection)
	return w.halt
}

func (w *watch) add(e journal.Entry) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	if e.Time = e.Time.UTC(); w.writer != nil {
		w.writer.Add(e)
	}
	for _, alarm := range append(w.budget.apply(e), w.repeats.apply(e)...) {
		w.sound(alarm)
	}
	for _, l := range w.loops.apply(e) {
		if w.stopsLoops && l.goesOn && w.halt == nil {
			l.Detail += "; --on-loop stop has ended the run"
			w.haltFor(l.Alarm)
		} else {
			w.sound(l.Alarm)
		}
	}
}

// haltFor ends the run for the first reason that is not nil.
func (w *watch) haltFor(reason *telemetry.Alarm) {
	if reason == nil || w.halt != nil {
		return
	}
	code := reason.Limit
	if code == "" {
		code = string(reason.Kind)
	}
	// No SDK retries a 402.
	w.halt = recovery.Failure{Status: http.StatusPaymentRequired, Cause: recovery.CauseQuota, Code: code, Message: reason.Detail}
	reason.Halts = true
	w.sound(reason)
}

func (w *watch) sound(a *telemetry.Alarm) {
	if w.writer != nil {
		w.writer.Add(journal.Entry{Time: time.Now().UTC(), Alarm: &journal.Alarm{Kind: string(a.Kind), Message: a.Detail, Step: a.Step, Halts: a.Halts}})
	}
	w.raise(*a)
}

// state returns the totals, the halt and the writer; the last two may be nil.
func (w *watch) state() (journal.Totals, *journal.Writer, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.budget.totals, w.writer, w.halt
}
