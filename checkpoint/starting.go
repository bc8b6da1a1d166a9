package checkpoint

import (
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
