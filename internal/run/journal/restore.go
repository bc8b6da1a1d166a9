package journal

import (
	"cmp"
	"slices"

	"agent-sidecar/checkpoint"
)

// Restore works out what starting from a generation means for the steps so far.
// generation is 0 if there was none, and steps nil if its record names none.
func (h *History) Restore(generation uint64, steps *checkpoint.Steps) Restore {
	r := Restore{Generation: generation}
	holds := func(s *Step) bool {
		if steps == nil {
			return generation != 0 && !s.Finished.IsZero() && s.Interrupted == ""
		}
		return steps.Held.Has(s.Step)
	}
	// Once a pod has told the agent and saved a step, the agent has acted on what it was told.
	workedIn := -1
	for _, s := range h.Steps {
		if holds(s) && s.Interrupted == "" {
			workedIn = max(workedIn, s.Pod)
		}
	}
	for _, s := range h.Steps {
		switch {
		case s.Interrupted != "":
			if s.ToldIn > workedIn {
				r.Interrupted = append(r.Interrupted, Interruption{s.Step, s.Interrupted})
			}
		case holds(s):
			if s.Generation == 0 {
				r.Held = append(r.Held, s.Step)
			}
		case generation != 0 && (steps == nil || slices.Contains(steps.Running, s.Step)):
			r.Interrupted = append(r.Interrupted, Interruption{s.Step, Partial})
		default:
			r.Interrupted = append(r.Interrupted, Interruption{s.Step, Undone})
		}
	}
	return r
}

// Restored folds in the restore that a pod, by its index, has made or would make.
func (h *History) Restored(r Restore, pod int) {
	for _, number := range r.Held {
		if s := h.Step(number); s != nil {
			s.Generation, s.Finished = r.Generation, cmp.Or(s.Finished, h.Pods[s.Pod].Last)
		}
	}
	for _, i := range r.Interrupted {
		if s := h.Step(i.Step); s != nil {
			s.Interrupted, s.ToldIn = i.Files, pod
		}
	}
}
