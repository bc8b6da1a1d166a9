package proxy

import "context"

// Gate follows an agent from step to step, and can hold it between them.
// It sees model calls only, side requests included.
type Gate interface {
	// Enter is called before the first send, and must not block. An error
	// refuses the request with 503; its text is shown to the agent and logged.
	Enter(Arrival) (Step, error)
}

// Arrival is a model call that has just been read.
type Arrival struct {
	Request Request
	TraceID string
	// Mentions reports whether the request holds the given tool call id, as a
	// request that brings the call's result does. It is valid only during Enter.
	Mentions func(callID string) bool
}

// Step is one model call that a Gate let in.
type Step interface {
	// Release is called at most once, before the agent is given its first tool
	// call, and may block. An error ends the answer with the protocol's error
	// in place of the calls. If a limit forces an early release, calls may be incomplete.
	Release(ctx context.Context, calls []ToolCall) error
	// Done is the last call. The agent's next request may come before it.
	Done(Result)
}
