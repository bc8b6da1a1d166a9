package undo

import (
	"cmp"
	"slices"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run"
)

// A span leads from one kept generation to a later one, and holds the work of some steps.
type span struct {
	// from is zero if nothing was saved before them.
	from, to checkpoint.Generation
	steps    []*run.PastStep
	// idle are the times between two reads in which none of their tools ran.
	idle [][2]time.Time
	// ours counts how often steps changed each path. theirs has those that others changed, in generations that retention has dropped.
	ours   map[string]int
	theirs map[string]bool
	// theirsCut is set if that list is not whole.
	theirsCut bool
}

// spans returns those in which a step was at work, oldest first.
func (h *history) spans() (spans []span) {
	events := map[uint64]*run.Generation{}
	for _, g := range h.Generations {
		if g.Value.Parent != g.Value.Number {
			events[g.Value.Number] = g.Value
		}
	}
	steps := map[int]*run.PastStep{}
	for _, step := range h.steps {
		steps[step.Number] = step
	}
	for i, g := range h.generations {
		s := span{to: g, ours: map[string]int{}, theirs: map[string]bool{}}
		// After a rollback, a generation does not follow from the one before it.
		var numbers []int
		known := h.Owners != nil
		for n := g.Number; ; {
			e := events[n]
			if known = known && e != nil; e != nil {
				s.note(e, events[e.Parent], h.Owners[n])
				for _, owner := range h.Owners[n] {
					numbers = append(numbers, owner.Number)
				}
				n = min(e.Parent, n-1)
			} else {
				n--
			}
			if at, kept := slices.BinarySearchFunc(h.generations[:i], n, byNumber); kept {
				s.from = h.generations[at]
				break
			} else if n == 0 {
				break
			} else if at := slices.IndexFunc(h.Undos, func(u *checkpoint.Undo) bool { return u.After == n }); at >= 0 {
				s.from = h.generations[max(i-1, 0)]
				s.from.Number = n
				break
			}
		}
		if !known {
			numbers = slices.Concat(g.Steps.Held.Without(cmp.Or(s.from.Steps, new(checkpoint.Steps)).Held), g.Steps.Running)
		}
		for _, number := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
			if step := steps[number]; step != nil {
				s.steps = append(s.steps, step)
			}
		}
		if len(s.steps) > 0 {
			spans = append(spans, s)
		}
	}
	return spans
}

func byNumber(g checkpoint.Generation, number uint64) int { return cmp.Compare(g.Number, number) }

// fileClock is more than a file's time lags behind the clock.
const fileClock = 100 * time.Millisecond

// note takes in one generation that the span covers. parent may be nil.
func (s *span) note(g, parent *run.Generation, owners []*run.PastStep) {
	for _, c := range g.Changes {
		if len(owners) > 0 {
			s.ours[c.Path]++
		} else {
			s.theirs[c.Path] = true
		}
	}
	s.theirsCut = s.theirsCut || len(owners) == 0 && g.More > 0
	if len(owners) == 0 {
		return
	}
	began, ended := owners[0].Began, time.Time{}
	for _, step := range owners {
		if step.Began.Before(began) {
			began = step.Began
		}
		if end := cmp.Or(step.Finished, g.Read); end.After(ended) {
			ended = end
		}
	}
	if s.idle = append(s.idle, [2]time.Time{ended, g.Read}); parent != nil {
		// Without change hints, a large workspace is not read again as a step begins.
		s.idle = append(s.idle, [2]time.Time{parent.Read.Add(fileClock), began.Add(-fileClock)})
	}
}

// join adds the span that follows s directly.
func (s *span) join(next span) {
	s.to, s.steps, s.idle, s.theirsCut = next.to, append(s.steps, next.steps...), append(s.idle, next.idle...), s.theirsCut || next.theirsCut
	for path, n := range next.ours {
		s.ours[path] += n
	}
	for path := range next.theirs {
		s.theirs[path] = true
	}
}

// within reports whether all of its steps are in the set. Only then are its changes taken back.
func (s *span) within(set checkpoint.StepSet) bool {
	return !slices.ContainsFunc(s.steps, func(step *run.PastStep) bool { return !set.Has(step.Number) })
}

// splitBy reports whether the set has only some of its steps, and if so whether those ran beside the others.
func (s *span) splitBy(set checkpoint.StepSet) (split, beside bool) {
	before := func(a, b *run.PastStep) bool {
		return !a.Began.IsZero() && (b.Finished.IsZero() || a.Began.Before(b.Finished))
	}
	for _, in := range s.steps {
		for _, out := range s.steps {
			if set.Has(in.Number) && !set.Has(out.Number) {
				split, beside = true, beside || before(in, out) && before(out, in)
			}
		}
	}
	return split, beside
}

// judge says whether an edit of the span is the steps' work, and whether it is someone else's. It can be both.
func (s *span) judge(e checkpoint.Edit) (ours, theirs bool) {
	written := e.Written()
	if slices.ContainsFunc(s.idle, func(idle [2]time.Time) bool { return written.After(idle[0]) && written.Before(idle[1]) }) {
		return s.ours[e.Path] > 1, true
	}
	if s.theirs[e.Path] {
		return s.ours[e.Path] > 0, true
	}
	return true, s.theirsCut
}
