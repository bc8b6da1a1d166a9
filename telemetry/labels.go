package telemetry

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// labelFields gives each key a prefix, so that no label can stand in for one of our own fields.
func labelFields(labels map[string]string) (f fields) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		f = append(f, slog.String("label."+key, labels[key]))
	}
	return f
}

// stamp is a span processor that adds attributes to every span. The resource would give them to metrics too.
type stamp []attribute.KeyValue

func (s stamp) OnStart(_ context.Context, span sdktrace.ReadWriteSpan) { span.SetAttributes(s...) }
func (stamp) OnEnd(sdktrace.ReadOnlySpan)                              {}
func (stamp) Shutdown(context.Context) error                           { return nil }
func (stamp) ForceFlush(context.Context) error                         { return nil }
