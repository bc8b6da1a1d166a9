package telemetry

import (
	"slices"
	"sync"
	"time"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

const maxRecent = 20

// Recovery is one decision after a failure, and what became of its request.
type Recovery struct {
	Time              time.Time       `json:"time"`
	TraceID           string          `json:"trace_id"`
	Route             string          `json:"route"`
	Model             string          `json:"model"`
	Upstream          string          `json:"upstream"`
	UpstreamRequestID string          `json:"upstream_request_id,omitempty"`
	Action            recovery.Action `json:"recovery"`
	Reason            recovery.Reason `json:"reason,omitempty"`
	Attempt           int             `json:"attempt"`
	MaxAttempts       int             `json:"max_attempts"`
	Wait              string          `json:"wait,omitempty"`
	Cause             recovery.Cause  `json:"cause"`
	Error             string          `json:"error"`
	Injected          bool            `json:"injected,omitempty"`
	// Outcome is empty while the request lasts.
	Outcome proxy.Outcome `json:"outcome,omitempty"`
}

type recent struct {
	mu      sync.Mutex
	entries []*Recovery // the newest first
}

func (l *recent) add(r *requestFacts, d *proxy.Decision) *Recovery {
	entry := &Recovery{
		Time: d.Time, TraceID: r.traceID, Route: r.req.Route, Model: r.req.Model,
		Upstream: d.Failed.Upstream, UpstreamRequestID: d.Failed.RequestID,
		Action: d.Action, Reason: d.Reason, Attempt: d.Attempt, MaxAttempts: d.MaxAttempts, Wait: d.WaitLabel(),
		Cause: d.Failure.Cause, Error: d.Failure.Message, Injected: d.Failed.Injected,
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = slices.Insert(l.entries[:min(len(l.entries), maxRecent-1)], 0, entry)
	return entry
}

func (l *recent) settle(entries []*Recovery, outcome proxy.Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, entry := range entries {
		entry.Outcome = outcome
	}
}

func (l *recent) list() []Recovery {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := make([]Recovery, len(l.entries))
	for i, entry := range l.entries {
		list[i] = *entry
	}
	return list
}
