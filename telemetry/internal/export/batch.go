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
func Batch(h *Health, s Signal, exporter sdktrace.SpanExporter) *Batcher {
	size, err := strconv.Atoi(getenv("OTEL_BSP_MAX_QUEUE_SIZE"))
	if err != nil || size < 1 {
		size = sdktrace.DefaultMaxQueueSize
	}
	options := []sdktrace.BatchSpanProcessorOption{sdktrace.WithMaxQueueSize(size)}
	scheduled := getenv("OTEL_BSP_SCHEDULE_DELAY") != ""
	if !scheduled {
		options = append(options, sdktrace.WithBatchTimeout(time.Second)) // all that a crash can lose
	}
	queued := new(atomic.Int64)
	out := spanExporter{SpanExporter: exporter, health: h, signal: s, queued: queued}
	return &Batcher{SpanProcessor: sdktrace.NewBatchSpanProcessor(out, options...), out: out, size: int64(size), scheduled: scheduled}
}

// A Batcher is a span processor that counts what it loses.
type Batcher struct {
	sdktrace.SpanProcessor
	out  spanExporter
	size int64
	// scheduled is whether the user has said when to export. hurries counts the calls of Hurry that are not served yet.
	scheduled bool
	hurries   atomic.Int64
}

// Hurry begins to export what has ended, and does not wait.
func (b *Batcher) Hurry() {
	if b.scheduled || b.hurries.Add(1) > 1 {
		return
	}
	go func() {
		for left := int64(1); left > 0; left = b.hurries.Add(-left) {
			_ = b.ForceFlush(context.Background()) // the exporter reports its own errors
		}
	}()
}

// OnEnd queues a span, or counts it as lost.
func (b *Batcher) OnEnd(span sdktrace.ReadOnlySpan) {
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
	for len(batch) > 0 {
		n := fitting(batch)
		err := e.SpanExporter.ExportSpans(ctx, batch[:n])
		if e.health.Observe(e.signal, err); err != nil {
			e.health.Dropped(e.signal, n)
		}
		batch = batch[n:]
	}
	return nil
}

// fitting returns how many of the first spans go in one request. Collectors take 4 MiB over gRPC, which spans with content can exceed.
func fitting(batch []sdktrace.ReadOnlySpan) int {
	room := 2 << 20
	for i, span := range batch {
		for _, a := range span.Attributes() {
			room -= len(a.Value.AsString())
		}
		if room < 0 && i > 0 {
			return i
		}
	}
	return len(batch)
}
