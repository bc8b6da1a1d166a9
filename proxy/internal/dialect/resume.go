package dialect

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"agent-sidecar/proxy/internal/seam"
	"agent-sidecar/proxy/internal/upstream"
)

// Method says how an attempt relates to the original request.
type Method string

// The methods.
const (
	Original     Method = "original"     // the agent's request, byte for byte
	Cursor       Method = "cursor"       // the same generation, read on from a position
	Native       Method = "native"       // the protocol's own resume request
	Prefill      Method = "prefill"      // the delivered text as the start of the answer
	Continuation Method = "continuation" // the delivered text, and a message that asks for the rest
	Replay       Method = "replay"       // the agent's request, whose answer must begin with the delivered text
)

// Regenerates reports whether the method joins a second generation to the first.
func (m Method) Regenerates() bool { return m == Prefill || m == Continuation || m == Replay }

// Repeat says after which failures another generation may be started.
type Repeat uint8

// The rules, from the loosest.
const (
	Always    Repeat = iota
	IfRefused        // the request never arrived, or was turned away with a 4xx, 503 or 529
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

// TrimmedText returns the delivered text as the assistant's message, which may not end in space.
func (c Cut) TrimmedText() string { return strings.TrimRightFunc(c.Text, unicode.IsSpace) }

// Message returns the user message that asks for the rest.
func (c Cut) Message() string {
	var names []string
	for _, call := range c.Discarded {
		names = append(names, call.Name)
	}
	return seam.Message(c.Text, names)
}

// Remaining lowers an output limit by what the delivered text has used of it. Claude wants it above the thinking budget.
func (c Cut) Remaining(limit, thinkingBudget int64) int64 {
	const floor = 64 // the count is an estimate, so leave room to finish a sentence
	repeated := Tokens(len(seam.Quote(c.Text)))
	return min(limit, max(max(limit-Tokens(len(c.Text)), floor)+repeated, thinkingBudget+1))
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

// Regenerate returns the request for a second generation, or names the obstacle. Extend adds the delivered
// text to a copy of the body. It is not asked where the agent has no text yet, or the text is structured.
func (b *Base) Regenerate(cut Cut, hasHistory bool, extend func(*Object) Resumption) (Resumption, string) {
	switch body := b.Req.Editable(); {
	case b.About.Obstacle != "":
		return Resumption{}, b.About.Obstacle
	case body == nil:
	case cut.TrimmedText() == "":
		return Resumption{Method: Continuation, Request: b.Req.Request}, ""
	case b.About.Structured:
		return b.Req.Replay(cut), ""
	case hasHistory:
		return extend(body), ""
	}
	return Resumption{}, UnreadableBody
}

// Replay returns the resumption that sends the same request, whose answer must begin with the delivered text.
func (r Request) Replay(cut Cut) Resumption {
	return Resumption{Method: Replay, Request: r.Request, Seam: seam.AfterReplay(cut.Text)}
}

// Message returns a message whose content is a list of parts, under a key of the protocol's.
func Message(role, key, earlier string, parts ...upstream.Body) upstream.Body {
	return slices.Concat(upstream.Body{`{"role":"` + role + `","` + key + `":`}, Array(earlier, parts...), upstream.Body{"}"})
}

// TextPart returns a part that has only a text.
func TextPart(text string) upstream.Body { return upstream.Body{`{"text":`, Quote(text), "}"} }
