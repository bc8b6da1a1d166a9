package run

import (
	"slices"
	"time"

	"agent-sidecar/checkpoint"
)

// Attribute gives a generation's changes to the steps that were at work since the read before it.
// A change is one step's only if no other ran then. Otherwise it belongs to them together.
func (h *History) Attribute(g *Generation) {
	var lastRead time.Time
	for _, earlier := range slices.Backward(h.Generations) {
		if earlier.Value.Number == g.Parent {
			lastRead = earlier.Value.Read
			break
		}
	}
	var all, atWork []*PastStep
	for _, number := range slices.Concat(g.Steps, g.Running) {
		step := h.Step(number)
		if step == nil {
			continue
		}
		if all, step.After = append(all, step), max(step.After, g.Number); len(step.Changes)+step.More == 0 {
			step.Before = g.Parent
		}
		// One that had finished was only waiting for its transcript.
		ranSince := step.Finished.IsZero() || step.Finished.After(lastRead)
		abandoned := step.Finished.IsZero() && (step.Phase == doubted || step.Phase == repeated)
		if ranSince && !abandoned && !step.delegates() {
			atWork = append(atWork, step)
		}
	}
	if len(atWork) == 0 && g.Trigger != string(checkpoint.TriggerOutside) {
		atWork = all
	}
	if h.Owners == nil {
		h.Owners = map[uint64][]*PastStep{}
	}
	if g.Parent != g.Number {
		h.Owners[g.Number] = atWork
	}
	if len(g.Changes)+g.More == 0 {
		return
	}
	for _, step := range atWork {
		step.addChanges(g.Changes, g.More)
		for _, other := range atWork[:min(len(atWork), maxShared+1)] {
			if other != step && len(step.SharedWith) < maxShared && !slices.Contains(step.SharedWith, other.Number) {
				step.SharedWith = append(step.SharedWith, other.Number)
			}
		}
		slices.Sort(step.SharedWith)
	}
}

// addChanges makes the step's changes the effect of those that it has, and then these.
func (s *PastStep) addChanges(then []Change, more int) {
	if s.More = max(s.More, more); len(s.Changes) == 0 {
		s.Changes = then
		return
	}
	all := slices.Clone(s.Changes) // other steps may share them
	for _, c := range then {
		switch i := slices.IndexFunc(all, func(earlier Change) bool { return earlier.Path == c.Path }); {
		case i < 0 && len(all) >= maxChanges:
			s.More++
		case i < 0:
			all = append(all, c)
		case all[i].Change == "added" && c.Change == "removed":
			all = slices.Delete(all, i, i+1)
		case all[i].Change == "removed":
			all[i].Change = "modified"
		case all[i].Change != "added" && c.Change != "mode":
			all[i].Change = c.Change
		}
	}
	s.Changes = all
}

// made reports whether a generation's changes are the run's own, and not its user's.
func (h *History) made(g Timed[Generation]) bool {
	// A run without steps cannot tell.
	if len(h.Steps) == 0 || len(h.Owners[g.Value.Number]) > 0 {
		return true
	}
	// A headless agent may write on after its last step, as with a hook or a file for its answer.
	last := h.Steps[len(h.Steps)-1]
	return h.Agent.launch().Supervised && g.Time.After(last.Began) && !g.Time.After(h.Pods[last.Pod].Last)
}
