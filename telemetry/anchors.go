package telemetry

import (
	"context"
	"sync"

	"go.opentelemetry.io/otel/trace"
)

const maxAnchors = 256

// anchors remembers where in each recent trace a checkpoint belongs. Its
// record comes with a trace id alone, and often after the turn is over.
type anchors struct {
	mu   sync.Mutex
	ring [maxAnchors]trace.SpanContext
	next int
}

func (a *anchors) remember(parent trace.SpanContext) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.ring[(a.next+maxAnchors-1)%maxAnchors].Equal(parent) {
		a.ring[a.next] = parent
		a.next = (a.next + 1) % maxAnchors
	}
}

// find returns a context whose span is the anchor. For a trace that has been
// forgotten it keeps the id alone, and for no trace it is empty.
func (a *anchors) find(traceID string) context.Context {
	id, err := trace.TraceIDFromHex(traceID)
	if err != nil {
		return context.Background()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for age := 1; age <= maxAnchors; age++ {
		if parent := a.ring[(a.next+maxAnchors-age)%maxAnchors]; parent.TraceID() == id {
			return trace.ContextWithSpanContext(context.Background(), parent)
		}
	}
	return trace.ContextWithSpanContext(context.Background(), trace.SpanContext{}.WithTraceID(id))
}
