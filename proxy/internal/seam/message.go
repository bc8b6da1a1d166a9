package seam

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	openTag  = "<last_words>"
	closeTag = "</last_words>"

	// The message's sentences begin with these.
	cutOff    = "Your answer was cut off at"
	finishIt  = "Please finish it"
	lostCall  = "You had begun a tool call"
	beginWith = "Your reply must begin with"

	minAnchor = 40
	maxWord   = 24 // how far back to look for the start of a word
)

// Message returns the user message that asks for the rest of an answer. With
// callLost, it also asks for the tool calls that had begun, whose names, as far
// as they are known, are lostCalls.
func Message(delivered string, lostCalls []string, callLost bool) string {
	words := Anchor(delivered)
	m := cutOff + " " + openTag + words + closeTag + "\n\n" + finishIt + ". "
	if callLost {
		m += lostCall + listed(lostCalls) + ", which was lost and has not run. Make it again in full. "
	}
	// The words come last, since a small model goes on with whatever followed them here.
	return m + beginWith + ` "` + words + `"`
}

func listed(calls []string) string {
	var names []string
	for _, name := range calls {
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return " (" + strings.Join(names, ", ") + ")"
}

// Anchor returns the words that Message quotes: the end of the delivered text,
// without the space around it, and long enough to occur there only once. Of a
// text that only repeats itself that is all, since nothing less tells a quote
// from a restart.
func Anchor(delivered string) string {
	said, _ := split(delivered)
	return anchor(said, fold(said))
}

func anchor(said, folded string) string {
	for n := minAnchor; n < len(said); n *= 2 {
		tail := trimLeft(said[wordStart(said, len(said)-n):])
		if f := fold(tail); len(f) >= minProof && occursOnlyAtEnd(folded, f) {
			return tail
		}
	}
	return said
}

// split returns the delivered text without the space around it, and what it has
// after that: space, and the first bytes of a character that the cut divided.
func split(delivered string) (said, trail string) {
	end := len(delivered)
	for i := max(end-utf8.UTFMax+1, 0); i < end; i++ {
		if !utf8.FullRuneInString(delivered[i:]) {
			end = i
		}
	}
	said = strings.TrimRightFunc(delivered[:end], unicode.IsSpace)
	return trimLeft(said), delivered[len(said):]
}

// wordStart moves i back to the start of its word or, in a script without spaces, of its rune.
func wordStart(text string, i int) int {
	from := max(i-maxWord, 0)
	if space := strings.LastIndexAny(text[from:i], " \n\t"); space >= 0 {
		return from + space + 1
	}
	if from == 0 {
		return 0
	}
	for i > 0 && !utf8.RuneStart(text[i]) {
		i--
	}
	return i
}

func occursOnlyAtEnd(text, tail string) bool {
	return strings.Index(text, tail) == len(text)-len(tail)
}
