// Package seam joins a continuation to the text that an agent already has.
//
// It would rather repeat a few words than lose one, so it trims only what
// cannot be a coincidence.
package seam

import (
	"slices"
	"strings"
	"unicode"
)

// Kind says how the two texts met. The values are those of proxy.Seam.
type Kind string

// The kinds.
const (
	Undecided  Kind = ""
	Exact      Kind = "exact"
	Anchored   Kind = "anchored"
	Overlap    Kind = "overlap"
	Restart    Kind = "restart"
	Unanchored Kind = "unanchored"
	Reworded   Kind = "reworded"
)

const (
	// minOverlap is the shortest repeat that is believed without having been asked for.
	minOverlap = 20
	// maxStarts bounds the work on a text that repeats itself.
	maxStarts = 64
	// leadIn is what models put before words that they are asked to repeat.
	leadIn = ".…\"“ \n"
)

// Seam compares one continuation with the delivered text.
type Seam struct {
	before string // the delivered text, without the space around it
	space  string // the space that it ended in
	repeat string // what the continuation is expected to begin with
	asked  bool   // by a continuation message, as opposed to prefill
	after  strings.Builder

	starts  []int // places in before that the continuation still agrees with
	matched int   // how much of the continuation starts has been checked against
}

// AfterMessage expects a model that was asked to begin with Anchor(delivered).
func AfterMessage(delivered string) *Seam {
	s := newSeam(delivered)
	s.repeat, s.asked = Anchor(delivered), true
	return s
}

// AfterPrefill expects a server that goes on from the delivered text, less its
// trailing space. With echo, the server may send that text again first.
func AfterPrefill(delivered string, echo bool) *Seam {
	s := newSeam(delivered)
	if echo {
		s.repeat = s.before
	}
	return s
}

func newSeam(delivered string) *Seam {
	trimmed := strings.TrimRightFunc(delivered, unicode.IsSpace)
	return &Seam{before: strings.TrimSpace(trimmed), space: delivered[len(trimmed):]}
}

// Feed takes the continuation's next text; last says that no more will come.
// Unless the kind is Undecided, skip is how many bytes to drop from the start
// of all that was fed, and Feed must not be called again.
func (s *Seam) Feed(text string, last bool) (kind Kind, skip int) {
	s.after.WriteString(text)
	after := s.after.String()

	kind, skip = s.match(after, last)
	if kind == Undecided || kind == Unanchored || kind == Reworded {
		return kind, 0
	}
	// The agent already has the space that followed the repeated words.
	rest := after[skip:]
	if !last && len(rest) < len(s.space) && strings.HasPrefix(s.space, rest) {
		return Undecided, 0
	}
	return kind, skip + commonSpace(rest, s.space)
}

func (s *Seam) match(after string, last bool) (Kind, int) {
	body := strings.TrimLeftFunc(after, unicode.IsSpace)
	found := Exact
	if s.asked {
		found = Anchored
	}
	if s.repeat == "" {
		return Exact, 0
	}
	waiting := false
	for _, b := range []string{body, strings.TrimLeft(body, leadIn)} {
		if strings.HasPrefix(b, s.repeat) {
			return found, len(after) - len(b) + len(s.repeat)
		}
		waiting = waiting || strings.HasPrefix(s.repeat, b)
		if !s.asked {
			break
		}
	}
	switch {
	case waiting && !last:
		return Undecided, 0
	case waiting && len(body) >= minOverlap:
		return Reworded, 0 // it stopped inside the words that it was repeating
	case !s.asked:
		return Exact, 0
	}

	if kind, n := s.overlap(body, last); kind != Unanchored {
		return kind, len(after) - len(body) + n
	}
	if !last && len(body) < openingLen(s.before) {
		return Undecided, 0
	}
	if restarts(s.before, body) {
		return Reworded, 0
	}
	return Unanchored, 0
}

// overlap looks for a tail of the delivered text that body begins with.
func (s *Seam) overlap(body string, last bool) (Kind, int) {
	if len(body) < minOverlap {
		if last {
			return Unanchored, 0
		}
		return Undecided, 0
	}
	if s.matched == 0 {
		s.starts = occurrences(s.before, body[:minOverlap])
	}
	s.starts = slices.DeleteFunc(s.starts, func(start int) bool {
		tail := s.before[start:]
		n := min(len(tail), len(body))
		return s.matched < n && tail[s.matched:n] != body[s.matched:n]
	})
	s.matched = len(body)

	starts := s.starts
	for len(starts) > 0 && len(s.before)-starts[0] > len(body) {
		if !last {
			return Undecided, 0
		}
		starts = starts[1:]
	}
	if len(starts) == 0 {
		return Unanchored, 0
	}
	switch tail := s.before[starts[0]:]; {
	case periodic(tail) || !occursOnlyAtEnd(s.before, tail):
		return Unanchored, 0
	case starts[0] == 0:
		return Restart, len(tail)
	default:
		return Overlap, len(tail)
	}
}

func occurrences(text, part string) []int {
	var found []int
	for from := 0; len(found) < maxStarts; {
		i := strings.Index(text[from:], part)
		if i < 0 {
			break
		}
		found = append(found, from+i)
		from += i + 1
	}
	return found
}

// periodic reports whether text is a short unit over and over, like a row of
// zeros, where more of the same is no sign of a repeat.
func periodic(text string) bool {
	const maxUnit = 256
	for unit := 1; unit <= min(len(text)/2, maxUnit); unit++ {
		if strings.HasPrefix(text, text[unit:]) {
			return true
		}
	}
	return false
}

// commonSpace returns how many bytes, in whole runes, text has in common with the start of space.
func commonSpace(text, space string) int {
	for i, c := range space {
		if !strings.HasPrefix(text[i:], string(c)) {
			return i
		}
	}
	return len(space)
}
