package proxy

import "time"

// Status is the live picture of a [Proxy].
type Status struct {
	Upstreams     []UpstreamStatus `json:"upstreams"`
	Requests      []RequestStatus  `json:"requests"` // in flight, oldest first
	BufferedBytes int64            `json:"buffered_bytes"`
}

// UpstreamStatus is what the proxy has seen of one upstream.
type UpstreamStatus struct {
	Route    string `json:"route"`
	Host     string `json:"host"`
	Fallback bool   `json:"fallback"`
	// State is "unused", "ok", "failing" or "offline", as of the last send.
	State       string    `json:"state"`
	Sends       int64     `json:"sends"`
	Failures    int64     `json:"failures"`
	LastSuccess time.Time `json:"last_success,omitzero"`
	LastFailure time.Time `json:"last_failure,omitzero"`
	LastError   string    `json:"last_error,omitempty"`
}

// RequestStatus describes a request in flight.
type RequestStatus struct {
	TraceID  string    `json:"trace_id"`
	Route    string    `json:"route"`
	Protocol Protocol  `json:"protocol"`
	Model    string    `json:"model"`
	Start    time.Time `json:"start"`
	// State is "sending", "holding", "streaming", "waiting", "parked" or "gated".
	State     string `json:"state"`
	Attempt   int    `json:"attempt"`
	HeldBytes int64  `json:"held_bytes"`
}
