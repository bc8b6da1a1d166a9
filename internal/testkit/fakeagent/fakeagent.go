// Package fakeagent is the agent's side of each protocol, for tests. Its
// readers are as strict as the strictest real client, and forgive nothing.
package fakeagent

import (
	"errors"
	"strings"

	"github.com/tidwall/gjson"
)

// Protocol is how an agent speaks one protocol.
type Protocol struct {
	Name string
	Path string // with any query
	// Request returns the body of a streaming request.
	Request func(prompt string) string
	// Read checks a stream against the protocol's grammar, and returns as much
	// of the answer as came. The error is a *Failure if the stream ended with
	// the protocol's own error, ErrShort if it just stopped, and else a violation.
	Read func(stream string) (Answer, error)
}

// Answer is what an agent makes of a stream.
type Answer struct {
	ID         string
	Text       string
	TextBlocks int // runs of text that the protocol keeps apart
	Reasoning  string
	Calls      []Call
	Finish     string
	// InputTokens is 0 where the protocol reports none.
	InputTokens int64
	KeepAlives  int
}

// Call is a tool call, whole or not.
type Call struct {
	ID, Name, Arguments string
}

// ErrShort means that a stream stopped with neither an ending nor an error.
var ErrShort = errors.New("the stream stopped short")

// Failure is a protocol's own error.
type Failure struct {
	Message string
}

func (f *Failure) Error() string { return "error in the stream: " + f.Message }

// Event is a server-sent event, or a comment if it has neither name nor data.
type Event struct {
	name, Data string
}

func (e Event) json() (gjson.Result, error) {
	if !gjson.Valid(e.Data) {
		return gjson.Result{}, errors.New("an event is not JSON: " + e.Data)
	}
	return gjson.Parse(e.Data), nil
}

// Events splits a stream, apart from the sidecar's own reader so that each checks the other.
func Events(stream string) ([]Event, error) {
	var all []Event
	for stream != "" {
		block, rest, whole := strings.Cut(stream, "\n\n")
		if !whole {
			return all, errors.New("the stream ends in half an event: " + block)
		}
		var ev Event
		for line := range strings.SplitSeq(block, "\n") {
			if value, ok := strings.CutPrefix(line, "event: "); ok {
				ev.name = value
			} else if value, ok := strings.CutPrefix(line, "data: "); ok {
				ev.Data += value
			}
		}
		all, stream = append(all, ev), rest
	}
	return all, nil
}

// reader gathers an answer from events.
type reader interface {
	// read reports whether the event is the last that a stream may have.
	read(*Answer, Event) (last bool, err error)
}

// readAll feeds a stream to a reader.
func readAll(stream string, r reader) (Answer, error) {
	var a Answer
	all, err := Events(stream)
	if err != nil {
		return a, err
	}
	for i, ev := range all {
		last, err := r.read(&a, ev)
		if last && i < len(all)-1 {
			return a, errors.New("an event follows the ending: " + all[i+1].Data)
		}
		if last || err != nil {
			return a, err
		}
	}
	return a, ErrShort
}

func quote(s string) string { return string(gjson.AppendJSONString(nil, s)) }
