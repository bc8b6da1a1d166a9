package run

import (
	"context"
	"maps"
	"slices"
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

// HasTranscript reports whether a checkpoint has held one.
func (r *Recorder) HasTranscript() bool {
	return read(r, func(s *State) bool { return s.Transcript }) || r.opts.SavesTranscript != nil && r.opts.SavesTranscript()
}

// Storing writes the journal before a commit that holds new steps, so that
// no pod starts from a generation whose messages and changes are not known.
func (r *Recorder) Storing(ctx context.Context, a coordinator.Attempt) {
	g := r.describe(a)
	if len(g.Steps) == 0 {
		return
	}
	for _, call := range read(r, func(*State) []*Call { return slices.Collect(maps.Keys(r.unread)) }) {
		call.readPrompt()
	}
	r.with(func(*State) []Event { return r.afterSecrets(Event{Storing: g}) })
	// No deadline, which would make the journal count as failing, and spare the next release its wait.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(maxWriteWait, cancel).Stop()
	r.sync(ctx)
}

func (r *Recorder) setUnread(c *Call, unread bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.unread, c); unread {
		r.unread[c] = true
	}
}

// Saved notes an attempt that reached the store. It does not block.
func (r *Recorder) Saved(a coordinator.Attempt) {
	g := r.describe(a)
	r.with(func(s *State) []Event {
		if a.Outcome == coordinator.OutcomeUnchanged && len(g.Steps) == 0 && s.OtherWork.IsZero() {
			return nil
		}
		return r.afterSecrets(Event{Generation: g})
	})
}

func (r *Recorder) describe(a coordinator.Attempt) *Generation {
	g := &Generation{Number: a.Generation, Read: a.Start.UTC(), Trigger: string(a.Trigger), Parent: a.Generation, Running: a.Steps.Running, Busy: a.Steps.Busy()}
	if c := a.Changes; c != nil {
		g.Parent = c.Parent
		if g.SetChanges(c.First, c.More, c.Transcripts); c.Parent == 0 {
			// What the workspace came with is nobody's change.
			g.Changes, g.More = nil, 0
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, step := range r.state.Open {
		if a.Steps.Held.Has(step.Number) {
			g.Steps = append(g.Steps, step.Number)
		}
	}
	return g
}
