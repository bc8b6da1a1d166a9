package recovery

import (
	"cmp"
	"time"
)

// Action is what follows a failure.
type Action string

// The actions.
const (
	Retry  Action = "retry"  // send the request that failed once more
	Resume Action = "resume" // ask for the rest of an answer that was partly delivered
	GiveUp Action = "none"
)

// Reason says why a request is given up.
type Reason string

// The reasons, in the order in which [Decide] checks them.
const (
	NotRecoverable   Reason = "not_recoverable"
	ResumeNotAllowed Reason = "resume_not_allowed"
	BudgetExhausted  Reason = "budget_exhausted"
	// RetryAfterTooLong means that the server asked for a longer wait than the timeout allows.
	RetryAfterTooLong Reason = "retry_after_too_long"
)

// Situation is what is known when an attempt has failed.
type Situation struct {
	Failure Failure
	// Delivered is whether this attempt passed content on. Earlier attempts do
	// not count, so a resume that fails early is retried as that same resume.
	Delivered bool
	// Offline is whether an upstream that has answered before cannot be dialled now.
	Offline bool
	Timeout time.Duration // the longest wait allowed before one recovery; 0 means DefaultTimeout
	Jitter  float64       // drawn once by the caller, from [0, 1]
}

// Decision is the outcome of [Decide].
type Decision struct {
	Action Action
	Reason Reason // set only for GiveUp
	// Attempt numbers the recovery that follows, from 1. For GiveUp it is how many were made.
	Attempt     int
	MaxAttempts int
	Wait        time.Duration // to be slept as it is
	// Parked means: in place of a timed wait, go as soon as a dial works.
	Parked bool
}

// Decide applies the policy. Unless it gives up, the caller must [Budget.Spend].
func Decide(b Budget, s Situation) Decision {
	s.Timeout = cmp.Or(s.Timeout, DefaultTimeout)
	d := Decision{Action: GiveUp, Attempt: b.Used, MaxAttempts: b.Max}
	switch {
	case !s.Failure.Recoverable:
		d.Reason = NotRecoverable
	case s.Delivered && !b.MayResume:
		d.Reason = ResumeNotAllowed
	case b.Used >= b.Max:
		d.Reason = BudgetExhausted
	case s.Failure.RetryAfter > s.Timeout:
		d.Reason = RetryAfterTooLong
	}
	if d.Reason != "" {
		return d
	}

	d.Attempt++
	d.Action = Retry
	if s.Delivered {
		d.Action = Resume
	} else if s.Offline {
		d.Parked = true
		return d
	}
	d.Wait = max(min(Backoff(d.Attempt, s.Jitter), s.Timeout), s.Failure.RetryAfter)
	return d
}

// WaitLabel renders the wait as logs show it: "512.4ms", "connectivity" or
// "after_stream_finished+1.02s". It is empty for GiveUp.
func (d Decision) WaitLabel() string {
	switch {
	case d.Action == GiveUp:
		return ""
	case d.Parked:
		return "connectivity"
	case d.Action == Resume:
		return "after_stream_finished+" + d.Wait.String()
	}
	return d.Wait.String()
}
