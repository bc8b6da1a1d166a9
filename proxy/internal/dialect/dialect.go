// Package dialect is what the relay loop needs to know about a protocol.
//
// A dialect says what each event is, builds the request that resumes an
// answer, rewrites events after a splice, and writes its keep-alive and its
// error. Holding, budgets, timers and telemetry belong to the loop.
package dialect

import (
	"net/http"
	"unsafe"

	"agent-sidecar/proxy/internal/sse"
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
	// Match returns the operation of a POST to this path and query, or "".
	Match func(path, query string) string
	// Operation is assumed when a route names the dialect and Match finds nothing.
	// If it is empty, such a request is passed through.
	Operation string
	// KeyHeader is where the protocol usually carries an API key.
	KeyHeader string
	// ErrorBody words one of the sidecar's own errors as the protocol would.
	ErrorBody func(status int, message string) string
	// Open begins a call. It is on the way to the first token, so it should read little of the body.
	Open func(Request) Call
}

// Request is what the agent sent. Nothing in it may be changed in place.
type Request struct {
	// The body is decoded, and the path is the one on the route's first upstream.
	upstream.Request
	Operation string
	Prefill   string // the route's profile: a value of proxy.Prefill
}

// JSON returns the body as a string, without a copy.
func (r Request) JSON() string { return unsafe.String(unsafe.SliceData(r.Body), len(r.Body)) }

// Call follows one request through its attempts. Its methods are called one at a time.
//
// It keeps two states apart. Read sees what the upstream sent, of which the
// loop may discard any tail. Write sees only what the agent gets.
type Call interface {
	Info() Info

	// Begin is called before each attempt.
	Begin(Start)
	// Read classifies an event as it arrives.
	Read(sse.Event) Event
	// Write appends an event as the agent is to see it, which may be nothing.
	// Events come in order, but without the reasoning of a prefill or continuation.
	Write(out []byte, ev *Event) []byte
	// Complete reports whether a clean EOF now is a proper ending, though no event said so.
	Complete() bool
	// Trailer appends what is missing when an answer has finished but its terminal event never came.
	Trailer(out []byte) []byte
	// KeepAlive appends something that the protocol's clients count as life, and ignore.
	KeepAlive(out []byte) []byte

	// Answer reads a whole, valid JSON answer, and returns the error in it, if any.
	Answer(body string) *Fault
	// Refusal reads an error response.
	Refusal(status int, header http.Header, body string) Fault
	// Summary describes what the current attempt has read so far.
	Summary() Summary
	// Kept returns how many bytes the call holds on to, where that can be many.
	Kept() int64

	// Repeat says when another generation may be started, and else names the obstacle.
	Repeat() (Repeat, string)
	// Reconnect returns a request that reads on in the same generation, after
	// the last event written, if there is one. It is tried before anything else.
	Reconnect() (Resumption, bool)
	// Resume returns a request for the rest of a partly delivered answer, or
	// names the obstacle. Like Reconnect it changes nothing: the loop may not send it.
	Resume(Cut) (Resumption, string)
	// Fail appends the protocol's error event. If clean is false, the connection is aborted after it.
	Fail(out []byte, f Fault) (_ []byte, clean bool)
}

// Info is what a request says about itself.
type Info struct {
	Model     string
	Stream    bool
	MaxTokens int64
	// Conversation is set where the body names one; headers are the loop's business.
	Conversation string
	// Opener is the text of the first user message, in any form that later requests repeat.
	Opener []string
	Side   bool
	// FailInStream asks for a spent budget, or a 401 during a recovery, to be told by Fail even
	// before any headers were sent. It is for clients that would retry the one and give up at the other.
	FailInStream bool
	// StaysInStream asks for the failure of a stream that the upstream had opened to be
	// told by Fail even before any headers were sent: this client takes an HTTP error worse.
	StaysInStream bool
	// KeepsCopies promises that the call clones whatever it keeps of an event, so
	// that the memory of those that have been written can be used again.
	KeepsCopies bool
	// Volatile is a part of the body that may read differently when the agent sends the same request again.
	Volatile string
	// Patient marks a client that by itself waits for as long as it cannot connect,
	// so its requests park even if the upstream has never answered.
	Patient bool
}

// Summary describes an attempt's answer.
type Summary struct {
	ID, Model, FinishReason string
	Usage                   Usage
	Calls                   []ToolCall // those that the agent is to run
	TurnOver                bool
}

// ToolCall identifies a call.
type ToolCall struct {
	ID, Name string
}

// Usage counts tokens. Cached tokens are part of Input, and reasoning of Output.
type Usage struct {
	Input, CacheRead, CacheWrite int64
	Output, Reasoning            int64
	Estimated                    bool
}

// Tokens estimates the tokens in so many bytes of text.
func Tokens(bytes int) int64 { return int64(bytes+3) / 4 }

// Base gives a Call the usual answer to the questions that few protocols care about.
type Base struct{}

// Complete is false: only an event ends an answer.
func (Base) Complete() bool { return false }

// Trailer appends nothing.
func (Base) Trailer(out []byte) []byte { return out }

// KeepAlive appends a comment.
func (Base) KeepAlive(out []byte) []byte { return append(out, ": keep-alive\n\n"...) }

// Refusal reads the error forms that the providers have in common.
func (Base) Refusal(status int, _ http.Header, body string) Fault { return ParseError(status, body) }

// Kept is 0.
func (Base) Kept() int64 { return 0 }

// Repeat allows it always.
func (Base) Repeat() (Repeat, string) { return Always, "" }

// Reconnect finds no cursor.
func (Base) Reconnect() (Resumption, bool) { return Resumption{}, false }
