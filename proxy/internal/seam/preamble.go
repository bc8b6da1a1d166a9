package seam

import (
	"regexp"
	"strings"
	"unicode"
)

// match is a loose repeat, in the delivered text and in the continuation.
type match struct {
	earlier, original string // the delivered text: before the repeated part, and that part
	preamble, copy    string // the continuation, likewise
}

// align divides both texts after the given numbers of folded bytes. The marks
// that both have just before the repeat count as a part of it.
func align(said string, saidFrom int, text string, textFrom int) match {
	i := len(said) - len(strings.TrimLeftFunc(said[unfold(said, saidFrom):], style))
	k := len(text) - len(strings.TrimLeftFunc(text[unfold(text, textFrom):], style))
	for i > 0 && k > 0 {
		a, b := lastRune(said[:i]), lastRune(text[:k])
		if !style(a) || a != b {
			break
		}
		i, k = i-len(string(a)), k-len(string(b))
	}
	// Two stars out of a longer row are the model's own.
	for strings.HasSuffix(said[:i], "*") && strings.HasPrefix(said[i:], "*") {
		i, k = i+1, k+1
	}
	return match{earlier: said[:i], original: said[i:], preamble: text[:k], copy: text[k:]}
}

// sameEnd reports whether the copy agrees where style is meaning: in how the
// last word is divided and spelled, and in how far the last line is indented.
func (m match) sameEnd() bool {
	a, b := lastWord(m.original), lastWord(m.copy)
	if a != b && (!strings.EqualFold(a, b) || inFence(m.earlier)) {
		return false
	}
	line, copied := lastLine(m.earlier+m.original), lastLine(m.preamble+m.copy)
	if len(fold(line)) > len(fold(m.original)) || leadingSpace(line) == "" && !inFence(m.earlier+m.original) {
		return true
	}
	return leadingSpace(line) == leadingSpace(copied) && fold(line) == fold(copied)
}

// wrapping is what a model put around the words that it repeated.
type wrapping struct {
	closers  []string // must follow the repeat, in this order
	dots     bool     // an ellipsis came before it, so one may follow
	reopened bool     // a code fence was opened again
	recased  bool     // its last word is in another case
}

var wrappers = [][2]string{
	{openTag, closeTag}, {"**", "**"}, {"__", "__"}, {"*", "*"}, {"_", "_"}, {"`", "`"},
	{`"`, `"`}, {"'", "'"}, {"“", "”"}, {"‘", "’"}, {"«", "»"}, {"「", "」"}, {"[", "]"}, {"(", ")"},
}

var (
	ellipses = []string{"...", "…"}
	marks    = regexp.MustCompile("```+|`+|\\*+|[\"“”„«»]")
)

// wrapping takes the openers off the end of the preamble. It fails if the copy
// leaves anything else open, since the mark that closes it would be delivered.
func (m *match) wrapping() (w wrapping, ok bool) {
	w.recased = lastWord(m.original) != lastWord(m.copy)
	for before := ""; before != m.preamble; {
		before = m.preamble
		m.preamble = strings.TrimRight(m.preamble, " \t")
		for _, dots := range ellipses {
			if rest, cut := strings.CutSuffix(m.preamble, dots); cut {
				m.preamble, w.dots = rest, true
			}
		}
		for _, pair := range wrappers {
			rest, cut := strings.CutSuffix(m.preamble, pair[0])
			if !cut || pair[0] == pair[1] && strings.Count(lastLine(rest), pair[0])%2 == 1 || strings.HasSuffix(rest, "`") {
				continue
			}
			// If the delivered text has this mark open, the closer may be its own.
			if leftOpen(lastLine(m.earlier+m.original), pair) {
				return w, false
			}
			m.preamble, w.closers = rest, append(w.closers, pair[1])
			break
		}
	}
	if len(w.closers) > 0 && letters(lastLine(m.preamble)) != "" {
		return w, false // a sentence about the words: You stopped at "…".
	}

	var chatter strings.Builder
	for line := range strings.Lines(m.preamble) {
		if !fenceLine.MatchString(line) {
			chatter.WriteString(line)
		}
	}
	w.reopened = inFence(m.preamble)
	m.preamble = chatter.String()
	return w, (!w.reopened || inFence(m.earlier)) && openMarks(m.preamble+m.copy) == openMarks(m.original)
}

func leftOpen(line string, pair [2]string) bool {
	line, opener, closer := strings.Map(plain, line), strings.Map(plain, pair[0]), strings.Map(plain, pair[1])
	if opener != closer {
		return unclosed(line, opener, closer)
	}
	return strings.Count(line, opener)%2 == 1
}

// openMarks says which kinds of paired mark occur in text an odd number of times.
func openMarks(text string) (open [4]bool) {
	for _, mark := range marks.FindAllString(text, -1) {
		kind := strings.IndexRune("`*\"", plain(firstRune(mark))) + 1
		if strings.HasPrefix(mark, "```") {
			kind = 0
		}
		open[kind] = !open[kind]
	}
	return open
}

// courtesy is what a model says before it resumes.
var courtesy = regexp.MustCompile(`(?i)^\W*(sure|ok|okay|certainly|of course|understood|got it|right|alright|no problem|here)\b|` +
	`sorry|apolog|continu|resum|interrupt|left off|cut off|pick(ing)? up|the rest|as i was saying|抱歉|继续|続き|続け|申し訳|失礼`)

// harmlessPreamble reports whether what comes before a repeat of n folded bytes
// can be dropped. A model that goes straight on may write the same words again
// a little later, in the next row or branch, and what lies between is then
// part of the answer.
func (m match) harmlessPreamble(n, quoted int) bool {
	preamble := strings.TrimSpace(m.preamble)
	switch {
	case preamble == "":
		return true
	case n < max(quoted, minProof) || strings.ContainsAny(preamble, "{}<>=;|"):
		return false
	case letters(preamble) == "":
		return strings.Trim(preamble, "-") == "" && len(preamble) > 2 // a rule
	}
	first := firstRune(strings.TrimLeft(preamble, "*_[("))
	if !unicode.IsLetter(first) || unicode.IsLower(first) {
		return false
	}
	sentences := strings.FieldsFunc(strings.TrimRightFunc(preamble, style), func(c rune) bool { return strings.ContainsRune(stops+":：\n", c) })
	if courtesy.MatchString(sentences[len(sentences)-1]) {
		return true
	}
	// A repeat that starts in mid-sentence, just where the quote does, is no accident after a full stop.
	return n == quoted && !inFence(m.earlier) && strings.ContainsRune(stops+":", lastRune(preamble)) && unicode.IsLower(firstRune(trimLeft(m.copy)))
}
