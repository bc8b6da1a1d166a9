package agents

import (
	"cmp"
	"net/http"
)

// Request is what a model request's headers say of its sender.
// The ids are the client's own text, and are not yet safe to log.
type Request struct {
	// Conversation is empty if no header names one.
	Conversation string
	// Subagent is empty for the main agent.
	Subagent string
	// Side marks a request that is no step of the work, such as one for a title.
	Side bool
	Quirks
}

// Quirks are the ways in which a client differs from the official SDKs, which have the zero value.
type Quirks struct {
	// PrefersStreamError marks a client that takes an HTTP error worse than an error inside a stream.
	PrefersStreamError bool
	// RetriesErrorsLonger marks a client that retries an error after text more often than a broken connection there.
	RetriesErrorsLonger bool
	// WaitsWhileOffline marks a client that by itself waits for as long as it cannot connect.
	WaitsWhileOffline bool
	// NeedsKeepAliveEvents marks a client whose idle timer ignores SSE comments.
	NeedsKeepAliveEvents bool
	// GivesUpOnOverload marks a client that retries the code server_error, but not server_is_overloaded or slow_down.
	GivesUpOnOverload bool
	// FallsBackFromWebSocket marks a client that turns to HTTP at once when its handshake gets a 426.
	FallsBackFromWebSocket bool
	// VolatileField names a top-level field of the body that may read differently when the same request is sent again.
	VolatileField string
}

// Recognise reads a request's headers. It does not allocate.
func Recognise(h http.Header) Request {
	r := Request{Conversation: cmp.Or(h.Get("X-Session-Id"), h.Get("X-Conversation-Id"))}
	for i := range known {
		if read := known[i].read; read != nil {
			r = read(h, r)
		}
	}
	r.Conversation = cmp.Or(h.Get("X-Sidecar-Conversation"), r.Conversation)
	return r
}
