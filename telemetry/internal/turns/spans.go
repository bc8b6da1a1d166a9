package turns

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/internal/plain"
	"agent-sidecar/proxy"
)

// Viewers sort by start, to the microsecond. The turn's own two spans start
// just before its first request, so that they come first.
const tick = time.Microsecond

func (tn *turn) hasTrace() bool { return trace.SpanContextFromContext(tn.ctx).IsValid() }

func (tn *turn) sampled() bool { return trace.SpanContextFromContext(tn.ctx).IsSampled() }

// drawRoot starts a trace. A span is exported only when it ends, so the root
// ends at once: the turn then shows while it runs, and after a crash.
func (tn *turn) drawRoot(tracer trace.Tracer) {
	opts := []trace.SpanStartOption{trace.WithTimestamp(tn.start.Add(-2 * tick)), trace.WithAttributes(tn.identify()...)}
	if tn.hasTrace() {
		opts = append(opts, trace.WithLinks(trace.LinkFromContext(tn.ctx)))
	}
	_, root := tracer.Start(context.Background(), "agent turn", opts...)
	root.End(trace.WithTimestamp(tn.start.Add(-tick)))
	tn.ctx = trace.ContextWithSpanContext(context.Background(), root.SpanContext())
}

func (tn *turn) drawSummary(tracer trace.Tracer, outcome Outcome, end time.Time) {
	if !tn.sampled() {
		return
	}
	_, span := tracer.Start(tn.ctx, strings.TrimSpace("invoke_agent "+tn.agent), trace.WithTimestamp(tn.start.Add(-tick)), trace.WithAttributes(tn.identify(
		attribute.String("gen_ai.operation.name", "invoke_agent"),
		attribute.String("gen_ai.provider.name", tn.provider),
		attribute.String("sidecar.outcome", string(outcome)),
		attribute.Int("sidecar.model_calls", tn.calls),
		attribute.Int("sidecar.recoveries", tn.recoveries),
		attribute.Float64("sidecar.time.tools", tn.spent.Tools.Seconds()),
	)...))
	span.SetAttributes(tn.spent.Attributes()...)
	if tn.injected {
		span.SetAttributes(attribute.Bool("sidecar.injected", true))
	}
	if outcome == Failed {
		span.SetStatus(codes.Error, "the turn's last request failed")
	}
	span.End(trace.WithTimestamp(end))
}

// drawTools draws one span for all the calls of an answer: the sidecar sees
// when the agent comes back, and not how it divided the time.
func (tn *turn) drawTools(tracer trace.Tracer, calls []proxy.ToolCall, from, to time.Time, finished bool) {
	if !tn.sampled() {
		return
	}
	names := strings.Join(ToolNames(calls), ", ")
	_, span := tracer.Start(tn.ctx, "execute_tool "+plain.Clip(names, 80), trace.WithTimestamp(from), trace.WithAttributes(tn.identify(
		attribute.String("gen_ai.operation.name", "execute_tool"),
		attribute.String("gen_ai.tool.name", names),
		attribute.Int("sidecar.tool.calls", len(calls)),
		attribute.Bool("sidecar.tool.finished", finished),
	)...))
	span.End(trace.WithTimestamp(to))
}

func (tn *turn) identify(attrs ...attribute.KeyValue) []attribute.KeyValue {
	if tn.agent != "" {
		attrs = append(attrs, attribute.String("gen_ai.agent.name", tn.agent))
	}
	if tn.conversation != "" {
		attrs = append(attrs, attribute.String("gen_ai.conversation.id", tn.conversation))
	}
	return attrs
}

// Attributes describes the time spent within requests, so all but Tools.
func (s TimeSplit) Attributes() []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.Float64("sidecar.time.model", s.Model.Seconds()),
		attribute.Float64("sidecar.time.recovery", s.Recovery.Seconds()),
		attribute.Float64("sidecar.time.sidecar", s.Sidecar.Seconds()),
		attribute.Float64("sidecar.time.agent_reading", s.Reading.Seconds()),
	}
}

// ToolNames returns the first few distinct names, in the order of the calls.
func ToolNames(calls []proxy.ToolCall) []string {
	const limit = 16
	var names []string
	for _, c := range calls {
		if len(names) < limit && !slices.Contains(names, c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}
