package checkpoint

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Steps says how far the agent's work had come when a workspace was read. A
// step is one answer with tool calls. Steps are numbered from 1 through a whole run.
type Steps struct {
	// Last is the highest number that the run had used.
	Last int `json:"last"`
	// Held had finished before the read began.
	Held StepSet `json:"held,omitempty"`
	// Running had been released and had not finished, at some time during the
	// read. The workspace may hold any part of their work.
	Running []int `json:"running,omitempty"`
	// BusySince is when the oldest tool that was at work during the read began.
	// It is zero if none was: a step that only waits for its subagents is running, but not at work.
	BusySince time.Time `json:"busy_since,omitzero"`
	// Used is what the run had used by then, for its limits.
	Used Used `json:"used,omitzero"`
}

// Used counts what a run's limits apply to. Cost is in US dollars.
type Used struct {
	Steps  int     `json:"steps"`
	Tokens int64   `json:"tokens"`
	Cost   float64 `json:"cost"`
}

// Busy reports whether a tool was at work.
func (s *Steps) Busy() bool { return !s.BusySince.IsZero() }

// A StepSet holds step numbers as ascending ranges, each with its first and last.
type StepSet [][2]int

// String returns the ranges in the form "1-4, 6".
func (s StepSet) String() string {
	var words []string
	for _, r := range s {
		if words = append(words, strconv.Itoa(r[0])); r[1] > r[0] {
			words[len(words)-1] += "-" + strconv.Itoa(r[1])
		}
	}
	return strings.Join(words, ", ")
}

// Has reports whether the set holds step.
func (s StepSet) Has(step int) bool {
	_, found := s.search(step)
	return found
}

// search returns the index of the first range that ends at step or later.
func (s StepSet) search(step int) (index int, found bool) {
	index, _ = slices.BinarySearchFunc(s, step, func(r [2]int, step int) int { return cmp.Compare(r[1], step) })
	return index, index < len(s) && s[index][0] <= step
}

// Len counts the steps.
func (s StepSet) Len() (n int) {
	for _, r := range s {
		n += r[1] - r[0] + 1
	}
	return n
}

// With returns a set that also holds step, and leaves s as it is.
func (s StepSet) With(step int) StepSet {
	return s.Plus(StepSet{{step, step}})
}

// Plus returns the steps of both sets.
func (s StepSet) Plus(other StepSet) (both StepSet) {
	for _, r := range slices.SortedFunc(slices.Values(slices.Concat(s, other)), func(a, b [2]int) int { return cmp.Compare(a[0], b[0]) }) {
		if n := len(both); n > 0 && r[0] <= both[n-1][1]+1 {
			both[n-1][1] = max(both[n-1][1], r[1])
		} else {
			both = append(both, r)
		}
	}
	return both
}

// Minus returns the steps that other lacks.
func (s StepSet) Minus(other StepSet) (rest StepSet) {
	for _, r := range s {
		for i, _ := other.search(r[0]); i < len(other) && other[i][0] <= r[1]; i++ {
			if other[i][0] > r[0] {
				rest = append(rest, [2]int{r[0], other[i][0] - 1})
			}
			r[0] = other[i][1] + 1
		}
		if r[0] <= r[1] {
			rest = append(rest, r)
		}
	}
	return rest
}

// Without is like Minus, but lists each step.
func (s StepSet) Without(other StepSet) (steps []int) {
	for _, r := range s.Minus(other) {
		for step := r[0]; step <= r[1]; step++ {
			steps = append(steps, step)
		}
	}
	return steps
}

// maxStep is far beyond any run. It keeps a bad record from costing all memory.
const maxStep = 10_000_000

// Valid reports whether the ranges are in order, and within bounds.
func (s StepSet) Valid() bool {
	below := 0
	for _, r := range s {
		if r[0] <= below || r[1] < r[0] {
			return false
		}
		below = r[1]
	}
	return below <= maxStep
}

func (s *Steps) valid() bool {
	return s.Held.Valid() && s.Last <= maxStep && (len(s.Held) == 0 || s.Held[len(s.Held)-1][1] <= s.Last)
}
