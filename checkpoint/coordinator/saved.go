package coordinator

import (
	"context"
	"errors"
	"syscall"
	"time"

	"agent-sidecar/checkpoint"
)

// A savedWork knows how much of the agent's work the store holds. It has no lock.
type savedWork struct {
	status  Status      // the fields that attempts and the start set
	steps   int         // this process's steps that the store holds
	unsaved []time.Time // when each later one began
	inTool  bool        // a tool was at work during the last read that was stored
	// attempts counts those begun, and lastFailed is the newest of them that failed.
	attempts, lastFailed uint64
}

func (w *savedWork) start(from Startup, now time.Time) {
	s := &w.status
	s.RestoredFrom, s.HandedOver, s.Lacks, s.Origin = from.Generation, from.HandedOver, from.Lacks, from.Origin
	switch from.Outcome {
	case StartRestored:
		s.Generation, s.Trigger, s.Clean, s.Partial, s.LastSuccess = from.Generation, from.Trigger, from.Clean, from.Partial, from.End
	case StartKept:
		w.beginStep(now) // nobody knows what the last process left unsaved
	}
}

func (w *savedWork) beginStep(now time.Time) { w.unsaved = append(w.unsaved, now) }

// beginAttempt returns the attempt's number, and how many steps have begun before it.
func (w *savedWork) beginAttempt() (number uint64, steps int) {
	w.attempts++
	return w.attempts, w.steps + len(w.unsaved)
}

func (w *savedWork) stored(q *queued, g checkpoint.Generation) {
	covered := max(q.saves-w.steps, 0)
	w.steps, w.unsaved, w.inTool = w.steps+covered, w.unsaved[covered:], q.inTool
	s := &w.status
	s.Generation, s.Trigger, s.Clean, s.Partial, s.LastSuccess = g.Number, g.Trigger, g.Clean && !g.Partial(), g.Partial(), q.ReadEnd
	// An older upload does not make up for a later attempt that failed.
	if q.number >= w.lastFailed {
		s.Failures, s.LastError = 0, ""
	}
}

// failed returns the attempt as one that failed.
func (w *savedWork) failed(a Attempt, number uint64, stage string, err error) Attempt {
	w.lastFailed = max(w.lastFailed, number)
	w.status.Failures++
	w.status.LastError = err.Error()
	a.Outcome, a.Stage, a.Cause, a.Err, a.Failures = OutcomeFailed, stage, failureCause(stage, err), err, w.status.Failures
	return a
}

func (w *savedWork) current() Status {
	s := w.status
	if s.UnsavedSteps = len(w.unsaved); s.UnsavedSteps > 0 {
		s.UnsavedSince = w.unsaved[0]
	}
	return s
}

func failureCause(stage string, err error) string {
	switch {
	case errors.Is(err, checkpoint.ErrFenced):
		return "fenced"
	case errors.Is(err, checkpoint.ErrTooLarge):
		return "too_large"
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return "disk_full"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case stage == "read":
		return "workspace"
	}
	return "store"
}
