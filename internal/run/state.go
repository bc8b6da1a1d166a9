// Package run follows one run of an agent.
//
// All that happens is an [Event], and [State.Apply] folds events into the run's
// state, with no clock, lock or I/O. The live sidecar's [Recorder] folds each
// event as it writes it to the journal. A new pod, the report and undo fold the
// stored events with the same function, so no two of them can disagree.
package run

import (
	"cmp"
	"slices"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/secret"
	"agent-sidecar/telemetry"
)

// A State is all that a run's past means for its future, and does not grow with
// the run. Its JSON is the journal's summary. The zero value is a new run.
type State struct {
	// Events counts those that were folded in.
	Events int `json:"events"`
	// Lost is whether some are missing, with nothing to say what they used.
	Lost bool `json:"lost,omitempty"`
	// Pod is the newest, or nil.
	Pod *Pod `json:"pod,omitempty"`
	// Key is that of the run's hashes.
	Key    []byte `json:"key,omitempty"`
	Totals Totals `json:"totals"`
	Turns  turns  `json:"turns"`
	// Invocations are empty for a journal of an earlier release.
	Invocations Invocations `json:"invocations,omitzero"`
	// InFlight are the sends that have not ended.
	InFlight []*Attempt `json:"in_flight,omitempty"`
	// Began is the time of the first event, and Labels are the newest pod's.
	Began  time.Time         `json:"began,omitzero"`
	Labels map[string]string `json:"labels,omitempty"`
	Agent  Agent             `json:"agent"`
	// Completed is the task that is finished and stored, until the agent is asked for more.
	Completed string `json:"completed,omitempty"`

	// LastStep is the highest number used so far. Known are the steps whose
	// release was seen, and Saved those that the workspace's generations hold.
	LastStep int                `json:"last_step"`
	Known    checkpoint.StepSet `json:"known,omitempty"`
	Saved    checkpoint.StepSet `json:"saved,omitempty"`
	// Open are the steps that no generation holds yet, oldest first.
	Open []*Step `json:"open,omitempty"`
	// Text is a text answer of which it is not known yet whether it changed files.
	Text *Step `json:"text,omitempty"`
	// Interrupted are the steps that the agent is to be told of, until it has saved one of its own.
	Interrupted []*Step `json:"interrupted,omitempty"`
	// Unrepeated maps the hash of each interrupted call to its step, until the call is made again.
	Unrepeated map[string]int `json:"unrepeated,omitempty"`

	// Undo is the newest. Told is the last that the model was told of, and Heeded the last after which it saved a step.
	Undo   *checkpoint.Undo `json:"undo,omitempty"`
	Told   uint64           `json:"told,omitempty"`
	Heeded uint64           `json:"heeded,omitempty"`

	// Marks are the agent's own reports of being busy.
	Marks      []*Work   `json:"marks,omitempty"`
	Background []Command `json:"background,omitempty"`
	// Done is whether the agent has said so. Unheard lasts from a restart of the sidecar until its next sign of life.
	Done    bool `json:"done,omitempty"`
	Unheard bool `json:"unheard,omitempty"`
	// OtherWork is when work that is no step began, and OtherWorkLast when it was last heard of, until it is saved.
	OtherWork     time.Time `json:"other_work,omitzero"`
	OtherWorkLast time.Time `json:"other_work_last,omitzero"`

	// UsesTools is whether the agent has shown that it acts by tool calls, and not by text.
	UsesTools bool `json:"uses_tools,omitempty"`
	// Transcript is whether a generation has held one.
	Transcript bool         `json:"transcript,omitempty"`
	Loops      loopDetector `json:"loops"`
	Trail      trail        `json:"trail,omitzero"`
	// Secrets are the newest marks, by which the next pod masks values that it has not seen itself.
	Secrets []secret.Mark `json:"secrets,omitempty"`

	// storeless is set where no generation will ever come.
	storeless bool
}

// A Pod is one life of the sidecar.
type Pod struct {
	// Start is left out of summaries, for its size.
	Start `json:"-"`
	Claim uint64 `json:"claim"`
	// Began and Last are the times of its first and last events.
	Began time.Time `json:"began"`
	Last  time.Time `json:"last"`
	// Stop is nil unless it ended in order.
	Stop *Stop `json:"stop,omitempty"`
	// Halt is why it refused model calls, if it did, and Warned names the limits that it has warned of.
	Halt   *Alarm   `json:"halt,omitempty"`
	Warned []string `json:"warned,omitempty"`
	// Ending is the verdict, once there is one, and Stored whether the work was in the store before the pod stopped.
	Ending *Verdict `json:"ending,omitempty"`
	Stored bool     `json:"stored,omitempty"`
}

// Apply folds in the next event, and returns the repeated calls and the loops that it brings to light.
func (s *State) Apply(e Event) []Finding {
	if e.Undo != nil {
		// It is no pod's, and does not count among the journal's events.
		if s.Undo = e.Undo; len(s.Undo.Undone) > 0 && s.Undo.After > s.Told && s.Undo.LastStep >= s.LastStep {
			s.Completed = ""
		}
		return nil
	}
	if s.Lost = s.Lost || e.Gap; e.Time.IsZero() {
		return nil
	}
	if s.Events++; s.Events == 1 {
		s.Began = e.Time
	}
	defer s.extendTrail(e, s.Pod, s.over())
	last := s.lastHeard()
	if e.Start != nil || s.Pod == nil || s.Pod.Stop != nil && e.Release != nil {
		// Without a Start, which may be lost, the events still need a pod.
		s.Pod = &Pod{Began: e.Time}
	}
	if e.Time.After(s.Pod.Last) {
		s.Totals.Time, s.Pod.Last = s.timeAt(e.Time), e.Time
	}
	defer s.invoke(e)
	defer s.follow(e)
	switch {
	case e.Start != nil:
		s.Labels = e.Start.Labels
		s.abandonSends()
		s.Invocations.podLost(last, e.Start.Outcome == coordinator.StartKept)
		s.started(e.Time, cmp.Or(last, e.Time), e.Start)
	case e.Request != nil:
		s.requested(e.Time, e.Request)
	case e.Attempt != nil:
		s.Totals.Add(e.Attempt)
		s.sent(e.Attempt.Call, nil)
	case e.Sending != nil:
		s.sent(e.Sending.Call, e.Sending)
	case e.Answer != nil && !e.Answer.Side:
		s.answered(e.Answer)
	case e.Release != nil:
		return s.released(e.Time, e.Release)
	case e.Text != nil:
		s.Text = s.newStep(e.Time, e.Text)
		s.Text.IsText, s.Text.Phase = true, waiting
	case e.Effect != nil:
		s.tookEffect(e.Effect.Step)
	case e.Finish != nil:
		return s.finished(e.Time, e.Finish)
	case e.Transcribed != 0 && s.open(e.Transcribed) != nil:
		s.open(e.Transcribed).Transcribed = e.Time
	case e.Generation != nil:
		return s.saved(e.Generation)
	case e.Said != nil:
		s.heard(e.Time, *e.Said)
	case e.Secrets != nil:
		s.Secrets = append(s.Secrets, e.Secrets...)
		s.Secrets = s.Secrets[max(len(s.Secrets)-maxMarks, 0):]
	case e.Background != nil:
		s.Background = slices.Clone(*e.Background)
	case e.Alarm != nil && e.Alarm.Halts:
		s.Pod.Halt = e.Alarm
	case e.Alarm != nil && (e.Alarm.Kind == telemetry.AlarmLimitNear || e.Alarm.Kind == telemetry.AlarmPriceEstimated):
		s.Pod.Warned = append(s.Pod.Warned, e.Alarm.Limit)
	case e.Told != 0:
		s.Told = e.Told
	case e.Stop != nil:
		s.Pod.Stop = e.Stop
	}
	return nil
}

// A Finding is an alarm that the events themselves call for.
type Finding struct {
	telemetry.Alarm
	// Looping is set for a loop that the conversation has not found its way out of.
	Looping bool
}

func (s *State) answered(a *Answer) {
	if a.TurnOver {
		s.Turns.end(a.Conversation, a.Call)
		s.Loops.turnOver(a.Conversation)
	}
}
