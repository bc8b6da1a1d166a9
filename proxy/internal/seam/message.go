package seam

import (
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	openTag  = "<last_words>"
	closeTag = "</last_words>"
	// marker is how a model says that nothing is missing.
	marker = "<answer_complete/>"

	// The message's sentences begin with these.
	cutOff    = "Your answer was cut off at"
	finishIt  = "Please finish it"
	ifWhole   = "Only if no words are missing"
	lostCall  = "You had begun a tool call"
	beginWith = "Your reply must begin with"

	minQuote = 40
	minProof = 16 // bytes; a shorter repeat can be chance
	maxWord  = 24 // how far back to look for the start of a word
)

// Message returns the user message that asks for the rest of an answer, and for the
// tool calls that had begun. Their names may be empty.
func Message(delivered string, lostCalls []string) string {
	words := Quote(delivered)
	ending := ifWhole + ", end it with " + marker + ". "
	if len(lostCalls) > 0 {
		ending = lostCall + listed(lostCalls) + ", which was lost and has not run. Make it again in full. "
	}
	// The words come last, since a small model goes on with whatever followed them here.
	return cutOff + " " + openTag + words + closeTag + "\n\n" + finishIt + ". " + ending + beginWith + ` "` + words + `"`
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

// Quote returns the words that Message quotes: the end of the delivered text, without
// the space around it, and long enough to occur there only once. Of a text that only
// repeats itself that is all, since nothing less tells a quote from a restart.
func Quote(delivered string) string {
	said, _ := split(delivered)
	all := normalise(said)
	for n := minQuote; n < len(said); n *= 2 {
		tail := trimLeft(said[wordStart(said, len(said)-n):])
		if t := normalise(tail); len(t) >= minProof && strings.Index(all, t) == len(all)-len(t) {
			return tail
		}
	}
	return said
}

var straightQuotes = strings.NewReplacer("“", `"`, "”", `"`, "‘", "'", "’", "'")

// normalise removes what a model may change in a repeat: case, spacing and the shape of quotation marks.
func normalise(text string) string {
	return strings.Join(strings.Fields(straightQuotes.Replace(strings.ToLower(text))), " ")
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
	said = trimRight(delivered[:end])
	return trimLeft(said), delivered[len(said):]
}

// wordStart moves i back to the start of its word or, in a script without spaces, of its rune.
func wordStart(text string, i int) int {
	from := max(i-maxWord, 0)
	if space := strings.LastIndexAny(text[from:i], " \n\t"); space >= 0 {
		return from + space + 1
	}
	for i > 0 && (from == 0 || !utf8.RuneStart(text[i])) {
		i--
	}
	return i
}
