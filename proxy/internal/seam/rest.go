package seam

import (
	"strings"
	"unicode"
)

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

// drop removes a mark, if the text begins with it.
func (r *reader) drop(mark string) bool {
	ok := r.begins(r.rest, mark)
	r.rest = strings.TrimPrefix(r.rest, mark)
	return ok
}

// judgeRest judges the text after the repeat, and says how much more of it to drop.
func (j *Join) judgeRest(rest string, next Next) (Kind, int) {
	r := reader{rest: rest, more: next == More}
	switch kind := j.verdict(&r, next); {
	case !r.wait:
		return kind, len(rest) - len(r.rest)
	case len(rest) > len(j.said)+len(j.trail)+maxSpace:
		return Misfit, 0
	}
	return Undecided, 0
}

func (j *Join) verdict(r *reader, next Next) Kind {
	closed := r.drop(j.repeat.closers)
	wrapped := j.search != nil && r.drop(closeTag) || j.repeat.closers != ""
	filter := j.Filter()
	if !filter.Feed(r.rest) {
		return Parroted
	}
	added := r.rest[:len(r.rest)-filter.pendingTag()]
	grew := hasAlphanumeric(added)
	r.wait = r.wait || r.more && !grew

	switch {
	case !grew && !j.mayStop(added, filter != nil && filter.marked, next):
		return Unfinished
	case trimLeft(added) == "":
		r.rest = r.rest[commonPrefix(added, j.trail):]
		return NothingAdded
	case !closed || j.search != nil && (j.strays(r, wrapped) || j.saysItAgain(r)) || !j.dropTrail(r):
		return Misfit
	}
	return j.repeat.kind
}

// mayStop reports whether the text may stop with no letter or digit added. A model that merely stops
// may have taken the message for a request to repeat the words. One that goes on to a tool call has not.
func (j *Join) mayStop(added string, marked bool, next Next) bool {
	return next == Cutoff || j.callLost || marked && !inFence(j.said+added) || next == Call && endsSentence(j.said+added)
}

// strays reports whether the model treated the repeat as a thing apart, so that
// the space or the words that belong at the cut are unknown.
func (j *Join) strays(r *reader, wrapped bool) bool {
	space, body := leadingSpace(r.rest), trimLeft(r.rest)
	last, first := lastRune(j.said), firstRune(body)
	glued := space == "" && alphanumeric(first) && !unspaced(first)
	breaks := strings.Count(space, "\n")
	switch {
	case j.repeat.reopened && (r.begins(body, "```") || r.begins(body, "~~~")):
		return true // the fence may only have been around the quote
	case (r.begins(body, "...") || r.begins(body, "…")) && (wrapped || j.repeat.dots || unicode.IsLetter(last) && !inFence(j.said)):
		return true
	case wrapped: // was it "out" and "of", or "reconcil" and "iation"?
		return glued || !endsSentence(j.said) && (breaks > 0 || space != "" && (unspaced(last) || unicode.IsDigit(last)))
	}
	return j.repeat.recased && glued || breaks > 1 && !strings.Contains(j.trail, "\n") && inSentence(j.said)
}

// saysItAgain reports whether the quote, or the whole text, comes a second time in mid-sentence.
func (j *Join) saysItAgain(r *reader) bool {
	body, quote := trimLeft(r.rest), j.search.quote
	return alphanumeric(lastRune(j.said)) && len(quote) >= minProof && !periodic(quote) && (r.begins(body, quote) || r.begins(body, j.said))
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
	case has > had:
		r.rest = strings.SplitAfterN(r.rest, "\n", had+1)[had]
	case has > 0:
		r.rest = r.rest[len(space)-len(lastLine(space)):]
		return r.drop(lastLine(j.trail))
	case space == "" || had > 0 && !endsSentence(j.said):
		return false
	default:
		r.rest = r.rest[len(space):]
	}
	return true
}
