package run

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/plain"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry"
)

const (
	maxTrailSteps = 10
	maxToolNames  = 200
)

// A trail is what Sentry and the dashboard are told of the run's past, whichever pod it happened in.
type trail struct {
	// TraceID is that of the latest answer.
	TraceID string `json:"trace_id,omitempty"`
	// Steps are the last few. They are replaced and never changed, so that telemetry can keep them.
	Steps []telemetry.Step `json:"steps,omitempty"`
	// Trouble is the latest cause for which the agent was started again, or else the first of a failed send.
	Trouble Cause `json:"trouble,omitempty"`
	// Ends counts the times that the run was over. One that failed may be carried on.
	Ends int `json:"ends,omitempty"`
}

// over reports whether the run has an end that no pod is expected to carry on from.
func (s *State) over() bool {
	p := s.Pod
	switch {
	case p == nil || p.Ending == nil || s.Agent.Repeats:
		return false
	case p.Ending.State == Finished:
		return p.Stored || p.Stop != nil
	}
	return p.Ending.Cause != CauseSignal
}

// extendTrail follows all else that an event does. before is the pod that was the newest until then.
func (s *State) extendTrail(e Event, before *Pod, wasOver bool) {
	t := &s.Trail
	switch {
	case e.Release != nil:
		var names []string
		for _, call := range e.Release.Tools {
			names = append(names, call.Name)
		}
		t.TraceID = cmp.Or(e.Release.TraceID, t.TraceID)
		t.add(telemetry.Step{Time: e.Time, Number: e.Release.Step, Tools: plain.Clip(strings.Join(names, ", "), maxToolNames)})
	case e.Effect != nil && e.Effect.Step != 0:
		t.add(telemetry.Step{Time: e.Time, Number: e.Effect.Step, Outcome: telemetry.StepFinished})
	case e.Finish != nil && e.Finish.Retracted:
		t.Steps = slices.DeleteFunc(slices.Clone(t.Steps), func(step telemetry.Step) bool { return step.Number == e.Finish.Step })
	case e.Finish != nil && slices.ContainsFunc(e.Finish.Results, func(r Result) bool { return r.Failed }):
		t.end(e.Finish.Step, telemetry.StepFailed)
	case e.Finish != nil:
		t.end(e.Finish.Step, telemetry.StepFinished)
	case e.Answer != nil && !e.Answer.Side:
		t.TraceID = cmp.Or(e.Answer.TraceID, t.TraceID)
	case e.Attempt != nil && recovery.Cause(e.Attempt.Cause).Transient():
		t.Trouble = cmp.Or(t.Trouble, Cause(e.Attempt.Cause))
	case e.Restart != nil:
		t.Trouble = e.Restart.Cause
		for _, step := range s.Open {
			if step.Cut {
				t.end(step.Number, telemetry.StepInterrupted)
			}
		}
	case e.Start != nil && before != nil:
		if v := before.Verdict(false); v.State == Failed || v.State == Died && !before.Began.IsZero() {
			t.Trouble = v.Cause
		}
		for _, step := range s.Interrupted {
			if step.Finished.IsZero() {
				t.end(step.Number, telemetry.StepInterrupted)
			} else {
				t.end(step.Number, telemetry.StepLost)
			}
		}
	}
	if !wasOver && s.over() {
		t.Ends++
	}
}

func (t *trail) add(step telemetry.Step) {
	t.Steps = append(slices.Clip(t.Steps[max(len(t.Steps)+1-maxTrailSteps, 0):]), step)
}

func (t *trail) end(number int, outcome telemetry.StepOutcome) {
	t.Steps = slices.Clone(t.Steps)
	for i := range t.Steps {
		if t.Steps[i].Number == number {
			t.Steps[i].Outcome = outcome
		}
	}
}

// standing returns the run as telemetry shows it.
func (s *State) standing() telemetry.Standing {
	v := s.Pod.Verdict(true)
	st := telemetry.Standing{
		State: string(v.State), Cause: string(v.Cause), CostUSD: s.Totals.Priced, Unpriced: s.Totals.Cost() == nil,
		Labels: s.Labels, Supervised: s.Agent.launch().Supervised,
		TraceID: s.Trail.TraceID, Steps: s.Trail.Steps, Try: s.Trail.Ends,
	}
	if !s.storeless {
		st.Began = s.Began
	}
	if v.State == Finished {
		st.Healed = string(s.Trail.Trouble)
	}
	switch unsaved := s.Pod.Stop != nil && s.Pod.Stop.Code != 0 && !s.Pod.Stored; {
	case s.over() && v.State == Finished && !unsaved:
		st.Try, st.CheckIn = st.Try-1, telemetry.CheckInOK
	case s.over():
		st.Try, st.CheckIn = st.Try-1, telemetry.CheckInError
	case s.Completed == "": // or else the agent may not be started at all
		st.CheckIn = telemetry.CheckInRunning
	}
	return st
}

// loss returns an alarm if starting from a generation loses work of the last pod's, or leaves a call of its without an end.
func (s *State) loss(start *Start) *telemetry.Alarm {
	// A pod that stopped without saving has raised that itself.
	if start.Outcome == coordinator.StartKept || s.Pod == nil || s.Pod.Stop != nil && s.Pod.Stop.Code != 0 {
		return nil
	}
	a := &telemetry.Alarm{Kind: telemetry.AlarmPodDied, Cause: "work_lost", TraceID: s.Trail.TraceID}
	if s.Pod.Stop != nil {
		a.Kind = telemetry.AlarmPodStopped
	}
	var cut []string
	var lost int
	for _, step := range s.Open {
		if start.Steps.Held.Has(step.Number) {
			continue
		}
		if !step.Finished.IsZero() || len(step.Tools) == 0 {
			lost++
			continue
		}
		a.Cause, a.Step, a.Conversation, a.TraceID = "call_interrupted", step.Number, step.Conversation, cmp.Or(step.TraceID, a.TraceID)
		for _, call := range step.Tools {
			cut = append(cut, fmt.Sprintf("%s (step %d)", call.Name, step.Number))
		}
	}
	var effects []string
	if len(cut) > 0 {
		effects = append(effects, plain.Clip(strings.Join(cut, ", "), maxToolNames)+" may have run")
	}
	if lost > 0 {
		effects = append(effects, "the file changes of "+plain.Count(lost, "finished step")+" may be lost")
	} else if !s.OtherWork.IsZero() && s.Pod.Stop == nil {
		effects = append(effects, "work that was no tool call may be lost")
	}
	if effects == nil {
		return nil
	}
	a.Detail = strings.Join(effects, ", and ") + "; the pod was last heard from at " + plain.Time(s.Pod.Last)
	return a
}
