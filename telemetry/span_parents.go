package telemetry

import (
	"context"
	"sync"

	"go.opentelemetry.io/otel/trace"
)

const maxSpanParents = 256

// spanParents remembers where in each recent trace a checkpoint belongs. Its
// record comes with a trace id alone, and often after the turn is over.
type spanParents struct {
	mu   sync.Mutex
	ring [maxSpanParents]trace.SpanContext
	next int
}

func (a *spanParents) remember(parent trace.SpanContext) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.ring[(a.next+maxSpanParents-1)%maxSpanParents].Equal(parent) {
		a.ring[a.next] = parent
		a.next = (a.next + 1) % maxSpanParents
	}
}

// find returns a context whose span is that parent. For a trace that has been
// forgotten it keeps the id alone, and for no trace it is empty.
func (a *spanParents) find(traceID string) context.Context {
	id, err := trace.TraceIDFromHex(traceID)
	if err != nil {
		return context.Background()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for age := 1; age <= maxSpanParents; age++ {
		if parent := a.ring[(a.next+maxSpanParents-age)%maxSpanParents]; parent.TraceID() == id {
			return trace.ContextWithSpanContext(context.Background(), parent)
		}
	}
	return trace.ContextWithSpanContext(context.Background(), trace.SpanContext{}.WithTraceID(id))
}
