package multiagent

import (
	"encoding/base64"
	"slices"
	"strings"
)

// maxJournal is some 100,000 tokens of one answer, at an event a token.
const maxJournal = 16 << 20

// journal keeps a request's events, decoded and end to end, which makes them
// one message. That is all the work that an unbroken stream pays for resuming.
type journal struct {
	events  message
	texts   strings.Builder // the latest texts, so that each needs no allocation of its own
	encoded []byte          // room for the event being decoded
	// delivered is how much of it the client has. Past maxJournal, events are counted and not kept.
	delivered, length int
}

// decode records the event in an SSE data field, and returns it.
func (j *journal) decode(encoding *base64.Encoding, data string) (_ message, ok bool) {
	if strings.Contains(data, "\n") { // Go's decoder skips a line break, and the client's does not
		return nil, false
	}
	if j.delivered > maxJournal {
		j.events = nil
	}
	from := len(j.events)
	j.encoded = append(j.encoded[:0], data...)
	events, err := encoding.AppendDecode(j.events, j.encoded)
	if err != nil {
		return nil, false
	}
	j.events, j.length = events, j.length+len(events)-from
	return slices.Clip(events[from:]), true
}

func (j *journal) text(text message) string {
	const block = 1 << 10
	if j.texts.Cap()-j.texts.Len() < len(text) {
		j.texts.Reset()
		j.texts.Grow(max(block, len(text)))
	}
	from := j.texts.Len()
	j.texts.Write(text)
	return j.texts.String()[from:]
}

func (j *journal) record(event message) {
	j.events, j.length = append(j.events, event...), j.length+len(event)
}

// replace puts another event in place of the last.
func (j *journal) replace(last, with message) {
	j.events, j.length = j.events[:len(j.events)-len(last)], j.length-len(last)
	j.record(with)
}

// given returns the events that the client has, unless they are too many.
func (j *journal) given() (_ message, ok bool) {
	if j.delivered > maxJournal {
		return nil, false
	}
	return slices.Clip(j.events[:j.delivered]), true
}

func (j *journal) discardUndelivered() {
	j.events, _ = j.given()
	j.length = j.delivered
}
