package proxy

import (
	"slices"
	"time"

	"agent-sidecar/recovery"
)

const (
	// longWait is the shortest Retry-After for which later requests go straight to a fallback.
	longWait = 10 * time.Second
	maxRest  = time.Hour
	// quotaRest is how long an upstream whose quota is spent is left alone, if it does not say.
	quotaRest = time.Minute
)

// rotation chooses among a route's upstreams for one request.
type rotation struct {
	targets  []*target
	standing []standing
	model    string
}

// standing is what one upstream has said to this request.
type standing struct {
	notBefore time.Time
	barred    bool // its answer was final
}

func newRotation(r *route, model string) rotation {
	return rotation{targets: r.targets, standing: make([]standing, len(r.targets)), model: model}
}

// first passes over an upstream that has asked for a long wait, as long as a fallback works.
func (r *rotation) first() int {
	if len(r.targets) == 1 || !r.targets[0].resting(r.model) {
		return 0
	}
	return max(slices.IndexFunc(r.targets, func(t *target) bool { return !t.resting(r.model) && !t.failing() }), 0)
}

// bar rules out the upstream of a failed attempt, and reports whether another is left.
func (r *rotation) bar(o outcome) bool {
	if o.failure.Cause == recovery.CauseQuota {
		r.rest(o.plan.target, max(o.failure.RetryAfter, quotaRest))
	}
	r.standing[o.plan.target].barred = true
	return slices.ContainsFunc(r.standing, func(s standing) bool { return !s.barred })
}

func (r *rotation) rest(target int, d time.Duration) {
	if len(r.targets) > 1 && d >= longWait {
		r.targets[target].rest(r.model, min(d, maxRest))
	}
}

// next returns the upstream for the attempt after a failed one, and the wait that
// it has asked for. One upstream's Retry-After does not hold up another.
func (r *rotation) next(o outcome, p plan) (int, time.Duration) {
	last, asked, now := o.plan.target, o.failure.RetryAfter, time.Now()
	r.standing[last].notBefore = now.Add(asked)
	r.rest(last, asked)
	if p.SameUpstream {
		return last, max(asked, p.Wait)
	}
	best, least := 0, time.Duration(-1)
	for step := range r.standing {
		i := (last + 1 + step) % len(r.standing)
		wait := max(r.standing[i].notBefore.Sub(now), 0).Round(time.Millisecond)
		if !r.standing[i].barred && (least < 0 || wait < least) {
			best, least = i, wait
		}
	}
	return best, least
}

// dialable returns the first upstream, from the planned one on, that takes a connection.
func (r *rotation) dialable(s *scope, next plan, except int) (target int, ok bool) {
	for step := range r.standing {
		i := (next.target + step) % len(r.standing)
		if i == except || r.standing[i].barred || next.SameUpstream && step > 0 {
			continue
		}
		if s.clock.idle(func() { ok = r.targets[i].server.Dialable(s.ctx) }); ok {
			return i, true
		}
	}
	return next.target, false
}
