package checkpoint

import (
	"cmp"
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
		} else if !newest.MayFallBackTo(g) {
			break
		}
		if g.AtRest() {
			return g
		} else if g.NoRollback {
			break
		}
	}
	return newest
}

// StartingAmong returns the generation that a starting pod would restore if these, oldest first, were all.
func StartingAmong(records []*Record) Generation {
	return startingGeneration(func(yield func(Generation) bool) {
		for _, rec := range slices.Backward(records) {
			if !yield(rec.Generation) {
				return
			}
		}
	})
}

// AtRest reports whether no tool was at work during the read.
func (g Generation) AtRest() bool {
	if g.Steps == nil {
		return g.Clean
	}
	return !g.Steps.Busy()
}

// MayFallBackTo reports whether starting from older in place of g gives up no finished step, and little else.
func (g Generation) MayFallBackTo(older Generation) bool {
	if g.Steps == nil {
		// A busy generation that names steps may hold some that all before it lack.
		return g.Time.Sub(older.Time) <= maxRollback && (older.Steps == nil || older.AtRest())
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
	return g.Clean && !head.Clean || g.AtRest() && !head.AtRest() || g.NoRollback && !head.NoRollback || !sameSteps ||
		g.Trigger == TriggerUndo || g.Source.Commit != head.Source.Commit && head.Source.Workspace != ""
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
	if !slices.ContainsFunc(all, func(g Generation) bool { return g.Steps != nil }) {
		return Generation{}, errorOf(ErrNotFound, "the checkpoints of run %q name no steps", r.id)
	}
	var kept StepSet
	for n := range states {
		kept = kept.With(n)
	}
	why := ""
	if slices.ContainsFunc(all, func(g Generation) bool { return g.Steps != nil && (step == 0 || g.Steps.Held.Has(step)) }) {
		why = ", since every checkpoint that is kept of it may hold work of a later step"
	}
	return Generation{}, errorOf(ErrNotFound, "run %q has no state after step %d%s; it has those after %s", r.id, step, why, cmp.Or(kept.String(), "no step"))
}

// statesAfterSteps takes generations, oldest first. One is the state after a step
// if it is the first to hold it, and can hold no work of a step that finished later or never.
func statesAfterSteps(all []Generation) map[int]Generation {
	states := map[int]Generation{}
	var before Generation
	for i, g := range all {
		if g.Steps == nil {
			continue
		}
		var previous uint64
		if i > 0 {
			previous = all[i-1].Number
		}
		added := g.Steps.Held.Without(before.steps().Held)
		step := slices.Max(append(added, 0))
		// A later step may be about to begin, or waiting for its subagent. If generations are missing before g, it may have done more.
		later := StepSet{{step + 1, g.Steps.Last}}.Without(g.Steps.Held)
		pure := !g.Steps.Busy() && (len(later) == 0 || g.Number == previous+1)
		if _, known := states[step]; !known && pure && (step > 0 || len(g.Steps.Held) == 0) {
			states[step] = g
		}
		before = g
	}
	return states
}
