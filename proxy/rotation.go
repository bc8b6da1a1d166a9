package proxy

import (
	"slices"
	"time"

	"agent-sidecar/recovery"
)

const (
	// longWait is the shortest Retry-After for which later requests go straight to a fallback.
	longWait    = 10 * time.Second
	maxCoolDown = time.Hour
	// quotaCoolDown is how long an upstream whose quota is spent is left alone, if it does not say.
	quotaCoolDown = time.Minute
)

// rotation chooses among a route's upstreams for one request.
type rotation struct {
	targets []*target
	states  []upstreamState
	model   string
}

// upstreamState is what one upstream has said to this request.
type upstreamState struct {
	notBefore time.Time
	excluded  bool // its answer was final
}

func newRotation(r *route, model string) rotation {
	return rotation{targets: r.targets, states: make([]upstreamState, len(r.targets)), model: model}
}

// first passes over an upstream that has asked for a long wait, as long as a fallback works.
func (r *rotation) first() int {
	if len(r.targets) == 1 || !r.targets[0].coolingDown(r.model) {
		return 0
	}
	return max(slices.IndexFunc(r.targets, func(t *target) bool { return !t.coolingDown(r.model) && !t.failing() }), 0)
}

// exclude rules out the upstream of a failed attempt, and reports whether another is left.
func (r *rotation) exclude(a *attempt) bool {
	if a.failure.Cause == recovery.CauseQuota {
		r.coolDown(a.plan.target, max(a.failure.RetryAfter, quotaCoolDown))
	}
	r.states[a.plan.target].excluded = true
	return slices.ContainsFunc(r.states, func(s upstreamState) bool { return !s.excluded })
}

func (r *rotation) coolDown(target int, d time.Duration) {
	if len(r.targets) > 1 && d >= longWait {
		r.targets[target].coolDown(r.model, min(d, maxCoolDown))
	}
}

// choose gives the plan after a failed attempt its upstream, and returns the wait that this
// has asked for. One upstream's Retry-After does not hold up another.
func (r *rotation) choose(a *attempt, next *plan) time.Duration {
	last, asked, now := a.plan.target, a.failure.RetryAfter, time.Now()
	r.states[last].notBefore = now.Add(asked)
	r.coolDown(last, asked)
	if next.target = last; next.SameUpstream {
		return max(asked, next.Wait)
	}
	least := time.Duration(-1)
	for step := range r.states {
		i := (last + 1 + step) % len(r.states)
		wait := max(r.states[i].notBefore.Sub(now), 0).Round(time.Millisecond)
		if !r.states[i].excluded && (least < 0 || wait < least) {
			next.target, least = i, wait
		}
	}
	return least
}

// dialable moves a plan on to the first upstream that takes a connection, and reports whether one does.
func (r *rotation) dialable(s *scope, next *plan, except int) (ok bool) {
	for step := range r.states {
		i := (next.target + step) % len(r.states)
		if i == except || r.states[i].excluded || next.SameUpstream && step > 0 {
			continue
		}
		if s.clock.idle(func() { ok = r.targets[i].server.Dialable(s.ctx) }); ok {
			next.target = i
			return true
		}
	}
	return false
}
