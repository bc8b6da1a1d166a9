package dialect

import (
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/recovery"
)

// Kind tells the relay how to hold an event.
type Kind uint8

// The kinds. From Heartbeat to Tool, each outranks the one before in an event that holds both.
const (
	// Passive waits for the next Content, or for the end. It is the kind of
	// block starts and ends, server-side tools, and whatever is unknown.
	Passive Kind = iota
	// Heartbeat is a sign of life that is no progress.
	Heartbeat
	// Opening is held like Passive, and is not yet content.
	Opening
	// Reasoning is held like Passive, and dropped from a second generation.
	Reasoning
	// Content is delivered as it arrives, with all that was held before it.
	Content
	// Tool is part of a call that the agent runs. It and all after it wait for the end.
	Tool
	// Error fails the attempt, and is never delivered as it is.
	Error
)

// Ending says whether an event ends the answer.
type Ending uint8

// The endings.
const (
	// Finish means that the answer is whole, unless more content follows.
	Finish Ending = iota + 1
	// Terminal means that the answer is whole and nothing follows.
	Terminal
)

// Event is a classified event.
type Event struct {
	framing.Event
	// Text is the answer's text in this event, decoded. At a seam the relay may
	// shorten it from the front. It sets Trimmed on all events up to the last that it shortens.
	Text string
	// Clipped is how many bytes the relay has taken from the end of Text.
	Clipped int
	Fault   *Fault // for Error
	// Output is how many bytes the model generated in this event, of any kind.
	Output int
	// Index and Tag carry what Read found out to Write. The relay ignores them.
	Index   int
	Tag     uint8
	Kind    Kind
	Ends    Ending
	Trimmed bool
	// Open means that an agent whose stream stopped here would hold half of
	// something that cannot be continued, such as a reasoning block.
	Open bool
}

// Failed returns the event for an error in a stream.
func Failed(raw framing.Event, f Fault) Event {
	return Event{Event: raw, Kind: Error, Fault: &f}
}

// Broke returns the event for a breach of the protocol.
func Broke(raw framing.Event, cause recovery.Cause, message string) Event {
	return Failed(raw, Broken(cause, message))
}
