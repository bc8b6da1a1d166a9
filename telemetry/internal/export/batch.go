package export

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// Batch returns a processor that exports spans in batches, and tells h of each
// span that it loses. The SDK's own drops them in silence when its queue is
// full, so the queue is never let fill.
func Batch(h *Health, s Signal, exporter sdktrace.SpanExporter) sdktrace.SpanProcessor {
	size, err := strconv.Atoi(getenv("OTEL_BSP_MAX_QUEUE_SIZE"))
	if err != nil || size < 1 {
		size = sdktrace.DefaultMaxQueueSize
	}
	options := []sdktrace.BatchSpanProcessorOption{sdktrace.WithMaxQueueSize(size)}
	if getenv("OTEL_BSP_SCHEDULE_DELAY") == "" {
		options = append(options, sdktrace.WithBatchTimeout(time.Second)) // all that a crash can lose
	}
	queued := new(atomic.Int64)
	out := spanExporter{SpanExporter: exporter, health: h, signal: s, queued: queued}
	return boundedProcessor{SpanProcessor: sdktrace.NewBatchSpanProcessor(out, options...), out: out, size: int64(size)}
}

type boundedProcessor struct {
	sdktrace.SpanProcessor
	out  spanExporter
	size int64
}

func (b boundedProcessor) OnEnd(span sdktrace.ReadOnlySpan) {
	if !span.SpanContext().IsSampled() {
		return
	}
	if b.out.queued.Add(1) > b.size {
		b.out.queued.Add(-1)
		b.out.health.Dropped(b.out.signal, 1)
		return
	}
	b.SpanProcessor.OnEnd(span)
}

type spanExporter struct {
	sdktrace.SpanExporter
	health *Health
	signal Signal
	queued *atomic.Int64
}

// ExportSpans keeps its error from the SDK, whose global handler would print it.
func (e spanExporter) ExportSpans(ctx context.Context, batch []sdktrace.ReadOnlySpan) error {
	e.queued.Add(-int64(len(batch)))
	err := e.SpanExporter.ExportSpans(ctx, batch)
	if e.health.Observe(e.signal, err); err != nil {
		e.health.Dropped(e.signal, len(batch))
	}
	return nil
}
