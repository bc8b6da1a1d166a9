package multiagent

import (
	"encoding/base64"
	"slices"
	"strings"
	"unsafe"
)

// maxJournal is some 100,000 tokens of one answer, at an event a token.
const maxJournal = 16 << 20

// journal keeps a request's events, decoded and end to end, which makes them
// one message. That is all the work that an unbroken stream pays for resuming.
// Its bytes never change, so strings may point into it.
type journal struct {
	events message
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
	events, err := encoding.AppendDecode(j.events, unsafe.Slice(unsafe.StringData(data), len(data)))
	if err != nil {
		return nil, false
	}
	j.events, j.length = events, j.length+len(events)-from
	return slices.Clip(events[from:]), true
}

func (j *journal) record(event message) {
	j.events, j.length = append(j.events, event...), j.length+len(event)
}

// replace puts another event in place of the last, which no string points into yet.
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
