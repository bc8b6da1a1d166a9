package checkpoint

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestStepSetAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var set, half StepSet
		all, later := map[int]bool{}, map[int]bool{}
		for i := range 30 {
			step := 1 + random.IntN(25)
			if i < 15 {
				half = half.With(step)
			} else if !half.Has(step) {
				later[step] = true
			}
			set, all[step] = set.With(step), true
		}
		steps := Steps{Last: 25, Held: set}
		if !steps.valid() || set.Len() != len(all) || !slices.Equal(set.Without(nil), slices.Sorted(maps.Keys(all))) ||
			!slices.Equal(set.Without(half), slices.Sorted(maps.Keys(later))) {
			t.Fatalf("%v, which grew from %v, should hold %v", set, half, all)
		}
	}
}

func TestStartingGeneration(t *testing.T) {
	at := func(minute int) time.Time { return time.Date(2026, 1, 1, 0, minute, 0, 0, time.UTC) }
	resting := func(minute, held int) Generation {
		return Generation{Time: at(minute), Steps: &Steps{Held: StepSet{{1, held}}}}
	}
	busy := func(minute, held, since int) Generation {
		g := resting(minute, held)
		g.Steps.BusySince = at(since)
		return g
	}
	stepless := func(minute int, clean bool) Generation { return Generation{Time: at(minute), Clean: clean} }
	for name, c := range map[string]struct {
		history []Generation
		want    uint64
	}{
		"a tool that was running is undone":             {[]Generation{resting(0, 1), resting(1, 2), busy(2, 2, 1), busy(3, 2, 1)}, 2},
		"also after eleven idle minutes":                {[]Generation{resting(0, 1), busy(12, 1, 11)}, 1},
		"but not once it has run for over ten":          {[]Generation{resting(0, 1), busy(12, 1, 1)}, 2},
		"nor at the price of a finished step":           {[]Generation{resting(0, 1), busy(1, 2, 0), busy(2, 2, 0)}, 3},
		"files that moved are no reason to go back":     {[]Generation{{Clean: true, Steps: resting(0, 1).Steps}, resting(1, 1)}, 2},
		"the first step after an upgrade is undone":     {[]Generation{stepless(0, true), {Time: at(30), Steps: &Steps{BusySince: at(29)}}}, 1},
		"a save by hand does not hide finished steps":   {[]Generation{stepless(0, true), busy(1, 2, 0), stepless(2, false)}, 3},
		"without steps the newest clean one is taken":   {[]Generation{stepless(0, true), stepless(10, false)}, 1},
		"without steps not if that is over ten minutes": {[]Generation{stepless(0, true), stepless(11, false)}, 2},
	} {
		for i := range c.history {
			c.history[i].Number = uint64(i + 1)
		}
		slices.Reverse(c.history)
		if got := startingGeneration(slices.Values(c.history)).Number; got != c.want {
			t.Errorf("%s: got generation %d, want %d", name, got, c.want)
		}
	}
}

func TestTheStateAfterAStepHoldsNoPartOfALaterOne(t *testing.T) {
	resting := func(number uint64, held, last int, running ...int) Generation {
		g := Generation{Number: number, Steps: &Steps{Last: last, Running: running}}
		if held > 0 {
			g.Steps.Held = StepSet{{1, held}}
		}
		return g
	}
	inTool := func(number uint64, held int) Generation {
		g := resting(number, held, held+1, held+1)
		g.Steps.BusySince = time.Unix(1, 0)
		return g
	}
	first := resting(1, 0, 0)
	for name, c := range map[string]struct {
		kept []Generation
		want map[int]uint64
	}{
		"every step is kept":                            {[]Generation{first, resting(2, 1, 1), inTool(3, 1), resting(4, 2, 2)}, map[int]uint64{0: 1, 1: 2, 2: 4}},
		"older ones are dropped":                        {[]Generation{first, resting(9, 7, 7)}, map[int]uint64{0: 1, 7: 9}},
		"only one from the next tool is kept":           {[]Generation{first, inTool(3, 1), resting(4, 2, 2)}, map[int]uint64{0: 1, 2: 4}},
		"the next tool did not wait for the read":       {[]Generation{first, inTool(2, 1)}, map[int]uint64{0: 1}},
		"nor did the first":                             {[]Generation{inTool(1, 0), resting(2, 1, 1)}, map[int]uint64{1: 2}},
		"only one after an interrupted step is kept":    {[]Generation{first, resting(4, 1, 2)}, map[int]uint64{0: 1}},
		"the next step has a number, and has not begun": {[]Generation{resting(1, 0, 1), resting(2, 1, 2)}, map[int]uint64{0: 1, 1: 2}},
		"a later step waits for its subagent":           {[]Generation{first, resting(2, 1, 2, 2)}, map[int]uint64{0: 1, 1: 2}},
		"and the one before it is dropped":              {[]Generation{first, resting(3, 1, 2, 2)}, map[int]uint64{0: 1}},
	} {
		got := map[int]uint64{}
		for step, g := range statesAfterSteps(c.kept) {
			got[step] = g.Number
		}
		if !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
