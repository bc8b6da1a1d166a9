//go:build linux

package soak_test

import (
	"strings"

	fm "agent-sidecar/internal/testkit/fakemodel"
)

// sequel is how the model takes a continuation message.
type sequel string

const (
	obeys      sequel = "obeys"
	apologises sequel = "apologises first"
	shouts     sequel = "quotes in capitals"
	restarts   sequel = "begins again"
	// These cannot be proved to fit, so they must cost an attempt and reach no agent.
	omitsQuote sequel = "omits the quote"
	skipsAhead sequel = "skips ahead"
	rewords    sequel = "rewords"
	givesUp    sequel = "adds nothing"
)

// fits reports whether the sidecar must be able to join the sequel.
func (s sequel) fits(said, repeat string) bool {
	// A repeat that is not to the letter proves nothing if it is short, or is an indented line without its indent.
	const minProof = 16
	short := len(strings.NewReplacer(" ", "", "\n", "", `"`, "").Replace(repeat)) < minProof
	unindented := !strings.Contains(repeat, "\n") && strings.HasSuffix(strings.TrimSpace(said), "\n "+repeat)
	return s == obeys || s == restarts || s == shouts && !unindented || s == apologises && !unindented && !short
}

// text returns what the model says when it has said some of a text, and is asked to repeat the end of that.
func (s sequel) text(all string, req fm.Request) string {
	said, repeat := req.Said()
	rest := all[min(len(said), len(all)):]
	if s == obeys || s == apologises || s == shouts || s == restarts {
		marker := req.Marker(rest)
		all, rest = all+marker, rest+marker
	}
	switch s {
	case apologises:
		return "Sorry, here is the rest.\n\n" + repeat + rest
	case shouts:
		return strings.ToUpper(repeat) + rest
	case restarts:
		return all
	case omitsQuote:
		return rest
	case skipsAhead:
		return strings.ToValidUTF8(rest[len(rest)/2:], "")
	case rewords:
		return "To put it another way," + rest
	case givesUp:
		return repeat
	}
	return repeat + rest
}

// ending is how a whole answer ends, as compatible servers have it.
type ending string

const (
	proper         ending = "proper"
	brokenOff      ending = "reset after the finish reason"
	closedEarly    ending = "closed after the finish reason"
	noFinishReason ending = "no finish reason"
	finishOnAll    ending = "a finish reason on every chunk"
)

// oddChunks has pairs of what a proper stream has and what an odd one has in its place.
// The odd ones have a space of their own, by which the agent's reader can put them right.
var oddChunks = map[ending][]string{
	noFinishReason: {`"finish_reason":"stop"`, `"finish_reason": null`},
	finishOnAll:    {`"finish_reason":null`, `"finish_reason": "stop"`, `"role":"model"},"index"`, `"role":"model"},"finishReason": "STOP","index"`},
}

// finishMarks are in the event with the finish reason, where a protocol can do without the events after it.
var finishMarks = map[string]string{"chat": `"finish_reason":"`, "anthropic": `"stop_reason":"`, "converse": `"stopReason"`}

// fits reports whether a protocol has room for the ending.
func (e ending) fits(protocol string) bool {
	switch e {
	case brokenOff, closedEarly:
		return finishMarks[protocol] != ""
	case noFinishReason:
		return protocol == "chat"
	}
	return protocol == "chat" || protocol == "gemini"
}

func (e ending) of(turn fm.Turn, protocol string) fm.Turn {
	switch e {
	case proper:
		return turn
	case brokenOff:
		return turn.CutAfter(finishMarks[protocol], fm.Reset)
	case closedEarly:
		return turn.CutAfter(finishMarks[protocol], fm.EOF)
	}
	return turn.Rewrite(strings.NewReplacer(oddChunks[e]...).Replace)
}

// tidy undoes the oddity, which the sidecar passes on and the strict reader would refuse.
func (e ending) tidy(stream string) string {
	// Where finish reasons tell nothing, a cut just before [DONE] is resumed, and so the stream has two last chunks.
	if last := map[ending]string{noFinishReason: `"finish_reason": null`, finishOnAll: `"finish_reason":"stop"`}[e]; last != "" {
		stream = strings.Replace(stream, last, `"finish_reason":null`, max(strings.Count(stream, last)-1, 0))
	}
	for pairs := oddChunks[e]; len(pairs) > 0; pairs = pairs[2:] {
		stream = strings.ReplaceAll(stream, pairs[1], pairs[0])
	}
	return stream
}

// garbage is what a protocol's stream has in place of its ending when a gateway loses its way, or "".
func garbage(protocol string) string {
	switch protocol {
	case "anthropic":
		return "event: message_start\ndata: " + `{"type":"message_start","message":{"id":"msg_again","role":"assistant","content":[]}}` + "\n\n"
	case "chat":
		return `error: {"code":503,"message":"No slot is free.","type":"unavailable_error"}` + "\n\n"
	case "invoke", "converse":
		return "These bytes are no frame."
	}
	return ""
}
