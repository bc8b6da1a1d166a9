package recovery_test

import (
	"net/http"
	"testing"
	"time"

	"agent-sidecar/recovery"
)

func TestDecide(t *testing.T) {
	reset := recovery.Failure{Cause: recovery.CauseReset, Recoverable: true}
	asking := func(d time.Duration) recovery.Failure {
		return recovery.Failure{Cause: recovery.CauseRateLimited, Recoverable: true, RetryAfter: d}
	}
	for _, c := range []struct {
		name      string
		used      int
		passive   bool
		situation recovery.Situation
		action    recovery.Action
		reason    recovery.Reason
		attempt   int
		wait      string
	}{
		{"a final failure outranks all else", 3, true, recovery.Situation{Delivered: true}, recovery.GiveUp, recovery.NotRecoverable, 3, ""},
		{"a first final failure is attempt 0", 0, false, recovery.Situation{}, recovery.GiveUp, recovery.NotRecoverable, 0, ""},
		{"eligibility outranks the budget", 3, true, recovery.Situation{Failure: reset, Delivered: true}, recovery.GiveUp, recovery.ResumeNotAllowed, 3, ""},
		{"the budget outranks Retry-After", 3, false, recovery.Situation{Failure: asking(time.Hour)}, recovery.GiveUp, recovery.BudgetExhausted, 3, ""},
		{"a passive request is still retried", 0, true, recovery.Situation{Failure: reset}, recovery.Retry, "", 1, "500ms"},
		{"offline parks a retry", 1, false, recovery.Situation{Failure: reset, Offline: true}, recovery.Retry, "", 2, "connectivity"},
		{"delivered content resumes", 1, false, recovery.Situation{Failure: reset, Delivered: true, Jitter: 0.5}, recovery.Resume, "", 2, "after_stream_finished+1.15s"},
		{"Retry-After lengthens the wait", 0, false, recovery.Situation{Failure: asking(7 * time.Second)}, recovery.Retry, "", 1, "7s"},
		{"Retry-After never shortens it", 2, false, recovery.Situation{Failure: asking(time.Millisecond)}, recovery.Retry, "", 3, "2s"},
		{"a Retry-After past the timeout is relayed", 0, false, recovery.Situation{Failure: asking(121 * time.Second)}, recovery.GiveUp, recovery.RetryAfterTooLong, 0, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.situation.Timeout = recovery.DefaultTimeout
			d := recovery.Decide(recovery.Budget{Max: 3, Used: c.used, MayResume: !c.passive}, c.situation)
			if d.Action != c.action || d.Reason != c.reason || d.Attempt != c.attempt || d.WaitLabel() != c.wait || d.MaxAttempts != 3 {
				t.Errorf("got %+v, wait %q", d, d.WaitLabel())
			}
		})
	}
}

func TestSpendingKeepsEligibility(t *testing.T) {
	for _, may := range []bool{true, false} {
		got := recovery.Budget{Max: 3, MayResume: may}.Spend().Spend()
		if want := (recovery.Budget{Max: 3, Used: 2, MayResume: may}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestBackoff(t *testing.T) {
	for attempt, base := range map[int]time.Duration{1: 500 * time.Millisecond, 2: time.Second, 3: 2 * time.Second, 7: 32 * time.Second, 1000: 32 * time.Second} {
		if least, most := recovery.Backoff(attempt, 0), recovery.Backoff(attempt, 1); least != base || most != base*13/10 {
			t.Errorf("attempt %d waits from %v to %v, want %v plus up to 30 %%", attempt, least, most, base)
		}
	}
}

func TestDefaultScheduleStaysFarFromTheTimeout(t *testing.T) {
	var all time.Duration
	for attempt := 1; attempt <= recovery.DefaultAttempts; attempt++ {
		all += recovery.Backoff(attempt, 1)
	}
	if all > recovery.DefaultTimeout/10 {
		t.Errorf("the default waits add up to %v, which is near the timeout of %v", all, recovery.DefaultTimeout)
	}
}

func TestCheckSchedule(t *testing.T) {
	if recovery.CheckSchedule(3, 2600*time.Millisecond) != nil || recovery.CheckSchedule(0, time.Millisecond) != nil {
		t.Error("a schedule that fits was refused")
	}
	if recovery.CheckSchedule(3, 2500*time.Millisecond) == nil {
		t.Error("a third wait of up to 2.6 s was let into a timeout of 2.5 s")
	}
}

func TestFromStatus(t *testing.T) {
	for status, want := range map[int]bool{307: false, 400: false, 401: false, 402: false, 408: true, 409: false, 429: true, 500: true, 504: true, 529: true} {
		if got := recovery.FromStatus(status).Recoverable; got != want {
			t.Errorf("%d: recoverable = %v", status, got)
		}
	}
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	for _, c := range []struct {
		seconds, ms string
		want        time.Duration
	}{
		{"7", "", 7 * time.Second},
		{"1.5", "", 1500 * time.Millisecond},
		{"7", "250", 250 * time.Millisecond},
		{"7", "soon", 7 * time.Second},
		{"Fri, 02 Jan 2026 03:04:35 GMT", "", 30 * time.Second},
		{"Fri, 02 Jan 2026 03:00:00 GMT", "", 0},
		{"-3", "", 0},
		{"NaN", "", 0},
		{"1e300", "", 365 * 24 * time.Hour},
	} {
		if got := recovery.RetryAfter(http.Header{"Retry-After": {c.seconds}, "Retry-After-Ms": {c.ms}}, now); got != c.want {
			t.Errorf("%q, %q ms: got %v, want %v", c.seconds, c.ms, got, c.want)
		}
	}
}
