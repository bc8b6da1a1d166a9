package proxy

import (
	"slices"
	"strings"
	"sync"
	"time"
)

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

// activity is the part of a relay that Status reads. It has a lock of its own,
// because the clock's is held for as long as a write to the agent takes.
type activity struct {
	mu     sync.Mutex
	status RequestStatus
}

func (a *activity) update(change func(*RequestStatus)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.status)
}

func (a *activity) enter(state string) {
	a.update(func(s *RequestStatus) { s.State = state })
}

// Status returns the picture at this moment.
func (p *Proxy) Status() Status {
	s := Status{Upstreams: []UpstreamStatus{}, Requests: []RequestStatus{}, BufferedBytes: p.ledger.used.Load()}
	for _, t := range p.routes.targets() {
		t.mu.Lock()
		s.Upstreams = append(s.Upstreams, t.status)
		t.mu.Unlock()
	}
	slices.SortStableFunc(s.Upstreams, func(a, b UpstreamStatus) int { return strings.Compare(a.Route, b.Route) })

	p.mu.Lock()
	defer p.mu.Unlock()
	for r := range p.relays {
		r.activity.update(func(request *RequestStatus) { s.Requests = append(s.Requests, *request) })
	}
	slices.SortFunc(s.Requests, func(a, b RequestStatus) int { return a.Start.Compare(b.Start) })
	return s
}
