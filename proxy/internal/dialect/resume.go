package dialect

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"agent-sidecar/proxy/internal/seam"
	"agent-sidecar/proxy/internal/upstream"
)

// Method says how an attempt relates to the original request. The values are those of proxy.Method.
type Method string

// The methods.
const (
	Original     Method = "original"
	Cursor       Method = "cursor"
	Native       Method = "native"
	Prefill      Method = "prefill"
	Continuation Method = "continuation"
	Replay       Method = "replay"
)

// Regenerates reports whether the method joins a second generation to the first.
func (m Method) Regenerates() bool { return m == Prefill || m == Continuation || m == Replay }

// Repeat says after which failures another generation may be started.
type Repeat uint8

// The rules, from the loosest.
const (
	Always    Repeat = iota
	IfRefused        // the request never arrived, or was turned away with 408, 429, 503 or 529
	IfUnsent         // the request never arrived
)

// Obstacles that several dialects share.
const (
	ServerTool     = "server_tool"
	Logprobs       = "logprobs"
	SeveralChoices = "several_choices"
	StoredResponse = "stored_response"
	PassiveRequest = "passive_request"
	MayHaveArrived = "may_have_arrived"
	UnreadableBody = "unreadable_request"
)

// Start describes the attempt that is about to be sent.
type Start struct {
	Method Method
	// Spliced is whether the agent already has part of the answer.
	Spliced bool
	Text    string // all the text delivered so far
	First   Usage  // as far as the attempt that began the delivery reported it
	Added   int    // bytes by which this request is longer than the original
}

// Joined turns this attempt's usage into that of the answer as the agent sees
// it. Agents size their context by the input count, so it stays the first attempt's.
func (s Start) Joined(last Usage) Usage {
	if !s.Spliced || s.Method == Cursor {
		return last
	}
	u := s.First
	if u.Input == 0 {
		u.Input = max(last.Input-Tokens(max(s.Added, 0)), min(last.Input, 1))
		u.CacheRead = min(last.CacheRead, u.Input)
		u.CacheWrite = min(last.CacheWrite, u.Input-u.CacheRead)
	}
	u.Output, u.Reasoning, u.Estimated = last.Output+Tokens(len(s.Text)), last.Reasoning, true
	return u
}

// Resumption is a request for the rest of an answer.
type Resumption struct {
	Method Method
	// Request's path is one on the route's first upstream, like the original's.
	// If it leaves that upstream's base path, the fallbacks get it as it is.
	Request upstream.Request
	// Seam, if not nil, trims what the new text repeats.
	Seam *seam.Join
	// SameUpstream rules out the fallbacks. A Cursor implies it.
	SameUpstream bool
	// Wait is how long the server has asked a client to stay away.
	Wait time.Duration
}

// Cut is the state of an answer that broke.
type Cut struct {
	Text string // all the text delivered so far
	// Discarded are the tool calls that had begun, and that the agent never saw.
	Discarded []ToolCall
	// Refused are the methods that the upstream has rejected for this request.
	Refused []Method
}

// MayPrefill reports whether prefill suits this cut. It cannot say that a tool call is due.
func (c Cut) MayPrefill() bool {
	return len(c.Discarded) == 0 && !slices.Contains(c.Refused, Prefill)
}

// Said returns the delivered text as the assistant's message, which may not end in space.
func (c Cut) Said() string { return strings.TrimRightFunc(c.Text, unicode.IsSpace) }

// Message returns the user message that asks for the rest.
func (c Cut) Message() string {
	var names []string
	for _, call := range c.Discarded {
		names = append(names, call.Name)
	}
	return seam.Message(c.Text, names)
}

// Remaining lowers an output limit by what the delivered text has used of it.
func (c Cut) Remaining(limit int64) int64 {
	const floor = 64 // the count is an estimate, so leave room to finish a sentence
	repeated := Tokens(len(seam.Quote(c.Text)))
	return min(limit, max(limit-Tokens(len(c.Text)), floor)+repeated)
}

// Editable returns the body for editing, or nil unless it is a JSON object.
func (r Request) Editable() *Object {
	if body := strings.TrimSpace(r.JSON()); strings.HasPrefix(body, "{") && ValidJSON(body) {
		return Split(body)
	}
	return nil
}

// With returns a resumption that sends the request with another body.
func (r Request) With(method Method, body *Object, join *seam.Join) Resumption {
	out := r.Request
	out.Body = body.Pieces()
	return Resumption{Method: method, Request: out, Seam: join}
}

// Continue returns the resumption that sends a body which ends in cut.Message.
func (r Request) Continue(body *Object, cut Cut) Resumption {
	return r.With(Continuation, body, seam.AfterMessage(cut.Text, len(cut.Discarded) > 0))
}

// Again returns the resumption that sends the same request. It suits an answer of which the agent
// has no text yet, and text that no model can be asked to go on from, such as structured output.
func (r Request) Again(cut Cut) Resumption {
	if cut.Said() == "" {
		return Resumption{Method: Continuation, Request: r.Request}
	}
	return Resumption{Method: Replay, Request: r.Request, Seam: seam.AfterReplay(cut.Text)}
}
