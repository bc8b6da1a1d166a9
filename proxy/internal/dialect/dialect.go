// Package dialect is what the relay needs to know about a protocol.
//
// A dialect says what each event is, builds the request that resumes an
// answer, rewrites events after a splice, and writes its keep-alive and its
// error. Holding, budgets, timers and telemetry belong to the relay.
package dialect

import (
	"net/http"

	"agent-sidecar/internal/agents"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/proxy/internal/upstream"
)

// Operations, as the GenAI conventions name them where they can.
const (
	OpChat        = "chat"
	OpGenerate    = "generate_content"
	OpEmbeddings  = "embeddings"
	OpCountTokens = "count_tokens"
)

// Dialect is one protocol.
type Dialect struct {
	Name string
	// Framing is that of its streams. Nil means server-sent events.
	Framing framing.Framing
	// Match returns the operation of a POST, or "". The request has no body yet.
	Match func(upstream.Request) string
	// Operation is assumed when a route names the dialect and Match finds nothing.
	// If it is empty, such a request is passed through.
	Operation string
	// KeyHeader is where the protocol usually carries an API key. Empty means Authorization.
	KeyHeader string
	// ErrorBody words one of the sidecar's own errors as the protocol would. Nil means OpenAIError.
	ErrorBody func(status int, message string) string
	// Open begins a call. It is on the way to the first token, so it should read little of the body.
	Open func(Request) Call
}

// Request is what the agent sent. Nothing in it may be changed in place.
type Request struct {
	// The body is decoded and in one piece, and the path is the one on the route's first upstream.
	upstream.Request
	Operation string
	Framing   framing.Framing
	Quirks    agents.Quirks

	// The route's settings.
	Prefill   string // a value of proxy.Prefill
	TrustDone bool
	// Local turns a URL of the upstream's into the one under which the agent reaches it.
	Local func(url string) string
	// Joined takes what later requests need to know of an answer that the server has stored only half of.
	Joined func(record []byte)
}

// JSON returns the body.
func (r Request) JSON() string { return r.Body.String() }

// Call follows one request through its attempts. Its methods are called one at a time.
//
// It keeps two states apart: what the upstream sent, of which the relay may discard any tail, and what the agent gets.
type Call interface {
	Info() Info
	// Begin is called before each attempt.
	Begin(Start)

	// These follow what the upstream sends.

	// Opened is told the headers of a response that is no refusal.
	Opened(http.Header)
	// Read classifies an event as it arrives. In a model's answer, data that begins as a JSON object is one.
	Read(framing.Event) Event
	// Complete reports whether a clean EOF now is a proper ending, though no event said so.
	Complete() bool
	// Answer reads a whole, valid JSON answer, and returns the error in it, if any.
	Answer(body string) *Fault
	// Refusal reads an error response.
	Refusal(status int, header http.Header, body string) Fault
	// Summary describes what the current attempt has read so far.
	Summary() Summary

	// These follow what the agent gets.

	// Write appends an event as the agent is to see it, which may be nothing.
	// Events come in order, but without the reasoning of a second generation.
	Write(out []byte, ev *Event) []byte
	// Trailer appends what is missing when an answer has finished but its terminal event never came.
	Trailer(out []byte) []byte
	// KeepAlive appends something that the protocol's clients count as life, and ignore.
	KeepAlive(out []byte) []byte
	// Fail appends the protocol's error event. If clean is false, the connection is aborted after it.
	Fail(out []byte, f Fault) (_ []byte, clean bool)
	// Kept returns how many bytes the call holds on to, where that can be many.
	Kept() int64

	// These change nothing, since the loop may not do as they say.

	// Repeat says when another generation may be started, and else names the obstacle.
	Repeat() (Repeat, string)
	// Reconnect returns a request that reads on in the same generation, after
	// the last event written, if there is one. It is tried before anything else.
	Reconnect() (Resumption, bool)
	// Resume returns a request for the rest of a partly delivered answer, or names the obstacle.
	Resume(Cut) (Resumption, string)
}

// A UsageAsker is a Call whose server may report usage only if it is asked to.
type UsageAsker interface {
	// AskUsage returns the current attempt's request with that option, unless it has it or needs none.
	// What the option adds to the answer is kept from the agent, until AskUsage is called with ask false.
	AskUsage(req upstream.Request, ask bool) (_ upstream.Request, asked bool)
}

// Info is what a request's body says about it.
type Info struct {
	Model        string
	Stream       bool
	MaxTokens    int64
	Conversation string
	// Opener is the text of the first user message, in any form that later requests repeat.
	Opener []string
	// History is the request's messages, as JSON.
	History string
	Side    bool
	// Structured means that the answer must fit a schema or a grammar, so no model can be asked to go on from a part of it.
	Structured bool
	// Obstacle names what rules out a second generation for this request, if anything does.
	Obstacle string
	// Tools is whether the request declares any, or the server has them on its behalf.
	Tools bool
	// Results are the tool results that follow the model's last message, and UserSpoke whether a user's message does.
	Results   []ToolResult
	UserSpoke bool
	// Terms are those that the request asks for, until an answer says which it got.
	Terms Terms
	// Unreported means that the answer will never say what it used.
	Unreported bool
	// FailInStream asks for a spent budget, or a 401 during a recovery, to be told by Fail even
	// before any headers were sent. It is for clients that would retry the one and give up at the other.
	FailInStream bool
	// Volatile is a part of the body that may read differently when the agent sends the same request again.
	Volatile string
}

// Summary describes an attempt's answer.
type Summary struct {
	ID, Model, FinishReason string
	// Usage is the answer's own count, which agents size their context by.
	Usage Usage
	// Uncounted is what is billed beside it, such as a compaction.
	Uncounted Usage
	// Shares are the parts of Uncounted that are priced apart.
	Shares   []Share
	Calls    []ToolCall // those that the agent is to run
	TurnOver bool
	// CutShort means that a limit or a refusal ended the answer, and not the model.
	CutShort bool
	// HalfCall means that a call's arguments have begun and not ended, whatever
	// the finish reason says. UnsureCall means that nothing shows whether they have.
	HalfCall, UnsureCall bool
}

// Judge sets what the finish reason means. The protocols name them differently, and gateways mix the names.
func (s *Summary) Judge() {
	switch s.FinishReason {
	case "end_turn", "stop_sequence", "stop":
		s.TurnOver = len(s.Calls) == 0
	case "refusal", "content_filter", "content_filtered", "guardrail_intervened":
		s.TurnOver, s.CutShort = len(s.Calls) == 0, true
	case "max_tokens", "length", "model_length", "model_context_window_exceeded", "pause_turn", "server_timeout":
		s.CutShort = true
	}
}

// ToolCall is a call that the agent is to run.
type ToolCall struct {
	ID, Name  string
	Arguments []byte
}

// MaxArguments is how much of a call's arguments is kept.
const MaxArguments = 1 << 20

// Add appends a piece of the arguments.
func (c *ToolCall) Add(piece string) {
	c.Arguments = append(c.Arguments, piece[:min(len(piece), MaxArguments-len(c.Arguments))]...)
}

// ToolResult is what a call returned.
type ToolResult struct {
	// Each protocol gives at least one of ID and Name. Content is JSON, and part of the request's body.
	ID, Name, Content string
	// Running means that the call goes on, and that this is only how far it has got.
	Failed, Running bool
}
