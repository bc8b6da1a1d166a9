// Package seam joins a continuation to the text that an agent already has.
//
// A continuation counts only when it shows where it belongs, by repeating the
// end of that text and going straight on. Every doubt is a failure, which costs
// another attempt; a wrong guess would reach the agent as the model's answer.
//
// The work has two steps. A search finds the repeat (search.go, preamble.go),
// and then what follows the repeat is checked (rest.go, ending.go).
package seam

import "strings"

// Join compares one continuation with the delivered text.
type Join struct {
	said, trail string // see split
	complete    bool   // a tool call had begun, so the text needs nothing more

	asked  *search // nil unless a message asked for the repeat
	echo   prefix  // what a replay must send again, or a prefill's server may
	replay bool
	repeat *repeat // once it is found
}

// repeat is the part of a continuation that the agent already has.
type repeat struct {
	kind Kind
	end  int
	wrap wrapping
}

// AfterMessage expects the answer to Message(delivered, …).
func AfterMessage(delivered string) *Join {
	j := AfterPrefill(delivered, false)
	if j.said != "" {
		j.asked = newSearch(j.said)
	}
	return j
}

// AfterPrefill expects a server that goes on from the delivered text, less its
// trailing space. With echo, the server may send that text again first.
func AfterPrefill(delivered string, echo bool) *Join {
	j := &Join{}
	if j.said, j.trail = split(delivered); echo {
		j.echo.want = j.said
	}
	return j
}

// AfterReplay expects the answer to the original request, which counts only
// if it begins with exactly the delivered text.
func AfterReplay(delivered string) *Join {
	return &Join{echo: prefix{want: delivered}, replay: true}
}

// CallLost tells j whether a tool call had begun after the delivered text. That
// text is then whole, however it ends, and the call alone will do. It returns j.
func (j *Join) CallLost(lost bool) *Join {
	j.complete = lost
	return j
}

// Feed takes all of the continuation's text so far, and what follows it. The
// kind is Undecided only before More. If it is proved, skip is how many bytes
// to drop from the start of text. Once Feed has decided, j is spent.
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
		kind, skip = j.goOn(text[j.repeat.end:], next)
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
	switch j.echo.feed(text); {
	case j.echo.whole():
		return Restart, j.echo.n
	case j.echo.n == len(text) && next == More:
		return Undecided, 0
	case j.echo.n == len(text) && next == Cutoff:
		return NothingAdded, len(text)
	}
	return Reworded, 0
}

func (j *Join) find(text string, next Next) (*repeat, Kind) {
	if j.asked != nil {
		return j.asked.find(text, next == More)
	}
	body := trimLeft(text)
	switch j.echo.feed(body); {
	case j.echo.want == "":
	case j.echo.whole():
		return &repeat{kind: Exact, end: len(text) - len(body) + len(j.said)}, Undecided
	case j.echo.n == len(body) && next == More && len(text)-len(body) <= maxSpace:
		return nil, Undecided
	case j.echo.n >= minAnchor && !strings.Contains(j.said[1:], j.said[:j.echo.n]):
		return nil, Reworded // too much of the opening for chance, yet no echo
	}
	return &repeat{kind: Exact}, Undecided
}

// needsNoText reports whether a continuation that proved nothing is of use without its text.
func (j *Join) needsNoText(text string, next Next) bool {
	text = strings.TrimSpace(text)
	switch next {
	case Call:
		return j.complete || text == "" && canEnd(j.said, j.trail, next)
	case Cutoff:
		return j.complete || strings.HasPrefix(j.said, text) || j.asked != nil && strings.HasPrefix(j.asked.quote.want, text)
	}
	return false
}

// prefix follows a growing text for as long as it agrees with want.
type prefix struct {
	want string
	n    int // bytes that agree
}

func (p *prefix) feed(text string) {
	if p.n < len(text) {
		p.n += commonPrefix(p.want[p.n:], text[p.n:])
	}
}

func (p *prefix) whole() bool { return p.n == len(p.want) }
