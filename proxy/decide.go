package proxy

import (
	"math/rand/v2"
	"net/http"
	"time"

	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// decide puts the facts of a failed attempt to the policy.
func (r *relay) decide(f *failure) (Decision, plan) {
	a, h := r.try, &r.history
	d := Decision{Failure: f.Failure, Failed: a.Attempt, Online: true}
	detour := r.detour(f, &d.Failure)
	if !detour {
		h.cause = f
	}

	var next plan
	if d.Failure.Recoverable {
		next, d.Obstacle = r.nextPlan(f)
		if f.header.Get("X-Should-Retry") == "false" && !detour {
			d.Obstacle = "upstream_forbids_retry"
		}
	}
	h.discarded = r.discarded()
	h.budget.MayResume = d.Obstacle == ""
	d.Failure.Recoverable = d.Failure.Recoverable && (d.Obstacle == "" || a.Delivered)

	situation := recovery.Situation{Failure: d.Failure, Delivered: a.Delivered, Timeout: r.proxy.opts.RecoveryTimeout, Jitter: rand.Float64()}
	if d.Failure.Recoverable && d.Obstacle == "" {
		next.target, situation.Failure.RetryAfter = r.nextTarget(f, next.SameUpstream)
		if f.Cause == recovery.CauseDial && (r.route.hasAnswered() || r.info.Patient) {
			next.target, d.Online = r.otherDialable(next)
			situation.Offline = !d.Online
		}
	}
	d.Time, d.Decision = time.Now(), recovery.Decide(h.budget, situation)

	switch {
	case d.Action != recovery.GiveUp:
		d.Next = Method(next.Method)
	case detour:
		first := h.cause.Failure
		first.Recoverable, first.Message = d.Failure.Recoverable, first.Message+"; then "+d.Failure.Message
		d.Failure = first
	}
	return d, next
}

// detour handles a final error that is about the way in which the sidecar
// tried to recover: a refused resume, or a fallback that is set up wrongly.
// That way is closed, another may be tried, and the agent is never blamed.
func (r *relay) detour(f *failure, verdict *recovery.Failure) bool {
	a, h := r.try, &r.history
	resumed := a.Method != MethodOriginal
	switch {
	case f.Cause == recovery.CauseBadContinuation:
	case f.Recoverable || f.Cause == recovery.CauseLimit:
		return false
	case resumed && f.Cause == recovery.CauseRejected && (a.plan.target == 0 || a.plan.SameUpstream || f.Status == http.StatusBadRequest):
		h.refused = append(h.refused, a.plan.Method)
		verdict.Cause, verdict.Message = recovery.CauseBadContinuation, "the "+string(a.Method)+" request was refused: "+f.Message
	case a.plan.target != 0 && !a.plan.SameUpstream:
		h.targets[a.plan.target].barred = true
		verdict.Message = "the fallback " + a.Upstream + " cannot be used: " + f.Message
	default:
		return false
	}
	verdict.Recoverable = true
	return true
}

// nextTarget returns the upstream for the next attempt, and the wait that it
// has asked for. One upstream's Retry-After does not hold up another.
func (r *relay) nextTarget(f *failure, same bool) (int, time.Duration) {
	targets, last, now := r.history.targets, r.try.plan.target, time.Now()
	targets[last].notBefore = now.Add(f.RetryAfter)
	if same {
		return last, f.RetryAfter
	}
	best, least := 0, time.Duration(-1)
	for step := range targets {
		i := (last + 1 + step) % len(targets)
		wait := max(targets[i].notBefore.Sub(now), 0).Round(time.Millisecond)
		if !targets[i].barred && (least < 0 || wait < least) {
			best, least = i, wait
		}
	}
	return best, least
}

// otherDialable looks for an upstream that can be dialled, besides the one that just could not.
func (r *relay) otherDialable(next plan) (int, bool) {
	if next.SameUpstream || len(r.route.targets) == 1 {
		return next.target, false
	}
	return r.dialable(next, r.try.plan.target)
}

// dialable returns the first upstream, from the planned one on, that takes a connection.
func (r *relay) dialable(next plan, except int) (target int, ok bool) {
	targets := r.history.targets
	for step := range targets {
		i := (next.target + step) % len(targets)
		if i == except || targets[i].barred || next.SameUpstream && step > 0 {
			continue
		}
		if r.unlocked(func() { ok = r.route.targets[i].server.Dialable(r.ctx) }); ok {
			return i, true
		}
	}
	return next.target, false
}

// wait pauses before a recovery, and returns the upstream to send it to.
func (r *relay) wait(d Decision, next plan) int {
	start := time.Now()
	r.arm()
	_ = r.charge() // gives back what the attempt held; the next send checks for room
	if d.Parked {
		r.activity.enter("parked")
		// When the time is up the attempt is made all the same, and fails with a fresh reason.
		for online := false; !online && r.ctx.Err() == nil; {
			left := r.proxy.opts.RecoveryTimeout - time.Since(start)
			if left <= 0 {
				break
			}
			r.sleep(min(upstream.ProbeEvery, left))
			next.target, online = r.dialable(next, -1)
		}
	} else {
		r.activity.enter("waiting")
		r.sleep(d.Wait)
	}
	end := time.Now()
	r.result.Recovering += end.Sub(start)
	r.recorder.Waited(Wait{Decision: d, Start: start, End: end})
	return next.target
}

func (r *relay) sleep(d time.Duration) {
	r.unlocked(func() {
		select {
		case <-time.After(d):
		case <-r.ctx.Done():
		}
	})
}
