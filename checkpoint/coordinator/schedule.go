package coordinator

import (
	"slices"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/recovery"
)

const (
	timerJitter = 30 * time.Second
	// agentPoll is how often a read that waits for a quiet agent looks again.
	agentPoll   = 2 * time.Second
	maxDeferral = 10 * time.Minute
	// The store's own retries have used the start of the backoff schedule.
	backoffsUsed = 3
)

// An event is something that a schedule is told.
type event interface{ apply(*schedule, time.Time) }

type (
	evStart struct{}
	// evTick only lets time pass.
	evTick struct{}
	// evStep wants a read after the lag, whatever else is busy.
	evStep struct {
		trigger checkpoint.Trigger
		traceID string
		lag     time.Duration
	}
	// evIdle wants one after the delay, unless a step's comes first.
	evIdle struct{ delay time.Duration }
	// evWork says that the agent may be writing: it was given tool calls, which may have stopped waiting for a read.
	evWork    struct{ late bool }
	evRequest struct{ force bool }
	// evHurry ends the lag of the step with this ticket, or for 0 of all that are due.
	evHurry struct{ ticket uint64 }
	// evPrepared answers actPrepare.
	evPrepared struct{}
	// evScanned says that the read has seen its last file, and evStalled that it waits for the store.
	evScanned struct{}
	evStalled struct{}
	// evRead ends actRead. complete is whether it was clean, and lacks nothing.
	evRead struct{ complete bool }
	// evFailed says that the workspace must be read again, after this many failures in a row.
	evFailed struct{ failures int }
	// evSeal ends all routine work, and evFinal begins the last read.
	evSeal  struct{}
	evFinal struct{}
)

type actionKind int

const (
	actNone    actionKind = iota
	actPrepare            // run the prepare command
	actRead
)

// An action is what a schedule wants done.
type action struct {
	kind    actionKind
	trigger checkpoint.Trigger
	traceID string
	since   time.Time // when it came due
	forced  bool
}

// dueStep is a read that does not wait for the agent to be quiet.
type dueStep struct {
	ticket    uint64
	trigger   checkpoint.Trigger
	traceID   string
	since, at time.Time
}

// dueFull is the timer's read or a requested one. It waits for the agent to be quiet.
type dueFull struct {
	trigger         checkpoint.Trigger // empty if none is due
	since           time.Time
	prepared, force bool
}

// A schedule decides when a workspace is read. It has no clock, lock or I/O.
type schedule struct {
	interval time.Duration
	prepares bool
	jitter   func() float64 // from 0 to 1
	agent    func() AgentState

	started, sealed bool
	doing           actionKind // actNone, actPrepare or actRead
	steps           []dueStep  // oldest first
	full            dueFull
	// These are zero when not armed.
	timerAt, retryAt, idleAt time.Time

	// tickets numbers the wishes for a read. held is the oldest that the read
	// under way serves, for as long as tool calls wait for it, and else 0.
	tickets, held uint64
	stalled       bool
	// disturbed is whether the agent went to work since the last read began, and
	// overran whether it had to give up waiting for that read.
	disturbed, overran bool
	// settled is whether a finished agent asked for the last read, and has done nothing since.
	settled bool
}

// on takes an event, and returns what to do now and when to send evTick, if ever.
func (s *schedule) on(e event, now time.Time) (do []action, wake time.Time) {
	e.apply(s, now)
	if _, final := e.(evFinal); final {
		return []action{s.beginRead(action{trigger: checkpoint.TriggerFinal, since: now}, now)}, wake
	}
	if !s.started || s.sealed {
		return nil, wake
	}
	s.fireTimers(now)
	if s.doing == actNone {
		if next := s.choose(now); next.kind != actNone {
			do = append(do, next)
		}
	}
	wakes := []time.Time{s.timerAt, s.retryAt, s.idleAt}
	if len(s.steps) > 0 {
		wakes = append(wakes, s.firstReady())
	}
	if s.full.trigger != "" {
		wakes = append(wakes, now.Add(agentPoll))
	}
	return do, earliest(slices.DeleteFunc(wakes, func(t time.Time) bool { return !t.After(now) })...)
}

func (evTick) apply(*schedule, time.Time)        {}
func (evScanned) apply(s *schedule, _ time.Time) { s.held = 0 }
func (evStalled) apply(s *schedule, _ time.Time) { s.held, s.stalled = 0, true }
func (evSeal) apply(s *schedule, _ time.Time)    { s.sealed = true }
func (evFinal) apply(s *schedule, _ time.Time)   { s.full = dueFull{} }

func (e evIdle) apply(s *schedule, now time.Time) {
	s.idleAt, s.settled = now.Add(e.delay), false
}

func (evStart) apply(s *schedule, now time.Time) {
	s.started = !s.sealed
	s.armTimer(now)
}

func (e evStep) apply(s *schedule, now time.Time) {
	s.want(dueStep{trigger: e.trigger, traceID: e.traceID, since: now, at: now.Add(e.lag)})
	s.idleAt, s.settled = time.Time{}, false
}

func (s *schedule) want(due dueStep) {
	s.tickets++
	due.ticket = s.tickets
	s.steps = append(s.steps, due)
}

func (e evWork) apply(s *schedule, _ time.Time) {
	s.disturbed, s.settled, s.overran = true, false, s.overran || e.late
}

func (e evRequest) apply(s *schedule, now time.Time) {
	s.full = dueFull{trigger: checkpoint.TriggerRequest, since: earliest(s.full.since, now), force: s.full.force || e.force}
}

func (e evHurry) apply(s *schedule, now time.Time) {
	for i, due := range s.steps {
		if e.ticket == 0 || e.ticket == due.ticket {
			s.steps[i].at = earliest(due.at, now)
		}
	}
}

func (evPrepared) apply(s *schedule, _ time.Time) { s.doing = actNone }

func (e evRead) apply(s *schedule, now time.Time) {
	s.doing, s.held, s.stalled, s.settled = actNone, 0, false, s.settled && e.complete
	// Steps do not put the timer off: only its reads prepare, and look into mapped files.
	if s.timerAt.IsZero() && s.full.trigger == "" {
		s.armTimer(now)
	}
}

func (e evFailed) apply(s *schedule, now time.Time) {
	s.retryAt, s.settled = now.Add(retryDelay(e.failures, s.jitter())), false
}

func retryDelay(failures int, jitter float64) time.Duration {
	if failures == 0 {
		return 0
	}
	return recovery.Backoff(backoffsUsed+failures, jitter)
}

func (s *schedule) armTimer(now time.Time) {
	if s.interval > 0 {
		// A short interval gets a tenth of itself, as the default does.
		s.timerAt = now.Add(s.interval + time.Duration(s.jitter()*float64(min(timerJitter, s.interval/10))))
	}
}

func (s *schedule) fireTimers(now time.Time) {
	passed := func(at *time.Time) bool {
		if at.IsZero() || at.After(now) {
			return false
		}
		*at = time.Time{}
		return true
	}
	if passed(&s.idleAt) {
		s.want(dueStep{trigger: checkpoint.TriggerIdle, since: now, at: now})
	}
	if passed(&s.retryAt) && len(s.steps) == 0 {
		s.want(dueStep{trigger: checkpoint.TriggerTimer, since: now, at: now})
	}
	if passed(&s.timerAt) && s.full.trigger == "" {
		s.full = dueFull{trigger: checkpoint.TriggerTimer, since: now}
	}
}

func (s *schedule) choose(now time.Time) action {
	var step action
	for _, due := range s.steps {
		if !due.at.After(now) {
			step = action{kind: actRead, trigger: due.trigger, traceID: due.traceID, since: earliest(step.since, due.since)}
		}
	}
	switch {
	case s.full.trigger == "":
	case s.agent() == AgentGone && s.full.trigger == checkpoint.TriggerTimer:
		// The timer stops here. The next read starts it again, should the agent come back.
		s.full = dueFull{}
	case step.kind == actRead || len(s.steps) == 0: // else a transcript may lag
		if do := s.chooseFull(step, now); do.kind != actNone {
			return do
		}
	}
	if step.kind == actRead {
		return s.beginRead(step, now)
	}
	return action{}
}

// chooseFull begins the timer's read or the requested one, if it can. It takes in a step's, if one is ready.
func (s *schedule) chooseFull(step action, now time.Time) action {
	full, agent := s.full, s.agent()
	quiet := agent != AgentBusy
	late := now.Sub(full.since) >= maxDeferral
	overdue := !quiet && (full.force || late)
	if s.prepares && !full.prepared {
		if step.kind == actRead && !late || !quiet && !overdue {
			return action{}
		}
		s.doing, s.full.prepared = actPrepare, true
		return action{kind: actPrepare, trigger: full.trigger}
	}
	// Parallel conversations may never all be quiet, so the timer makes do with a step's moment.
	withStep := step.kind == actRead && full.trigger == checkpoint.TriggerTimer
	if !quiet && !overdue && !withStep {
		return action{}
	}
	s.settled = agent == AgentGone
	s.full, s.timerAt = dueFull{}, time.Time{}
	return s.beginRead(action{trigger: full.trigger, traceID: step.traceID, since: earliest(full.since, step.since), forced: overdue && !withStep}, now)
}

func (s *schedule) beginRead(do action, now time.Time) action {
	s.tickets++
	s.held = s.tickets
	s.steps = slices.DeleteFunc(s.steps, func(due dueStep) bool {
		if due.at.After(now) {
			return false
		}
		s.held = min(s.held, due.ticket)
		return true
	})
	s.doing, s.disturbed, s.overran, s.retryAt = actRead, false, false, time.Time{}
	do.kind = actRead
	return do
}

// holds reports whether tool calls that came when tickets stood at ticket should
// wait on. They wait for the reads that were wanted by then, unless work of
// unknown length is in the way.
func (s *schedule) holds(ticket uint64) bool {
	if s.held != 0 && s.held <= ticket {
		return true
	}
	return s.started && s.doing != actPrepare && !s.stalled && len(s.steps) > 0 && s.steps[0].ticket <= ticket
}

// firstReady returns when the first step may be read, or zero without one.
func (s *schedule) firstReady() (first time.Time) {
	for _, due := range s.steps {
		first = earliest(first, due.at)
	}
	return first
}

// due reports whether a read is wanted, and has not begun.
func (s *schedule) due() bool { return len(s.steps) > 0 || s.full.trigger != "" }

// earliest ignores zero times.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
