package seam

import (
	"strings"
)

const (
	maxOpening = 160 // bytes of the answer's start that a restart is recognised by
	minWords   = 4   // fewer say nothing
	likeEnough = 0.6
)

// openingLen is how much of a continuation is needed to tell a restart, which may have a preamble.
func openingLen(before string) int { return min(len(before), maxOpening) * 3 / 2 }

// restarts reports whether after says again, in other words, what before opened with.
func restarts(before, after string) bool {
	n := min(len(before), maxOpening)
	opening := words(before[:n])
	if len(opening) < minWords {
		return false
	}
	fresh := words(after[:min(len(after), openingLen(before))])
	like := likeness(opening, fresh)
	// The rows of a table or a list all resemble the first one, so the opening
	// counts only if the continuation is more like it than like the latest text.
	half := min(n, len(before)/2)
	first, latest := words(before[:half]), words(before[len(before)-half:])
	if len(first) >= minWords && likeness(first, latest) >= likeEnough {
		return like > 0.95
	}
	return like >= likeEnough
}

// words splits text into lower-case words. In scripts without spaces, each character is one.
func words(text string) []string {
	var spaced strings.Builder
	for _, c := range strings.ToLower(text) {
		switch {
		case unspaced(c):
			spaced.WriteString(" " + string(c) + " ")
		case wordy(c):
			spaced.WriteRune(c)
		default:
			spaced.WriteByte(' ')
		}
	}
	return strings.Fields(spaced.String())
}

// likeness returns the share of a's words that b has in the same order.
func likeness(a, b []string) float64 {
	longest := make([]int, len(b)+1)
	for _, word := range a {
		diagonal := 0
		for j := range b {
			above := longest[j+1]
			if word == b[j] {
				longest[j+1] = diagonal + 1
			} else {
				longest[j+1] = max(above, longest[j])
			}
			diagonal = above
		}
	}
	return float64(longest[len(b)]) / float64(len(a))
}
