package checkpoint

import (
	"context"
	"errors"
	"syscall"
	"time"
)

// A tally knows how much of the agent's work the store holds. It has no lock.
type tally struct {
	status  Status      // the fields that attempts and the start set
	saved   int         // this process's steps that the store holds
	unsaved []time.Time // when each later one began
	inTool  bool        // a tool was at work during the last read that was stored
	// attempts counts those begun, and lastFailed is the newest of them that failed.
	attempts, lastFailed uint64
}

func (t *tally) start(from Startup, now time.Time) {
	s := &t.status
	s.RestoredFrom, s.HandedOver, s.Lacks, s.Origin = from.Generation, from.HandedOver, from.Lacks, from.Origin
	switch from.Outcome {
	case StartRestored:
		s.Generation, s.Trigger, s.Clean, s.Partial, s.LastSuccess = from.Generation, from.Trigger, from.Clean, from.Partial, from.End
	case StartKept:
		t.beginStep(now) // nobody knows what the last process left unsaved
	}
}

func (t *tally) beginStep(now time.Time) { t.unsaved = append(t.unsaved, now) }

// beginAttempt returns the attempt's number, and how many steps have begun before it.
func (t *tally) beginAttempt() (number uint64, steps int) {
	t.attempts++
	return t.attempts, t.saved + len(t.unsaved)
}

func (t *tally) stored(q *queued, g Generation) {
	covered := max(q.saves-t.saved, 0)
	t.saved, t.unsaved, t.inTool = t.saved+covered, t.unsaved[covered:], q.inTool
	s := &t.status
	s.Generation, s.Trigger, s.Clean, s.Partial, s.LastSuccess = g.Number, g.Trigger, g.Clean && !g.Partial(), g.Partial(), q.ReadEnd
	// An older upload does not make up for a later attempt that failed.
	if q.number >= t.lastFailed {
		s.Failures, s.LastError = 0, ""
	}
}

// failed returns the attempt as one that failed.
func (t *tally) failed(a Attempt, number uint64, stage string, err error) Attempt {
	t.lastFailed = max(t.lastFailed, number)
	t.status.Failures++
	t.status.LastError = err.Error()
	a.Outcome, a.Stage, a.Cause, a.Err, a.Failures = OutcomeFailed, stage, failureCause(stage, err), err, t.status.Failures
	return a
}

func (t *tally) current() Status {
	s := t.status
	if s.UnsavedSteps = len(t.unsaved); s.UnsavedSteps > 0 {
		s.UnsavedSince = t.unsaved[0]
	}
	return s
}

func failureCause(stage string, err error) string {
	switch {
	case errors.Is(err, ErrFenced):
		return "fenced"
	case errors.Is(err, ErrTooLarge):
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
