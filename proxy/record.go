package proxy

import (
	"time"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
	"agent-sidecar/recovery"
)

// Observer is told about every request. No record holds a prompt, an answer,
// a query string or a credential, and every string in one is bounded.
type Observer interface {
	// Begin is called once the request has been read. It must not block.
	Begin(Request) Recorder
}

// Recorder receives the records of one request, one call at a time. Its
// methods run on the request's own path, so they must not block. An agent may
// send its next request before Ended has been called for the last one.
type Recorder interface {
	// TraceID returns the request's trace id in hex, or "". It is first called after the Gate has seen the request.
	TraceID() string
	// Sending is called just before each send.
	Sending(Attempt)
	// Progressed is called every 30 s while an attempt lasts.
	Progressed(Attempt)
	// Attempted is called when a send is over, well or badly, and before the agent has the answer's end.
	Attempted(Attempt)
	// Decided is called after each failed attempt, before any wait.
	Decided(Decision)
	// Waited is called when the wait before a recovery is over.
	Waited(Wait)
	// Ended is the last call.
	Ended(Result)
}

// unobserved is the Recorder of a proxy without an Observer.
type unobserved struct{}

func (unobserved) TraceID() string    { return "" }
func (unobserved) Sending(Attempt)    {}
func (unobserved) Progressed(Attempt) {}
func (unobserved) Attempted(Attempt)  {}
func (unobserved) Decided(Decision)   {}
func (unobserved) Waited(Wait)        {}
func (unobserved) Ended(Result)       {}

// Request describes what the agent asked for.
type Request struct {
	Start    time.Time
	Route    string
	Protocol Protocol
	// Operation is "chat", "generate_content", "embeddings" or "count_tokens",
	// and empty for what is only passed through.
	Operation  string
	HTTPMethod string
	Upstream   string // host[:port] of the route's first upstream
	Model      string
	Stream     bool
	MaxTokens  int64
	Bytes      int64

	Conversation string // the id that the agent sent, if any
	Subagent     string // set if the agent marks the request as a subagent's
	// Thread is the same for requests that open with the same message. It is a
	// hash of that message: use it as a key in memory, and never export it.
	Thread string
	// Side marks a request that is not a step of the agent's work, such as a
	// title, a token count or a passive suggestion.
	Side bool
	// DeclaresTools is whether the model is offered any. Prompted is whether the request ends with
	// a user's prompt, and so begins a turn: a user's message, and no tool's result, follows the model's last.
	DeclaresTools, Prompted bool
	// Resend marks the agent's own repeat of a request that has just spent recoveries and failed.
	Resend bool
	// WebSocket marks a socket on a model's path. It is passed through, so its calls are not seen.
	WebSocket bool

	// Key is set if the route holds a key and the request is no model call. Path is then set too.
	Key  KeyUse
	Path string

	Traceparent, Tracestate string // W3C trace context from the agent, unchecked
}

// Method says how an attempt relates to the original request.
type Method = dialect.Method

// The commonest methods. The manual lists all.
const (
	MethodOriginal     = dialect.Original
	MethodCursor       = dialect.Cursor
	MethodPrefill      = dialect.Prefill
	MethodContinuation = dialect.Continuation
)

// Seam says how a continuation was joined to the text already delivered, or why it was not. The manual lists the values.
type Seam = seam.Kind

// The seams of a model that did just as it was asked.
const (
	SeamExact        = seam.Exact
	SeamAnchored     = seam.Anchored
	SeamNothingAdded = seam.NothingAdded
)

// Attempt describes one send, as far as it has got.
type Attempt struct {
	Number   int // 0 for the first send, then the recovery's number
	Method   Method
	Upstream string // host[:port]
	Start    time.Time
	End      time.Time

	Status      int    // 0 until headers arrive
	HTTPVersion string // "1.1" or "2"
	RequestID   string // the id to give the provider
	Model       string // as the response names it

	FirstChunk time.Duration // from Start to the first content; 0 if none came
	LongestGap time.Duration // between two pieces of content, or the last one and a failure
	Events     int64
	HeldBytes  int64
	Delivered  bool // this attempt passed content on
	Seam       Seam
	// Usage is what the provider is likely to bill for this send. A cut stream
	// does not report it all, so the rest is estimated.
	// As it is sent, that is an estimate of the input.
	Usage Usage
	Terms Terms
	// Shares are the parts of Usage that are priced apart.
	Shares   []Share
	Failure  *recovery.Failure // nil if it ended well, or the agent hung up
	Injected bool              // a drill cut it
}

// Usage counts tokens. Cached tokens are part of Input, and reasoning of Output.
type Usage = dialect.Usage

// Terms are what a request was served under, where that changes its price.
type Terms = dialect.Terms

// A Share is the usage of a separate pass within one answer, such as an advisor's.
type Share = dialect.Share

// EstimateTokens estimates the tokens in a part of a request.
func EstimateTokens(json string) int64 { return dialect.RequestTokens(json) }

// A CacheBreak is a call's paying again for a prompt that should have been cached.
type CacheBreak struct {
	// Cause is "tools", "system", "history", "model", "settings", "expired" or "unknown".
	Cause  string
	Tokens int64
	// USD is what that cost on top, or 0 if the model has no price.
	USD float64
}

// Decision is the one record from which every surface explains a failure.
type Decision struct {
	recovery.Decision
	Time    time.Time
	Failure recovery.Failure
	// Failed is the attempt that failed.
	Failed Attempt
	// Next is how the next attempt will be made; empty for GiveUp.
	Next   Method
	Online bool
	// Obstacle names what ruled out a recovery that the failure alone would
	// allow, in one snake_case word such as "server_tool"; else it is empty.
	Obstacle string
}

// FailedRequest returns "original", or "resume" for a resume and its retries.
func (d Decision) FailedRequest() string {
	if d.Failed.Method == MethodOriginal {
		return "original"
	}
	return "resume"
}

// Wait describes the pause before a recovery.
type Wait struct {
	Decision   Decision
	Start, End time.Time
}

// Outcome says how a request ended for the agent.
type Outcome string

// The outcomes.
const (
	OutcomeComplete  Outcome = "complete"  // whole, at the first send
	OutcomeRecovered Outcome = "recovered" // whole, after at least one recovery
	OutcomeFailed    Outcome = "failed"    // given up, after a Decision that says why
	OutcomeRefused   Outcome = "refused"   // the sidecar itself refused or ended it, with no Decision
	OutcomeCancelled Outcome = "cancelled" // the agent hung up
)

// ToolCall identifies a call that the agent is to run. ID is empty where the protocol has none.
type ToolCall struct {
	ID, Name string
	// Arguments, up to 1 MiB of them, are given to [Step.Release] only. No record has them.
	Arguments string
}

// Result describes a request that is over.
type Result struct {
	End     time.Time
	Outcome Outcome
	Status  int               // as sent to the agent; 0 if nothing was
	Failure *recovery.Failure // set for OutcomeFailed and OutcomeRefused
	Stack   string            // of a panic: functions and lines, no values
	// Retries and Resumes count the recoveries that were sent.
	Retries, Resumes int
	Method           Method // of the last attempt
	Seam             Seam   // of the last splice
	Injected         bool   // a drill cut one of the attempts

	ResponseID, ResponseModel, FinishReason string
	// ToolCalls are those that the agent was given to run.
	ToolCalls []ToolCall
	// TurnOver is whether the answer ends the agent's turn: it has no tool
	// calls, and no finish reason that makes agents ask again.
	TurnOver bool
	// CutShort is whether a limit ended an answer without calls, and Empty whether it has no text either. A refusal is neither.
	CutShort, Empty bool

	Usage Usage // of the answer as the agent saw it
	// Extra is what was billed on top of Usage because of failed attempts.
	Extra Usage
	// CacheBreak is for an Observer to fill in, as the cost is.
	CacheBreak *CacheBreak

	FirstChunk time.Duration // from the request's start to the upstream's first content
	LongestGap time.Duration
	// Recovering is the time that failures cost: waits, attempts that delivered
	// nothing, and the silence on both sides of a splice.
	Recovering time.Duration
	// Gated is how long tool calls waited for the Gate, and Blocked how long
	// the agent took to accept what was written to it.
	Gated, Blocked time.Duration
	// Overhead is the sidecar's own time before the first send.
	Overhead time.Duration
}
