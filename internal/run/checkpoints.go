package run

import (
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
)

// Activity reports whether the workspace holds still.
func (r *Recorder) Activity() coordinator.AgentState {
	return read(r, func(s *State) coordinator.AgentState { return s.Activity(time.Now()) })
}

// Unsaved returns the work that is lost if the pod dies now.
func (r *Recorder) Unsaved() (steps int, since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Unsaved()
}

// Steps returns what a read holds that began at start and has just ended. changes, if set, returns
// those since the read before it, which decide whether a text answer was a step.
func (r *Recorder) Steps(start time.Time, changes func() checkpoint.Changes) checkpoint.Steps {
	if text := read(r, func(s *State) *Step { return s.Text }); text != nil && changes != nil {
		changed := changesWork(changes())
		r.with(func(s *State) []Event {
			switch {
			case s.Text != text:
			case changed:
				return []Event{{Effect: &Effect{Step: s.LastStep + 1}}}
			case !text.Finished.IsZero() && !text.Finished.After(start):
				return []Event{{Effect: new(Effect)}}
			}
			return nil
		})
	}
	return read(r, func(s *State) checkpoint.Steps { return s.Steps(start, time.Now(), r.opts.TranscriptDelay) })
}

// Saved notes an attempt that reached the store. It does not block.
func (r *Recorder) Saved(a coordinator.Attempt) {
	g := &Generation{Number: a.Generation, Read: a.Start.UTC(), Trigger: string(a.Trigger), Parent: a.Generation}
	if c := a.Changes; c != nil {
		g.Parent = c.Parent
		if g.SetChanges(c.First, c.More, c.Transcripts); c.Parent == 0 {
			// What the workspace came with is nobody's change.
			g.Changes, g.More = nil, 0
		}
	}
	g.Running, g.Busy = a.Steps.Running, a.Steps.Busy()
	r.with(func(s *State) []Event {
		for _, step := range s.Open {
			if a.Steps.Held.Has(step.Number) {
				g.Steps = append(g.Steps, step.Number)
			}
		}
		if a.Outcome == coordinator.OutcomeUnchanged && len(g.Steps) == 0 && s.OtherWork.IsZero() {
			return nil
		}
		return r.afterSecrets(Event{Generation: g})
	})
}
