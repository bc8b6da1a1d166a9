package telemetry

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"sync"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// A Place is where a span stands in a turn's trace. Its id follows from the place, so that its children can
// be exported before it is, and so that a later pod can draw it. The turn itself has neither key nor parent.
type Place struct {
	TraceID string `json:"trace_id"`
	// Key is unique within the trace, and Parent is the key of the span above.
	Key    string `json:"key,omitempty"`
	Parent string `json:"parent,omitempty"`
}

// Child returns a place under p. With no key it is for a span that nothing refers to.
func (p Place) Child(key string) Place {
	if key == "" {
		key = rand.Text()
	}
	return Place{p.TraceID, key, p.Key}
}

func (p Place) ids() (trace.TraceID, trace.SpanID) {
	id, _ := trace.TraceIDFromHex(p.TraceID) // the SDK takes zero for no trace
	sum := sha256.Sum256([]byte(p.TraceID + p.Key))
	return id, trace.SpanID(sum[:8])
}

// placedIDs gives a span the ids of the place in its context, and random ones if there is none.
type placedIDs struct{}

func (placedIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	if place, ok := ctx.Value(placedIDs{}).(Place); ok {
		return place.ids()
	}
	return Place{TraceID: newTraceID()}.ids()
}

func (placedIDs) NewSpanID(ctx context.Context, _ trace.TraceID) (id trace.SpanID) {
	if place, ok := ctx.Value(placedIDs{}).(Place); ok {
		_, id = place.ids()
	} else {
		_, _ = rand.Read(id[:]) // it never fails
	}
	return id
}

func newTraceID() string {
	var id trace.TraceID
	_, _ = rand.Read(id[:]) // it never fails
	return id.String()
}

// maxLodgers bounds what goes into one turn's trace for want of another. maxJoined counts the agent's own spans that are remembered.
const maxLodgers, maxJoined = 1000, 256

// spanParents knows where a span belongs that comes with a trace id alone, or with none.
type spanParents struct {
	tracer trace.Tracer

	mu sync.Mutex
	// next is the trace of the next turn, and latest that of the last. Before the first they are the same.
	next, latest string
	// lodgers counts the spans that latest has taken in, the first of them at lodged.
	lodgers int
	lodged  time.Time
	// joined is a ring of the agent's own spans.
	joined [maxJoined]trace.SpanContext
	newest int
}

// start begins the span of a place.
func (p *spanParents) start(place Place, name string, options ...trace.SpanStartOption) trace.Span {
	parent := context.Background()
	if place.Key != "" {
		// The sampler's word on the turn holds for all that is in it.
		_, id := Place{TraceID: place.TraceID, Key: place.Parent}.ids()
		parent = trace.ContextWithSpanContext(parent, p.start(Place{TraceID: place.TraceID}, "").SpanContext().WithSpanID(id))
	}
	_, span := p.tracer.Start(context.WithValue(parent, placedIDs{}, place), name, options...)
	return span
}

// find returns a context whose span is the turn with that trace id, or for "" the latest. In an agent's own trace, it is the agent's span.
func (p *spanParents) find(traceID string) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	id, err := trace.TraceIDFromHex(traceID)
	if err != nil {
		traceID = p.latest
		id, _ = trace.TraceIDFromHex(traceID)
	}
	for age := range maxJoined {
		if parent := p.joined[(p.newest+maxJoined-age)%maxJoined]; parent.TraceID() == id {
			return trace.ContextWithSpanContext(context.Background(), parent)
		} else if !parent.IsValid() {
			break
		}
	}
	// A span that is not ended is never exported.
	return trace.ContextWithSpanContext(context.Background(), p.start(Place{TraceID: traceID}, "").SpanContext())
}

// lodge is find for the parent of a span. Once the latest turn is full, such a span gets a trace of its own.
func (p *spanParents) lodge(traceID string) context.Context {
	p.mu.Lock()
	if traceID == "" || traceID == p.next {
		if p.lodgers++; p.lodgers == 1 {
			p.lodged = time.Now()
		}
	}
	full := traceID == "" && p.lodgers > maxLodgers
	p.mu.Unlock()
	if full {
		return context.Background()
	}
	return p.find(traceID)
}

func (p *spanParents) join(parent trace.SpanContext) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.joined[p.newest].Equal(parent) {
		p.newest = (p.newest + 1) % maxJoined
		p.joined[p.newest] = parent
	}
}

// agentsSpan is not valid unless the agent sent a trace context, and it is to be read.
func (t *Telemetry) agentsSpan(traceparent, tracestate string) trace.SpanContext {
	if !t.readsTraceparent || traceparent == "" {
		return trace.SpanContext{}
	}
	carrier := propagation.MapCarrier{"traceparent": traceparent, "tracestate": tracestate}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
}

// NextTrace returns the id of the trace that a request's turn gets if it is a new one: the agent's own if it is joined.
func (t *Telemetry) NextTrace(traceparent string) (traceID string, joined bool) {
	if parent := t.agentsSpan(traceparent, ""); parent.IsValid() {
		return parent.TraceID().String(), true
	}
	t.spanParents.mu.Lock()
	defer t.spanParents.mu.Unlock()
	return t.spanParents.next, false
}

// TurnBegan is told that a turn has taken the id that [Telemetry.NextTrace] gave.
func (t *Telemetry) TurnBegan(traceID string) {
	p := &t.spanParents
	p.mu.Lock()
	// What came before the first turn has been waiting for it in its trace.
	waiting, since := p.latest, p.lodged
	unclaimed := p.latest == p.next && p.next != traceID && p.lodgers > 0
	p.latest, p.next, p.lodgers = cmp.Or(traceID, p.latest), newTraceID(), 0
	p.mu.Unlock()
	if t.stamp.release(); unclaimed {
		root := p.start(Place{TraceID: waiting}, "outside any turn", trace.WithTimestamp(since))
		if run, _, _ := t.run.get(); run.State == "failed" {
			fail(root, run.Cause, run.Cause+": the run failed before any turn")
		}
		root.End()
	}
}
