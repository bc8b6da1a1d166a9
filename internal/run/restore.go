package run

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
)

// maxUnrepeated bounds the interrupted calls that are watched for.
const maxUnrepeated = 1024

// started folds in a pod's start. last is when the pod before it was last heard from.
func (s *State) started(at, last time.Time, start *Start) {
	s.Pod.Start, s.Pod.Claim, s.Done = *start, start.Claim, false
	s.useKey(start.Key)
	s.Marks = nil
	s.Loops.newPod()
	steps := s.stepsAt(start)
	s.catchUp(steps, last)
	if s.Unheard = start.Outcome == coordinator.StartKept; s.Unheard {
		s.inherit(start.Generation, steps, last)
		// Nobody knows what the last process left unsaved.
		s.OtherWork, s.OtherWorkLast = cmp.Or(s.OtherWork, at), at
	} else {
		s.restore(start.Generation, steps, last)
	}
}

// useKey changes the key of the run's hashes, as a sidecar does that could not read the journal at once.
func (s *State) useKey(key []byte) {
	if key == nil || bytes.Equal(key, s.Key) {
		return
	}
	s.Key = key
	for _, step := range s.Open {
		step.Opening = ""
	}
}

// stepsAt returns the steps of the generation that a pod started from.
func (s *State) stepsAt(start *Start) checkpoint.Steps {
	if start.Steps != nil {
		return *start.Steps
	}
	steps := checkpoint.Steps{Held: s.Saved}
	for _, number := range start.Held {
		steps.Held = steps.Held.With(number)
	}
	for _, i := range start.Interrupted {
		if steps.Held = steps.Held.Minus(checkpoint.StepSet{{i.Step, i.Step}}); i.Files == Partial {
			steps.Running = append(steps.Running, i.Step)
		}
	}
	return steps
}

// StepsOf returns a generation's steps. One that names none is taken to hold those that had finished.
func (s *State) StepsOf(generation uint64, named *checkpoint.Steps) *checkpoint.Steps {
	switch {
	case named != nil:
		return named
	case generation == 0:
		return new(checkpoint.Steps)
	}
	return new(s.Steps(s.lastHeard(), s.lastHeard(), 0))
}

func (s *State) lastHeard() time.Time {
	if s.Pod == nil {
		return time.Time{}
	}
	return s.Pod.Last
}

// missing returns the steps that a generation knows of, and whose events are lost.
func (s *State) missing(steps checkpoint.Steps) checkpoint.StepSet {
	all := steps.Held
	for _, number := range steps.Running {
		all = all.With(number)
	}
	return all.Minus(s.Known)
}

// catchUp takes from a generation what the journal lacks, so that no number is used twice and no limit starts again.
func (s *State) catchUp(steps checkpoint.Steps, last time.Time) {
	missing := s.missing(steps)
	if s.LastStep = max(s.LastStep, steps.Last); len(missing) == 0 && !s.Lost {
		return
	}
	for _, number := range steps.Running {
		if missing.Has(number) {
			s.Open = append(s.Open, &Step{Number: number, Work: Work{Began: cmp.Or(steps.BusySince, last)}})
		}
	}
	s.Known, s.Saved = s.Known.Plus(missing), s.Saved.Plus(missing.Minus(missing.Minus(steps.Held)))

	t, used := &s.Totals, steps.Used
	s.Lost = s.Lost || used.Steps == 0 // the generation is too old to say
	t.Steps, t.Priced = max(t.Steps, cmp.Or(used.Steps, steps.Last)), max(t.Priced, used.Cost)
	if more := used.Tokens - t.Tokens.Total(); more > 0 {
		t.Tokens.Input, t.Estimated = t.Tokens.Input+more, true
	}
}

// inherit takes over an agent that may have been at work all along.
func (s *State) inherit(generation uint64, steps checkpoint.Steps, last time.Time) {
	for _, step := range s.Open {
		step.Inherited = true
		if steps.Held.Has(step.Number) {
			s.settle(step, generation, last)
		} else if step.Phase == running || step.Phase == waiting && !step.IsText {
			step.Phase = unseen
		}
	}
	s.Open = slices.DeleteFunc(s.Open, func(step *Step) bool { return step.Generation != 0 })
}

// restore interrupts every step that the generation does not hold.
func (s *State) restore(generation uint64, steps checkpoint.Steps, last time.Time) {
	// Once an agent has been told and has saved a step, it has acted on what it was told.
	if slices.ContainsFunc(s.Open, func(step *Step) bool { return steps.Held.Has(step.Number) }) {
		s.Interrupted = nil
	}
	for _, number := range s.Saved.Without(steps.Held) {
		if s.open(number) == nil {
			s.Open = append(s.Open, &Step{Number: number})
		}
	}
	pending := slices.Concat(s.Interrupted, s.Open)
	s.Saved, s.Open, s.Interrupted, s.Text, s.Background, s.Turns.Open = steps.Held, nil, nil, nil, nil, nil
	s.OtherWork, s.OtherWorkLast = time.Time{}, time.Time{}
	for _, step := range pending {
		switch {
		case steps.Held.Has(step.Number):
			// A pod died between the commit and its event, or a fenced one's commit landed late.
			s.settle(step, generation, last)
			maps.DeleteFunc(s.Unrepeated, func(_ string, number int) bool { return number == step.Number })
			continue
		case slices.Contains(steps.Running, step.Number):
			step.Interrupted = Partial
		case step.Interrupted == "":
			step.Interrupted = Undone
		}
		s.Interrupted = append(s.Interrupted, step)
		for _, call := range step.Tools {
			if s.Unrepeated == nil {
				s.Unrepeated = map[string]int{}
			}
			if len(s.Unrepeated) < maxUnrepeated {
				s.Unrepeated[call.Hash] = step.Number
			}
		}
	}
	slices.SortStableFunc(s.Interrupted, func(a, b *Step) int { return cmp.Compare(a.Number, b.Number) })
}
