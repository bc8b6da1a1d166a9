package dialect

import (
	"slices"
	"strings"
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
)

// Regenerates reports whether the method shows the model text as if it had written it.
func (m Method) Regenerates() bool { return m == Prefill || m == Continuation }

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
	ServerTool       = "server_tool"
	StructuredOutput = "structured_output"
	SeveralChoices   = "several_choices"
	StoredResponse   = "stored_response"
	PassiveRequest   = "passive_request"
	UnreadableBody   = "unreadable_request"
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
	Seam *seam.Seam
	// SameUpstream rules out the fallbacks. A Cursor implies it.
	SameUpstream bool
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

// Message returns the user message that asks for the rest. Join its answer with seam.AfterMessage.
func (c Cut) Message() string {
	var m strings.Builder
	m.WriteString("The connection dropped while you were writing your last message. It was received up to these words:\n\n")
	m.WriteString("<last_words>" + seam.Anchor(c.Text) + "</last_words>\n\n")
	m.WriteString("Begin your reply by repeating those words exactly, without the tags, then carry on as if nothing had happened. ")
	m.WriteString("Repeat nothing else, and do not mention the interruption.")
	if len(c.Discarded) > 0 {
		m.WriteString(" You had begun " + c.discardedCalls() + ", which was lost and has not run. Make it again in full.")
	}
	return m.String()
}

func (c Cut) discardedCalls() string {
	var names []string
	for _, call := range c.Discarded {
		if call.Name != "" && !slices.Contains(names, call.Name) {
			names = append(names, call.Name)
		}
	}
	if len(names) == 0 {
		return "a tool call"
	}
	return "a tool call (" + strings.Join(names, ", ") + ")"
}

// Remaining lowers an output limit by what the delivered text has used of it.
func (c Cut) Remaining(limit int64) int64 {
	const floor = 64 // the count is an estimate, so leave room to finish a sentence
	repeated := Tokens(len(seam.Anchor(c.Text)))
	return min(limit, max(limit-Tokens(len(c.Text)), floor)+repeated)
}

// Editable returns the body for editing, or an obstacle unless it is JSON with an array at the path.
func (r Request) Editable(array string) (Doc, string) {
	if body := Doc(r.JSON()); ValidJSON(string(body)) && body.Get(array).IsArray() {
		return body, ""
	}
	return "", UnreadableBody
}

// With returns a resumption that sends the request with another body.
func (r Request) With(method Method, body Doc, join *seam.Seam) Resumption {
	out := r.Request
	out.Body = []byte(body)
	return Resumption{Method: method, Request: out, Seam: join}
}

// Again returns the resumption of an answer of which the agent has reasoning
// but no text: the same request, whose own reasoning will be dropped.
func (r Request) Again() Resumption { return Resumption{Method: Continuation, Request: r.Request} }
