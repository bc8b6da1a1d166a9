package run

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/telemetry"
)

// News is what the agent's supervisor tells the run. With only Launch set, it just asks how things stand.
type News struct {
	// Launch comes with all news, since a sidecar may restart and know nothing. First marks the start that it describes.
	Launch Launch `json:"launch"`
	First  bool   `json:"first,omitempty"`
	Exit   *Exit  `json:"exit,omitempty"`
	// Restart ends a wait, and Stored says that all of the agent's work is in the store.
	Restart bool `json:"restart,omitempty"`
	Stored  bool `json:"stored,omitempty"`
	// Count asks how many files the run has changed.
	Count bool `json:"count,omitempty"`
}

// An Outlook is what a supervisor needs in order to act.
type Outlook struct {
	Verdict Verdict       `json:"verdict"`
	Idle    time.Duration `json:"max_idle_ns"`
	// Tool is when the oldest tool that may be running began.
	Tool       time.Time `json:"tool,omitzero"`
	Background bool      `json:"background,omitempty"`
	// End is set if the agent is to be ended now, and Wait while it is to be resumed.
	End  Cause `json:"end,omitempty"`
	Wait *Wait `json:"wait,omitempty"`
	// Note tells a model of the calls that a restart has just cut short.
	Note   string `json:"note,omitempty"`
	Totals Totals `json:"totals"`
}

// A Watcher is told of what happens to the agent. [*telemetry.Telemetry] is one.
type Watcher interface {
	RunStands(telemetry.Standing)
	RunWaiting(telemetry.RunWait)
	AgentRestarted(telemetry.AgentRestart)
	RunEnded(telemetry.RunEnd)
}

const (
	firstWait, longestWait = 2 * time.Second, 2 * time.Minute
	// crashWait keeps an agent that cannot start from spinning, and lets a signal that was sent to all reach us.
	crashWait = 500 * time.Millisecond
	// fallBack is how long an agent gets to turn to another model when a quota is spent.
	fallBack = 3 * time.Second
)

// Tell takes in a supervisor's news.
func (r *Recorder) Tell(n News) (o Outlook) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, a, now := &r.state, &r.state.Agent, time.Now()
	if !n.First && a.Launch != nil && a.Launch.ID != n.Launch.ID {
		return o // a later agent's traffic says nothing of this one
	}
	if s.Pod.Stop == nil {
		if n.First || a.Launch == nil {
			if n.Launch.Task != "" {
				n.Launch.Task = hashKey(s.Key).sum(n.Launch.Task)
			}
			r.add(Event{Launch: &n.Launch})
		}
		if s.Pod.Ending == nil {
			_ = r.haltFor(r.opts.Limits.outOfTime(s, now)) // the outlook says it
		}
		switch {
		case n.Exit != nil && s.Pod.Ending == nil:
			r.exited(n.Exit, now)
		case n.Restart && a.Wait != nil:
			o.Note = r.restart(now)
		case n.Stored:
			r.add(Event{Stored: true})
		}
	}
	o.Verdict, o.Wait, o.End = s.Verdict(true), a.Wait, s.overdue(now)
	o.Idle, o.Totals = a.launch().Idle, s.Totals
	o.Totals.Time = s.timeAt(now)
	// A command with an id is one whose end the agent waits for, and tells of.
	o.Background = slices.ContainsFunc(s.Background, func(c Command) bool { return c.ID != "" })
	if !a.done() || slices.ContainsFunc(s.Open, func(step *Step) bool { return step.Subagent != "" }) {
		o.Tool = s.oldest(now, running, waiting, unseen, doubted)
	}
	return o
}

func (r *Recorder) exited(exit *Exit, now time.Time) {
	s := &r.state
	if r.add(Event{Time: now, Exit: exit}); s.Pod.Ending != nil {
		return
	}
	trouble := s.Agent.trouble()
	wait := &Wait{Cause: trouble.Cause, Until: s.Agent.resumeAt(trouble.Cause, now, rand.Float64()).UTC()}
	r.add(Event{Time: now, Wait: wait})
}

// resumeAt returns when to start the agent again. The caller draws jitter from [0, 1).
func (a *Agent) resumeAt(cause Cause, now time.Time, jitter float64) time.Time {
	if !cause.isOutage() {
		return now.Add(crashWait)
	}
	const doublings = 6
	wait := time.Duration(float64(min(firstWait<<min(a.Waits, doublings), longestWait)) * (1 - jitter/4))
	if stated := a.Refusal.Resets.Sub(now); stated > 0 {
		wait = max(wait, stated+time.Duration(float64(firstWait)*jitter))
	}
	return now.Add(min(wait, a.deadline().Sub(now)))
}

func (r *Recorder) restart(now time.Time) (note string) {
	var cut []*Step
	for _, step := range r.state.Agent.Cut {
		cut = append(cut, &step)
	}
	r.add(Event{Time: now, Restart: &Restart{Cause: r.state.Agent.Wait.Cause}})
	return strings.TrimSpace("Your process ended and was started again. The files are as you left them, " +
		"and no command that you started is still running.\n\n" + interruptionNote(cut, false))
}

// overdue returns why a supervised agent that is still at it has to be ended, if it has.
func (s *State) overdue(now time.Time) Cause {
	a := &s.Agent
	switch r := a.Refusal; {
	case !a.launch().Supervised:
	case s.Pod.Halt != nil && s.Pod.Halt.Limit == string(CauseTime):
		return CauseTime
	case !r.passes() || !r.Own || a.launch().Wait == 0:
	case r.Time.After(a.deadline()), r.Resets.After(a.deadline()) && r.Call == a.Call && now.Sub(r.Time) >= fallBack:
		// Some agents retry without end.
		return Cause(r.Cause)
	}
	return ""
}

// outOfTime returns why the run may not go on, or nil. A supervisor may have a lower limit than the sidecar's.
func (l Limits) outOfTime(s *State, now time.Time) *telemetry.Alarm {
	own := s.Agent.launch().Time
	return Limits{Time: min(cmp.Or(l.Time, own), cmp.Or(own, l.Time))}.spent(&State{Totals: Totals{Time: s.timeAt(now)}})
}

// timeAt returns how long the run has lasted, in all its pods.
func (s *State) timeAt(now time.Time) time.Duration {
	if s.Pod.Last.IsZero() || s.Pod.Stop != nil {
		return s.Totals.Time
	}
	return s.Totals.Time + max(now.Sub(s.Pod.Last), 0)
}

// watch folds in an event, and tells the watcher what that means for the agent.
func (r *Recorder) watch(e Event) []Finding {
	s, w := &r.state, r.opts.Watcher
	before, ending, last := s.Agent, s.Pod.Ending, s.Pod.Last
	found := s.Apply(e)
	if w == nil {
		return found
	}
	r.tellStanding()
	switch {
	case e.Wait != nil && e.Wait.Cause.isOutage():
		w.RunWaiting(telemetry.RunWait{Start: e.Time, Until: e.Wait.Until, Cause: string(e.Wait.Cause), Reason: s.Agent.trouble().Reason})
	case e.Restart != nil:
		w.AgentRestarted(telemetry.AgentRestart{Start: last, End: e.Time, Cause: string(e.Restart.Cause), Reason: before.trouble().Reason})
	}
	if v := s.Pod.Ending; v != nil && ending == nil && !s.Agent.Repeats {
		w.RunEnded(telemetry.RunEnd{
			End: e.Time, State: string(v.State), Cause: string(v.Cause), Reason: v.Reason, Code: v.Code,
			Steps: s.Totals.Steps, Restarts: s.Totals.Restarts, Cost: s.Totals.Cost(), TraceID: s.Trail.TraceID,
		})
	}
	return found
}

// tellStanding says nothing until the journal is read, since the run's past is unknown. It needs the lock.
func (r *Recorder) tellStanding() {
	if r.opts.Watcher != nil && (r.writer != nil || r.opts.Store == nil) {
		r.opts.Watcher.RunStands(r.state.standing())
	}
}

// Verdict returns how the run stands, and the wait that it is in, if any.
func (r *Recorder) Verdict() (Verdict, *Wait) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Verdict(true), r.state.Agent.Wait
}

// ChangedFiles counts the paths that the run has changed, but for those that [Folds] away. It reads the whole journal, and returns nil if it cannot tell.
func (r *Recorder) ChangedFiles(ctx context.Context, files *checkpoint.FileReader) *int {
	if read(r, func(s *State) bool { return s.Pod.Stop == nil }) && !r.sync(ctx) {
		return nil
	}
	h, err := Load(ctx, r.opts.Store, r.opts.Prices)
	if err != nil || h.Damage() != "" {
		return nil
	}
	if len(h.Generations) == 0 {
		return new(0)
	}
	paths, more, folds := map[string]bool{}, 0, Folds(ctx, files, h.Generations[len(h.Generations)-1].Value.Number)
	for _, g := range h.Generations {
		if !h.made(g) {
			continue
		}
		for _, c := range g.Value.Changes {
			if !folds(c.Path) {
				paths[c.Path] = true
			}
		}
		more += g.Value.More
	}
	return new(len(paths) + more)
}
