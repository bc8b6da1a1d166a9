package coordinator

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
)

var midnight = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// agentIs changes what the schedule finds when it looks.
type agentIs AgentState

func (e agentIs) apply(s *schedule, _ time.Time) {
	s.agent = func() AgentState { return AgentState(e) }
}

func startedSchedule(prepares bool) *schedule {
	s := &schedule{interval: 5 * time.Minute, prepares: prepares, jitter: func() float64 { return 0 }}
	s.on(agentIs(AgentSafe), midnight)
	s.on(evStart{}, midnight)
	return s
}

func TestSchedule(t *testing.T) {
	const ms, minute = time.Millisecond, time.Minute
	type line struct {
		at   time.Duration
		e    event
		want string
	}
	step := evStep{trigger: checkpoint.TriggerStep, lag: 250 * ms}
	busy, safe := agentIs(AgentBusy), agentIs(AgentSafe)
	for name, story := range map[string][]line{
		"a step is read after its lag": {{0, step, ""}, {249 * ms, evTick{}, ""}, {250 * ms, evTick{}, "read step"}},
		"a later step neither puts a read off nor misses its own": {
			{0, step, ""}, {200 * ms, step, ""}, {250 * ms, evTick{}, "read step"}, {300 * ms, evRead{}, ""}, {450 * ms, evTick{}, "read step"},
		},
		"steps that end during a read share the next": {
			{0, evIdle{}, "read idle"}, {1, step, ""}, {2, evWork{}, ""}, {3, step, ""}, {minute, evRead{}, "read step"}, {minute, evRead{}, ""},
		},
		"another conversation's tool does not cancel a rest": {{0, evIdle{minute}, ""}, {1, evWork{}, ""}, {minute, evTick{}, "read idle"}},
		"a request waits for a quiet agent":                  {{0, busy, ""}, {0, evRequest{}, ""}, {3 * time.Second, evTick{}, ""}, {3 * time.Second, safe, "read request"}},
		"a step that is hurried does not wait for its lag":   {{0, step, ""}, {1, evHurry{}, "read step"}},
		"nor does it take another's with it": {
			{0, step, ""}, {1, step, ""}, {2, evHurry{2}, "read step"}, {3, evRead{}, ""}, {250 * ms, evTick{}, "read step"},
		},
		"the timer takes a step's moment if the agent is never quiet": {
			{0, busy, ""}, {5 * minute, step, ""}, {5*minute + 250*ms, evTick{}, "read timer"},
		},
		"and else is forced after ten minutes": {{0, busy, ""}, {5 * minute, evTick{}, ""}, {15 * minute, evTick{}, "read timer forced"}},
		"a failed read is repeated, busy or not": {
			{0, evIdle{}, "read idle"}, {0, evFailed{1}, ""}, {0, evRead{}, ""}, {1, evWork{}, ""}, {10 * time.Second, evTick{}, "read timer"},
		},
		"after the seal only the final read begins": {{0, step, ""}, {1, evSeal{}, ""}, {minute, evTick{}, ""}, {minute, evFinal{}, "read final"}},
	} {
		s := startedSchedule(false)
		for i, l := range story {
			actions, _ := s.on(l.e, midnight.Add(l.at))
			var got []string
			for _, do := range actions {
				got = append(got, strings.TrimSpace(fmt.Sprint([]string{"", "prepare", "read"}[do.kind], " ", do.trigger)))
				if do.forced {
					got = append(got, "forced")
				}
			}
			if strings.Join(got, " ") != l.want {
				t.Errorf("%s: event %d, %T, gave %q; want %q", name, i+1, l.e, got, l.want)
				break
			}
		}
	}
}

// In any order of events, work never overlaps, and each step is read as soon as
// its lag is over and the reader is free, with no tick but those that were asked for.
func TestScheduleRandomWalk(t *testing.T) {
	type timed struct {
		at time.Time
		e  event
	}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 2))
		upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
		var coming []timed
		last := midnight
		for range 100 {
			last = last.Add(upTo([]time.Duration{time.Second, time.Minute}[random.IntN(2)]))
			step := evStep{trigger: checkpoint.TriggerStep, lag: upTo(time.Second)}
			agent := []agentIs{agentIs(AgentBusy), agentIs(AgentSafe), agentIs(AgentUnknown), agentIs(AgentGone)}[random.IntN(4)]
			events := []event{agent, step, step, evWork{}, evWork{}, evIdle{upTo(time.Minute)}, evRequest{random.IntN(2) == 0}, evFailed{1}}
			coming = append(coming, timed{last, events[random.IntN(len(events))]})
		}
		s := startedSchedule(seed%2 == 0)
		var unread []time.Time // when each step could first be read
		var wake, freeAt, requested time.Time
		for now := midnight; now.Before(last.Add(time.Hour)); {
			slices.SortStableFunc(coming, func(a, b timed) int { return a.at.Compare(b.at) })
			next := timed{wake, evTick{}}
			if len(coming) > 0 && (wake.IsZero() || !coming[0].at.After(wake)) {
				next, coming = coming[0], coming[1:]
			} else if wake.IsZero() {
				break
			}
			now = next.at
			switch e := next.e.(type) {
			case evStep:
				unread = append(unread, now.Add(e.lag))
			case evRequest:
				requested = now
			}
			if len(unread) > 0 && min(now.Sub(earliest(unread...)), now.Sub(freeAt)) > 0 {
				t.Fatalf("seed %d: a step has waited since %v, and it is %v", seed, earliest(unread...), now)
			}
			var actions []action
			actions, wake = s.on(next.e, now)
			for _, do := range actions {
				if now.Before(freeAt) {
					t.Fatalf("seed %d: %+v overlaps other work", seed, do)
				}
				if freeAt = now.Add(upTo(5 * time.Second)); do.kind == actPrepare {
					coming = append(coming, timed{freeAt, evPrepared{}})
					continue
				}
				coming = append(coming, timed{freeAt, evRead{}})
				unread = slices.DeleteFunc(unread, func(at time.Time) bool { return !at.After(now) })
				if do.trigger == checkpoint.TriggerRequest {
					requested = time.Time{}
				}
			}
		}
		if len(unread) > 0 || !requested.IsZero() || s.holds(0) {
			t.Fatalf("seed %d: the steps of %v and the request of %v were never read", seed, unread, requested)
		}
	}
}
