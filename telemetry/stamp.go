package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// labelFields gives each key a prefix, so that no label can stand in for one of our own fields.
func labelFields(labels map[string]string) (f fields) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		f = append(f, slog.String("label."+key, labels[key]))
	}
	return f
}

// maxHeld bounds the spans that wait for the agent's name.
const maxHeld = 32

// stamp is a span processor that says on every span whose it is. Phoenix drops
// the resource, which would also give the labels to metrics.
type stamp struct {
	// fixed never changes. chosen is the agent's name, if the operator gave one.
	fixed  []attribute.KeyValue
	chosen string

	mu     sync.Mutex
	name   string
	labels []attribute.KeyValue
	// held end a pod's first spans, which come before its wrapper has named the agent. It is nil from then on.
	held []func()
}

func (s *stamp) OnStart(_ context.Context, span sdktrace.ReadWriteSpan) { s.mark(span) }
func (*stamp) OnEnd(sdktrace.ReadOnlySpan)                              {}
func (*stamp) Shutdown(context.Context) error                           { return nil }
func (*stamp) ForceFlush(context.Context) error                         { return nil }

func (s *stamp) mark(span trace.Span) {
	span.SetAttributes(s.fixed...)
	if name := s.agent(); name != "" {
		span.SetAttributes(attribute.String("gen_ai.agent.name", name))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	span.SetAttributes(s.labels...)
}

func (s *stamp) agent() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.chosen, s.name)
}

// Introduce gives spans the agent's name, and the labels that the run has from earlier pods too. Either may be empty.
func (t *Telemetry) Introduce(agent string, labels map[string]string) {
	s := t.stamp
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.name = cmp.Or(agent, s.name); len(labels) > 0 {
		s.labels = labelFields(labels).attributes(attrPrefix)
	}
}

func (t *Telemetry) endOnceIntroduced(span trace.Span, at time.Time) {
	s := t.stamp
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held == nil || len(s.held) == maxHeld {
		span.End(trace.WithTimestamp(at))
		return
	}
	s.held = append(s.held, func() {
		s.mark(span)
		span.End(trace.WithTimestamp(at))
	})
}

func (s *stamp) release() {
	s.mu.Lock()
	held := s.held
	s.held = nil
	s.mu.Unlock()
	for _, end := range held {
		end()
	}
}
