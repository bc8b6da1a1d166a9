package seam

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxAside     = 96  // bytes after the repeat in which talk of the interruption is looked for
	wrappedWidth = 100 // a longer line was not wrapped by hand
	minStutter   = 5   // letters; "the theory" is no stutter
)

// asides are how talk of the interruption begins, as letters returns it.
var asides = []string{
	"sorryfortheinterruption", "sorryabouttheinterruption", "apologiesfortheinterruption", "iapologizefortheinterruption",
	"sorrycontinuing", "continuingfromwhere", "hereistherestofmy", "herestherestofmy", "hereisthecontinuation", "heresthecontinuation",
	"asiwassaying", "herestherevisedanswer", "herestherevisedresponse",
}

// reader looks at the text after a repeat, and notes when an answer depends on
// text that has not come yet. So a verdict waits only while there is a doubt.
type reader struct {
	rest string
	more bool
	wait bool
}

func (r *reader) begins(text, with string) bool {
	r.wait = r.wait || r.more && len(text) < len(with) && strings.HasPrefix(with, text)
	return strings.HasPrefix(text, with)
}

// drop removes the first of the marks that the text begins with.
func (r *reader) drop(marks ...string) bool {
	for _, mark := range marks {
		if r.begins(r.rest, mark) {
			r.rest = r.rest[len(mark):]
			return true
		}
	}
	return false
}

// goOn judges the text after the repeat, and says how much more of it to drop.
func (j *Join) goOn(rest string, next Next) (Kind, int) {
	r := reader{rest: rest, more: next == More}
	kind := j.judge(&r, next)
	switch {
	case !r.wait:
		return kind, len(rest) - len(r.rest)
	case len(rest) > len(j.said)+len(j.trail)+maxSpace:
		return Misfit, 0
	}
	return Undecided, 0
}

func (j *Join) judge(r *reader, next Next) Kind {
	wrapped, closed := false, true
	if j.asked != nil {
		wrapped, closed = r.unwrap(j.repeat.wrap)
	}
	body := trimLeft(r.rest)
	if r.more && !utf8.FullRuneInString(body) {
		r.wait = true
		return Undecided
	}
	if body == "" {
		if !j.mayStop(next) {
			return Unfinished
		}
		r.rest = r.rest[commonPrefix(r.rest, j.trail):]
		return NothingAdded
	}
	if !closed || j.asked != nil && (j.strays(r, wrapped) || j.saysItAgain(r, wrapped) || j.talksOfTheCut(r)) || !j.dropTrail(r) {
		return Misfit
	}
	return j.repeat.kind
}

func (j *Join) mayStop(next Next) bool {
	if j.asked == nil {
		// The model chose to stop with its own text before it, as it might have without the cut.
		return next != End || !inFence(j.said)
	}
	return next == Cutoff || j.complete || canEnd(j.said, j.trail, next)
}

// unwrap drops the marks that close the repeat, and reports whether there were
// any, and whether all that were due came.
func (r *reader) unwrap(w wrapping) (wrapped, closed bool) {
	before := len(r.rest)
	if w.dots {
		r.drop(ellipses...)
	}
	for _, closer := range w.closers {
		if !r.drop(closer) {
			return true, false
		}
	}
	r.drop(closeTag)
	return len(r.rest) < before, true
}

// strays reports whether the model treated the repeat as a thing apart, so that
// the space or the words that belong at the cut are unknown.
func (j *Join) strays(r *reader, wrapped bool) bool {
	space, body := leadingSpace(r.rest), trimLeft(r.rest)
	last, first := lastRune(j.said), firstRune(body)
	line, word := lastLine(j.said), lastWord(j.said)
	newline := strings.Contains(space, "\n") && !strings.Contains(j.trail, "\n")
	inWord := wordy(last) && j.trail == ""
	dots := r.begins(body, "...") || r.begins(body, "…")
	wrap := j.repeat.wrap

	switch {
	case r.begins(body, closeTag) || r.begins(body, openTag):
		return !strings.Contains(j.said, openTag)
	case wrap.reopened && (r.begins(body, "```") || r.begins(body, "~~~")):
		return true // the fence may only have been around the quote
	case wrap.recased && space == "" && wordy(first):
		return true
	case wrapped && canEnd(j.said, "", End):
		return dots || space == "" && !unspaced(first)
	case wrapped:
		// Was it "out" and "of", or "reconcil" and "iation"?
		unsure := space == "" && wordy(first) && !unspaced(first) || space != "" && (wrap.dots || unspaced(last) || unicode.IsDigit(last))
		return dots || newline || inFence(j.said) || unsure || word != "" && r.begins(body, word)
	case newline && dangling.MatchString(line):
		return r.leavesLine(line, space, body)
	case inFence(j.said):
		return false
	case neverLast.MatchString(line) && space == "" && (r.begins(body, ". ") || r.begins(body, ".\n") || body == "."):
		return true
	case newline && (clause.MatchString(line) || inListSentence(j.said)):
		return strings.Count(space, "\n") > 1
	case !sentence.MatchString(line):
		return false
	case newline:
		return strings.Count(space, "\n") > 1 || len(line) > wrappedWidth
	}
	return dots || inWord && space != "" && len(word) >= minStutter && r.beginsWithLonger(body, word)
}

// leavesLine reports whether a new line is something else than the rest of a wrapped one.
func (r *reader) leavesLine(line, space, body string) bool {
	for _, comment := range []string{"# ", "// ", "-- "} {
		if strings.HasPrefix(trimLeft(line), comment) {
			return !r.begins(body, comment)
		}
	}
	const marker = len("99. ")
	r.wait = r.wait || r.more && len(body) < marker
	return strings.Count(space, "\n") > 1 || listItem.MatchString(head(body, marker))
}

// beginsWithLonger reports whether the first word of text is word and more letters.
func (r *reader) beginsWithLonger(text, word string) bool {
	if !r.begins(text, word) {
		return false
	}
	after := text[len(word):]
	r.wait = r.wait || r.more && !utf8.FullRuneInString(after)
	return wordy(firstRune(after))
}

// saysItAgain reports whether the quote, or the whole text, comes a second time
// in mid-sentence. A third time shows that the answer itself is repetitive.
func (j *Join) saysItAgain(r *reader, wrapped bool) bool {
	if !wrapped && !wordy(lastRune(j.said)) {
		return false
	}
	space, body := leadingSpace(r.rest), trimLeft(r.rest)
	for _, unit := range []string{j.asked.quote.want, j.said} {
		if len(unit) < minProof && !wrapped || !strings.HasPrefix(unit, head(body, min(len(unit), minProof))) || j.asked.repetitive || !r.begins(body, unit) {
			continue
		}
		after := body[len(unit):]
		return wrapped || strings.Count(space, "\n") > 1 || !r.begins(after, space+head(unit, minProof)) && (space != "\n" || !r.begins(after, space))
	}
	return false
}

func (j *Join) talksOfTheCut(r *reader) bool {
	texts := []string{r.rest}
	if len(j.said) < minProof {
		texts = append(texts, j.said+r.rest) // "I" is also how "I apologize" begins
	}
	for _, text := range texts {
		near := reader{more: r.more && len(text) < maxAside}
		words := letters(head(text, maxAside))
		for _, aside := range asides {
			if near.begins(words, aside) {
				return true
			}
		}
		r.wait = r.wait || near.wait
	}
	return false
}

// dropTrail drops the space that the agent already has. The model never saw
// that space, so it may have gone another way, which fails unless it reads the same.
func (j *Join) dropTrail(r *reader) bool {
	if r.drop(j.trail) {
		return true
	}
	space := leadingSpace(r.rest)
	had, has := strings.Count(j.trail, "\n"), strings.Count(space, "\n")
	switch {
	case strings.TrimSpace(j.trail) != "":
		return false
	case j.said == "":
		r.rest = r.rest[commonPrefix(space, j.trail):]
	case has > had:
		r.rest = strings.SplitAfterN(r.rest, "\n", had+1)[had]
	case has > 0:
		r.rest = r.rest[len(space)-len(lastLine(space)):]
		return r.drop(lastLine(j.trail))
	case space == "" || had > 0 && !canEnd(j.said, "", End):
		return false
	default:
		r.rest = r.rest[len(space):]
	}
	return true
}
