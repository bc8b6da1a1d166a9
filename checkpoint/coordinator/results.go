package coordinator

import (
	"context"
	"errors"
	"syscall"

	"agent-sidecar/checkpoint"
)

// results keeps how the attempts have gone. It has no lock.
type results struct {
	status Status // the fields that attempts and the start set
	inTool bool   // a tool was at work during the last read that was stored
	// attempts counts those begun, and lastFailed is the newest of them that failed.
	attempts, lastFailed uint64
}

func (r *results) start(from Startup) {
	s := &r.status
	s.RestoredFrom, s.HandedOver, s.Lacks, s.Origin = from.Generation, from.HandedOver, from.Lacks, from.Origin
	if from.Outcome == StartRestored {
		s.Generation, s.Trigger, s.Clean, s.Partial, s.LastSuccess = from.Generation, from.Trigger, from.Clean, from.Partial, from.End
	}
}

// beginAttempt returns the attempt's number.
func (r *results) beginAttempt() uint64 {
	r.attempts++
	return r.attempts
}

func (r *results) stored(q *queued, g checkpoint.Generation) {
	r.inTool = q.Steps.Busy()
	s := &r.status
	s.Generation, s.Trigger, s.Clean, s.Partial, s.LastSuccess = g.Number, g.Trigger, g.Clean && !g.Partial(), g.Partial(), q.ReadEnd
	// An older upload does not make up for a later attempt that failed.
	if q.number >= r.lastFailed {
		s.Failures, s.LastError = 0, ""
	}
}

// failed returns the attempt as one that failed.
func (r *results) failed(a Attempt, number uint64, stage string, err error) Attempt {
	r.lastFailed = max(r.lastFailed, number)
	r.status.Failures++
	r.status.LastError = err.Error()
	a.Outcome, a.Stage, a.Cause, a.Err, a.Failures = OutcomeFailed, stage, failureCause(stage, err), err, r.status.Failures
	return a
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
