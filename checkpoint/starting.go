package checkpoint

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"
)

// maxRollback is how much unfinished work a starting pod gives up for a consistent workspace.
const maxRollback = 10 * time.Minute

// startingGeneration picks the generation that a starting pod restores. Each one
// that it looks at may cost a request. It returns the zero value if there is none.
func startingGeneration(newestFirst iter.Seq[Generation]) (newest Generation) {
	for g := range newestFirst {
		if newest.Number == 0 {
			newest = g
		} else if !newest.mayFallBackTo(g) {
			break
		}
		if g.atRest() {
			return g
		}
	}
	return newest
}

// atRest reports whether no tool was at work during the read.
func (g Generation) atRest() bool {
	if g.Steps == nil {
		return g.Clean
	}
	return !g.Steps.busy()
}

// mayFallBackTo reports whether starting from older in place of g gives up no finished step, and little else.
func (g Generation) mayFallBackTo(older Generation) bool {
	if g.Steps == nil {
		// A busy generation that names steps may hold some that all before it lack.
		return g.Time.Sub(older.Time) <= maxRollback && (older.Steps == nil || older.atRest())
	}
	return slices.Equal(g.Steps.Held, older.steps().Held) && g.Time.Sub(g.Steps.BusySince) <= maxRollback
}

func (g Generation) steps() Steps {
	if g.Steps == nil {
		return Steps{}
	}
	return *g.Steps
}

// addsTo reports whether g is worth a record although head has the same files.
func (g Generation) addsTo(head Generation) bool {
	now, then := g.steps(), head.steps()
	sameSteps := g.Steps == nil || slices.Equal(now.Held, then.Held) && slices.Equal(now.Running, then.Running)
	return g.Clean && !head.Clean || g.atRest() && !head.atRest() || !sameSteps
}

// GenerationAfterStep returns the generation that holds the workspace as it was
// after a step; after step 0 means before the first. It returns ErrNotFound if
// the step never finished, or if that state was not kept.
func (r *Run) GenerationAfterStep(ctx context.Context, step int) (Generation, error) {
	all, err := r.Generations(ctx)
	if err != nil && (len(all) == 0 || !errors.Is(err, ErrDamaged)) {
		return Generation{}, err
	}
	states := statesAfterSteps(all)
	if g, ok := states[step]; ok {
		return g, nil
	}
	if len(states) == 0 {
		return Generation{}, errorOf(ErrNotFound, "the checkpoints of run %q name no steps", r.id)
	}
	var kept StepSet
	for n := range states {
		kept = kept.With(n)
	}
	return Generation{}, errorOf(ErrNotFound, "run %q has no state after step %d; it has those after %s", r.id, step, kept)
}

// statesAfterSteps takes generations, oldest first. One is the state after a step
// if it is the first to hold it, and holds no step that is known to have finished later.
func statesAfterSteps(all []Generation) map[int]Generation {
	states := map[int]Generation{}
	var before Generation
	for _, g := range all {
		if g.Steps == nil {
			continue
		}
		step, held := 0, g.Steps.Held
		switch added := held.Without(before.steps().Held); {
		case len(added) > 0:
			step = added[len(added)-1]
		case len(held) > 0:
			step = -1
		}
		if _, known := states[step]; !known && step >= 0 {
			states[step] = g
		}
		before = g
	}
	return states
}
