package proxy

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// plan is how an attempt is to be made.
type plan struct {
	dialect.Resumption
	target int // among the route's
	// callDue marks a continuation that must make the tool call which was discarded.
	callDue bool
}

// loop makes a request's attempts. It owns the budget, and plans each next one.
type loop struct {
	*scope
	delivery *delivery
	totals   *totals

	budget  budget
	targets rotation
	// cause is the failure to tell the agent of: the last that was not about the recovery itself.
	cause *failure
	// lost are the tool calls that the agent is still owed, and failed the methods not to try again.
	lost   []dialect.ToolCall
	failed []dialect.Method
}

// run sends, and after each failure decides, waits and sends again, until the
// request has its outcome or is cancelled.
func (l *loop) run() {
	for next := l.original(); next != nil; {
		a := l.attempt(next)
		if a.failure != nil {
			next = l.afterFailure(a)
			continue
		}
		if l.delivery.finish(a.progress.lacksTrailer()) == nil {
			l.totals.answered(a)
		}
		return
	}
}

// afterFailure decides and waits. It returns the next attempt's plan, or nil if there is to be none.
func (l *loop) afterFailure(a *attempt) *plan {
	l.delivery.discard()
	if l.memory.free(forReading); l.ctx.Err() != nil {
		return nil
	}
	d, next := l.decide(a)
	if l.ctx.Err() != nil {
		return nil
	}
	if l.recorder.Decided(*d); d.Action == recovery.GiveUp {
		l.giveUp(d, a)
		return nil
	}
	l.budget.used++
	if l.wait(d, next); l.ctx.Err() != nil {
		return nil
	}
	l.totals.recovery(d.Action)
	return next
}

func (l *loop) original() *plan {
	return &plan{Resumption: dialect.Resumption{Method: dialect.Original, Request: l.in.original}, target: l.targets.first()}
}

func (l *loop) attempt(p *plan) *attempt {
	d, t := l.delivery, l.totals
	t.start.Method, t.start.Spliced, t.start.Text = p.Method, d.seen.begun, d.seen.text.String()
	t.start.First, t.start.Added = t.first.Usage, p.Request.Body.Len()-l.in.request.Body.Len()
	l.call.Begin(t.start)
	d.begin(p)
	a := &attempt{scope: l.scope, delivery: d, plan: p}
	if a.Number = t.sends; a.Number == 0 && l.budget.left() && !l.in.passthrough() && rand.Float64() < l.opts.DrillShare {
		a.drill = newDrill(func(f *failure) bool {
			next, obstacle := l.nextPlan(&attempt{plan: p, failure: f})
			return obstacle == "" && next.Method != dialect.Replay // few models say the same twice
		})
	}
	a.run()
	t.attempted(a)
	l.budget.attempted(a)
	return a
}

// decide puts the facts of a failed attempt to the policy.
func (l *loop) decide(a *attempt) (*Decision, *plan) {
	f := a.failure
	d := &Decision{Failure: f.Failure, Failed: a.Attempt, Online: true}
	ruleOut := l.ruleOut(a, &d.Failure)
	if !ruleOut || l.cause == nil {
		l.cause = f
	}
	l.noteLost(a)

	var next *plan
	if d.Failure.Recoverable {
		next, d.Obstacle = l.nextPlan(a)
		if f.obstacle != "" && f.Recoverable && !ruleOut {
			d.Obstacle = f.obstacle
		}
	}
	wait := d.Failure.RetryAfter
	if d.Failure.Recoverable && d.Obstacle == "" {
		wait = l.targets.choose(a, next)
		if f.Cause == recovery.CauseDial && (l.in.route.hasAnswered() || l.in.request.Quirks.WaitsWhileOffline) {
			d.Online = l.targets.dialable(l.scope, next, a.plan.target)
		}
		d.Obstacle = l.lastObstacle(a, next, wait)
	}
	d.Failure.Recoverable = d.Failure.Recoverable && (d.Obstacle == "" || a.Delivered)

	situation := recovery.Situation{Failure: d.Failure, Delivered: a.Delivered, Offline: !d.Online, Timeout: l.opts.RecoveryTimeout, Jitter: rand.Float64()}
	situation.Failure.RetryAfter = wait
	d.Time, d.Decision = time.Now(), recovery.Decide(recovery.Budget{Max: l.budget.max, Used: l.budget.used, MayResume: d.Obstacle == ""}, situation)
	switch {
	case d.Action != recovery.GiveUp:
		d.Next = next.Method
	case l.cause != f:
		first := l.cause.Failure
		first.Recoverable, first.Message = d.Failure.Recoverable, first.Message+"; then "+d.Failure.Message
		d.Failure = first
	}
	return d, next
}

// ruleOut handles a failure that is about the way in which the sidecar tried to recover: a resume
// that was refused or did not fit, or an upstream that is of no use while another may be.
// That way is closed, another may be tried, and the agent is never blamed.
func (l *loop) ruleOut(a *attempt, verdict *recovery.Failure) bool {
	f, p := a.failure, a.plan
	switch {
	case f.Cause == recovery.CauseBadContinuation:
		if p.Method == dialect.Prefill {
			l.failed = append(l.failed, p.Method)
		}
	case f.Recoverable || f.Cause == recovery.CauseLimit:
		return false
	case p.Method != dialect.Original && f.Cause == recovery.CauseRejected && (p.target == 0 || p.SameUpstream || f.Status == http.StatusBadRequest):
		l.failed = append(l.failed, p.Method)
		verdict.Cause, verdict.Message = recovery.CauseBadContinuation, "the "+string(p.Method)+" request was refused: "+f.Message
	case p.SameUpstream:
		return false
	case p.target == 0:
		verdict.Recoverable = f.Cause == recovery.CauseQuota && l.targets.exclude(a)
		return false // if the fallbacks are of no use either, the quota is the news
	default:
		verdict.Recoverable, verdict.Message = l.targets.exclude(a), "the fallback "+a.Upstream+" cannot be used: "+f.Message
		return true
	}
	verdict.Recoverable = true
	return true
}

func (l *loop) noteLost(a *attempt) {
	switch {
	case !l.delivery.seen.begun:
		l.lost = nil
	case a.callFollows && len(a.summary.Calls) == 0:
		l.lost = []dialect.ToolCall{{}}
	case a.callFollows:
		l.lost = a.summary.Calls
	case a.Delivered:
		l.lost = nil
	}
}

// nextPlan returns the best way to go on after a failure, or names the obstacle. It changes nothing.
func (l *loop) nextPlan(a *attempt) (*plan, string) {
	seen, exposed := &l.delivery.seen, l.delivery.obstacle()
	passive := l.in.original.Header.Get("X-Sidecar-Resume") == "never"
	noCursor := slices.Contains(l.failed, dialect.Cursor) || passive && seen.begun || seen.opaque
	if cursor, ok := l.call.Reconnect(); ok && !noCursor {
		cursor.SameUpstream = true
		return &plan{Resumption: cursor}, ""
	}
	if obstacle := cmp.Or(exposed, l.repeatObstacle(a)); obstacle != "" {
		return nil, obstacle
	}
	if !seen.begun {
		return l.original(), ""
	}
	if passive {
		return nil, dialect.PassiveRequest
	}

	res, obstacle := l.call.Resume(dialect.Cut{Text: seen.text.String(), Discarded: l.lost, Refused: l.failed})
	switch {
	case obstacle != "":
		return nil, obstacle
	case slices.Contains(l.failed, res.Method):
		return nil, resumeRefused
	case res.Method.Regenerates() && res.Method != dialect.Replay && l.in.route.NoContinuation:
		return nil, continuationOff
	}
	// These speak of the original body, and a server that honoured them would replay or reject it.
	res.Request.Header = res.Request.Header.Clone()
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key", "Content-Md5", "Content-Digest"} {
		res.Request.Header.Del(name)
	}
	return &plan{Resumption: res, callDue: res.Method.Regenerates() && len(l.lost) > 0}, ""
}

// repeatObstacle names what forbids sending again, because the upstream may have acted on an earlier send.
func (l *loop) repeatObstacle(a *attempt) string {
	rule, obstacle := l.call.Repeat()
	// A reconnect that fails says nothing of the send that it follows.
	cursor := a.plan.Method == dialect.Cursor
	switch {
	case a.failure.unsent && !cursor:
		return ""
	case l.in.original.Upload != nil:
		return dialect.MayHaveArrived
	case rule == dialect.Always, obstacle == dialect.ServerTool && l.in.route.RepeatServerTools,
		rule == dialect.IfRefused && turnedAway(a.Status) && !cursor:
		return ""
	}
	return obstacle
}

// lastObstacle names what rules out a plan that is otherwise ready.
func (l *loop) lastObstacle(a *attempt, next *plan, wait time.Duration) string {
	// The agent is better served by the failure, on which it can act, than by its own time-out.
	stated := l.timeouts.stated
	if stated > 0 && !l.delivery.conn.committed() && wait <= l.opts.RecoveryTimeout && l.clock.now()+wait+a.End.Sub(a.Start) > stated/2 {
		return clientTimeout
	}
	added := max(next.Request.Body.Len()-l.in.request.Body.Len(), 0)
	if next.Method == dialect.Native {
		added = next.Request.Body.Len() // some are built anew
	}
	if l.memory.set(forPlan, int64(added+len(l.cause.body))) != nil {
		return noMemory
	}
	return ""
}

// wait pauses before a recovery, which it may send to another upstream.
func (l *loop) wait(d *Decision, next *plan) {
	start := time.Now()
	if d.Parked {
		l.activity.enter("parked")
		// When the time is up the attempt is made all the same, and fails with a fresh reason.
		for online := false; !online && l.ctx.Err() == nil; {
			left := l.opts.RecoveryTimeout - time.Since(start)
			if left <= 0 {
				break
			}
			l.clock.sleep(l.ctx, min(upstream.ProbeEvery, left))
			online = l.targets.dialable(l.scope, next, -1)
		}
	} else {
		l.activity.enter("waiting")
		l.clock.sleep(l.ctx, d.Wait)
	}
	l.totals.result.Recovering += time.Since(start)
	l.recorder.Waited(Wait{Decision: *d, Start: start, End: time.Now()})
}

func (l *loop) giveUp(d *Decision, last *attempt) {
	f := l.cause
	f.Reason, f.Obstacle = d.Reason, d.Obstacle
	if last.failure.Cause == recovery.CauseBadContinuation && d.Obstacle == "" {
		f.addRemedy(unjoined)
	} else {
		f.addRemedy(d.Obstacle)
	}
	// A token may expire during a recovery, and only the agent can renew it.
	spentOrExpired := last.Number > 0 && (d.Reason == recovery.BudgetExhausted || f.Status == http.StatusUnauthorized)
	opened := l.in.info.Stream && last.Status == http.StatusOK
	if l.in.info.FailInStream && spentOrExpired || l.in.request.Quirks.PrefersStreamError && opened {
		l.delivery.commit()
	}
	// Its own retry is left to end as it would directly, or there would be many more of them.
	cut := f.Cause == recovery.CauseReset || f.Cause == recovery.CauseTruncated || f.Cause == recovery.CauseGoAway
	if l.in.request.Quirks.RetriesErrorsLonger && l.in.record.Resend && l.delivery.seen.begun && cut {
		l.delivery.abort = true
	} else {
		l.delivery.fail(f)
	}
	l.totals.failed(OutcomeFailed, &d.Failure, "")
}
