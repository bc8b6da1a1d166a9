// Package seam joins a continuation to the text that an agent already has.
//
// A continuation counts only if it repeats the end of that text and adds a letter or a
// digit, or says by a marker that nothing is missing. Every doubt is a failure, which
// costs another attempt; a wrong guess would reach the agent as the model's answer.
//
// A search finds the repeat (search.go), what follows it is checked (rest.go),
// and a filter keeps our own message out of the rest (filter.go).
package seam

import "strings"

// Join compares one continuation with the delivered text.
type Join struct {
	said, trail string // see split
	callLost    bool   // a tool call had begun, so the text needs nothing more

	search *search // nil unless a message asked for the repeat
	echo   string  // what a replay must send again, or a prefill's server may
	replay bool
	repeat *repeat // once it is found
}

// AfterMessage expects the answer to Message. If a tool call was lost, the call alone will do.
func AfterMessage(delivered string, callLost bool) *Join {
	j := AfterPrefill(delivered, false)
	j.search, j.callLost = newSearch(j.said), callLost
	return j
}

// AfterPrefill expects a server that goes on from the delivered text, less its
// trailing space. With echo, the server may send that text again first.
func AfterPrefill(delivered string, echo bool) *Join {
	j := &Join{}
	if j.said, j.trail = split(delivered); echo {
		j.echo = j.said
	}
	return j
}

// AfterReplay expects the answer to the original request, which counts only
// if it begins with exactly the delivered text.
func AfterReplay(delivered string) *Join { return &Join{echo: delivered, replay: true} }

// Feed takes all of the continuation's text so far, and what follows it. The kind is
// Undecided only before More. If it is proved, skip is how many bytes to drop from the
// start of text, and the rest must pass the Filter. Once Feed has decided, j is spent.
//
// How the text is divided between calls does not change what a success contains.
func (j *Join) Feed(text string, next Next) (kind Kind, skip int) {
	if j.replay {
		return j.replayed(text, next)
	}
	if j.repeat == nil {
		j.repeat, kind = j.find(text, next)
	}
	if j.repeat != nil {
		kind, skip = j.judgeRest(text[j.repeat.end:], next)
		skip += j.repeat.end
	}
	switch {
	case kind.Proved():
		return kind, skip
	case kind != Undecided && j.needsNoText(text, next):
		return NothingAdded, len(text)
	}
	return kind, 0
}

func (j *Join) replayed(text string, next Next) (Kind, int) {
	switch soFar := strings.HasPrefix(j.echo, text); {
	case strings.HasPrefix(text, j.echo):
		return Restart, len(j.echo)
	case soFar && next == More:
		return Undecided, 0
	case soFar && next == Cutoff:
		return NothingAdded, len(text)
	}
	return Reworded, 0
}

func (j *Join) find(text string, next Next) (*repeat, Kind) {
	switch body := trimLeft(text); {
	case j.search != nil:
		return j.search.find(text, next == More)
	case j.echo == "":
	case strings.HasPrefix(body, j.echo):
		return &repeat{kind: Exact, end: len(text) - len(body) + len(j.echo)}, Undecided
	case strings.HasPrefix(j.echo, body) && next == More && len(text)-len(body) <= maxSpace:
		return nil, Undecided
	case commonPrefix(body, j.echo) >= minQuote && !strings.Contains(j.echo[1:], body[:commonPrefix(body, j.echo)]):
		return nil, Reworded // too much of the opening for chance, yet no echo
	}
	return &repeat{kind: Exact}, Undecided
}

// needsNoText reports whether a continuation that proved nothing is of use without its text.
func (j *Join) needsNoText(text string, next Next) bool {
	if next == More || j.callLost {
		return next == Call || next == Cutoff
	}
	marked := false
	if j.search != nil {
		answer, thinking := j.search.afterThought(trimLeft(text))
		if f := j.Filter(); !thinking && f.Feed(answer) {
			text, marked = answer[:len(answer)-f.Marker()], f.marked
		}
	}
	text = strings.TrimSpace(text)
	stoppedInRepeat := strings.HasPrefix(j.said, text) || j.search != nil && strings.HasPrefix(j.search.quote, text)
	return text == "" && j.mayStop("", marked, next) || next == Cutoff && stoppedInRepeat
}
