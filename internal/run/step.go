package run

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/agents"
	"agent-sidecar/telemetry"
)

// A Step is one answer with tool calls, or a text answer after which files changed.
type Step struct {
	Number       int        `json:"step"`
	Turn         int        `json:"turn"`
	Call         int        `json:"call"`
	Conversation string     `json:"conversation"`
	TraceID      string     `json:"trace_id,omitempty"`
	Tools        []ToolCall `json:"tools,omitempty"`
	IsText       bool       `json:"text,omitempty"`
	Work
	// Sent is whether it finished by a request, after which an agent may still be writing its transcript.
	Sent bool `json:"sent,omitempty"`
	// Transcribed is when it was seen to have done so, or zero.
	Transcribed time.Time `json:"transcribed,omitzero"`
	// Cut is whether its agent ended before its results came, and was resumed.
	Cut bool `json:"cut,omitempty"`
	// Inherited is whether it was released before the sidecar restarted.
	Inherited bool `json:"inherited,omitempty"`
	// Generation is the first that holds it, or 0.
	Generation uint64 `json:"generation,omitempty"`
	// Interrupted is set once a restore has gone back before its end.
	Interrupted Files `json:"interrupted,omitempty"`
}

// delegates reports whether every call only starts a subagent.
func (step *Step) delegates() bool {
	return len(step.Tools) > 0 && !slices.ContainsFunc(step.Tools, func(c ToolCall) bool { return !agents.StartsSubagent(c.Name) })
}

func numbered(number int) func(*Step) bool {
	return func(step *Step) bool { return step.Number == number }
}

// open returns the open step with this number, or nil.
func (s *State) open(number int) *Step {
	if i := slices.IndexFunc(s.Open, numbered(number)); i >= 0 {
		return s.Open[i]
	}
	return nil
}

// stepOf returns the open step that one of this process's model calls released, or nil.
func (s *State) stepOf(call int) *Step {
	if i := slices.IndexFunc(s.Open, func(step *Step) bool { return step.Call == call && !step.Inherited }); i >= 0 {
		return s.Open[i]
	}
	return nil
}

func (s *State) newStep(at time.Time, r *Release) *Step {
	s.Done = false
	return &Step{
		Number: r.Step, Turn: s.Turns.of(r.Conversation).Number, Call: r.Call, Conversation: r.Conversation, TraceID: r.TraceID, Tools: r.Tools,
		Work: Work{Thread: r.Thread, Began: at},
	}
}

func (s *State) add(step *Step) {
	// A fenced pod can use a number that its successor uses too. The successor's comes later, and stands.
	s.Open, s.Interrupted = slices.DeleteFunc(s.Open, numbered(step.Number)), slices.DeleteFunc(s.Interrupted, numbered(step.Number))
	s.Open, s.Known, s.LastStep = append(s.Open, step), s.Known.With(step.Number), max(s.LastStep, step.Number)
	s.Totals.Steps++
}

func (s *State) released(at time.Time, r *Release) (found []Finding) {
	s.add(s.newStep(at, r))
	s.UsesTools, s.Text = true, nil
	for _, call := range r.Tools {
		if earlier, ok := s.Unrepeated[call.Hash]; ok {
			delete(s.Unrepeated, call.Hash)
			found = append(found, Finding{Alarm: telemetry.Alarm{
				Kind: telemetry.AlarmCallRepeated, Step: r.Step, Tool: call.Name, CallID: call.ID, Conversation: r.Conversation, TraceID: r.TraceID,
				Detail: fmt.Sprintf("step %d repeats the call to %s of step %d, which was interrupted and may already have run", r.Step, call.Name, earlier),
			}})
		}
	}
	return found
}

// tookEffect makes a step of the last text answer, or for 0 forgets it.
func (s *State) tookEffect(number int) {
	if s.Text != nil && number != 0 {
		s.Text.Number = number
		s.add(s.Text)
	}
	s.Text = nil
}

func (s *State) finished(at time.Time, f *Finish) []Finding {
	step := s.open(f.Step)
	switch {
	case f.Step == 0:
		s.endText(at)
	case step == nil:
	case f.Retracted:
		s.Open = slices.DeleteFunc(s.Open, numbered(f.Step))
		s.Totals.Steps--
	default:
		if f.Took > 0 {
			step.Began = at.Add(-f.Took)
		}
		step.Sent = true
		s.end(at, func(w *Work) bool { return w == &step.Work })
		return s.Loops.finished(step, f.Results, s.storeless)
	}
	return nil
}

// endText ends whatever an agent was doing with a text answer.
func (s *State) endText(at time.Time) {
	for _, step := range append(slices.Clip(s.Open), s.Text) {
		if step != nil && step.IsText {
			step.Finished = cmp.Or(step.Finished, at)
		}
	}
}

func (s *State) saved(g *Generation) []Finding {
	for _, number := range g.Steps {
		if step := s.open(number); step != nil {
			s.settle(step, g.Number, g.Read)
			s.Interrupted, s.Heeded = nil, s.Told
		}
	}
	s.Open = slices.DeleteFunc(s.Open, func(step *Step) bool { return step.Generation != 0 })
	if !g.Busy && g.Read.After(s.OtherWorkLast) {
		s.OtherWork, s.OtherWorkLast = time.Time{}, time.Time{}
	}
	s.Transcript = s.Transcript || g.Transcript
	return s.Loops.saved(g)
}

// settle notes that a generation holds a step, which had finished by the given time.
func (s *State) settle(step *Step, generation uint64, by time.Time) {
	step.Generation, step.Interrupted, step.Finished = generation, "", cmp.Or(step.Finished, by)
	s.Saved = s.Saved.With(step.Number)
}

// Steps returns what a read of the workspace holds if it began at start and ends now.
// lag is how long after a request the agent may still be writing its transcript.
func (s *State) Steps(start, now time.Time, lag time.Duration) checkpoint.Steps {
	steps := checkpoint.Steps{Last: s.LastStep, Held: s.Saved, BusySince: s.busySince(now)}
	steps.Used.Steps, steps.Used.Tokens, steps.Used.Cost = s.Totals.Steps, s.Totals.Tokens.Total(), s.Totals.Priced
	for _, step := range s.Open {
		settled := step.Finished
		if step.Sent {
			settled = settled.Add(lag)
		}
		if !step.Transcribed.IsZero() && step.Transcribed.Before(settled) {
			settled = step.Transcribed
		}
		// A finish in the future means that the clock was set back.
		if !step.Finished.IsZero() && (!settled.After(start) || step.Finished.After(now)) {
			steps.Held = steps.Held.With(step.Number)
		} else {
			steps.Running = append(steps.Running, step.Number)
		}
	}
	slices.Sort(steps.Running)
	return steps
}

// Unsaved counts the steps that no generation holds, and says when the oldest began. Other work counts as one.
func (s *State) Unsaved() (steps int, since time.Time) {
	if since = s.OtherWork; !since.IsZero() {
		steps = 1
	}
	if len(s.Open) > 0 && (since.IsZero() || s.Open[0].Began.Before(since)) {
		since = s.Open[0].Began
	}
	return max(steps, len(s.Open)), since
}
