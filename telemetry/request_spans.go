package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

// attrPrefix is the prefix of the attributes that no convention defines.
const attrPrefix = "sidecar."

// attemptSpan stays open after a failure, until the decision can be put on it.
type attemptSpan struct {
	ctx        context.Context
	span       trace.Span
	name       string
	drawnUntil time.Time
}

// requestSpans draws a request, its attempts and its waits.
type requestSpans struct {
	*requestFacts
	t       *Telemetry
	place   *Place
	joined  bool
	content Content
	attempt attemptSpan
	// lastSend is the last attempt's usage.
	lastSend proxy.Usage
	// next is the recovery that the next attempt makes, and lastEnd when the last one ended.
	next    recovery.Action
	lastEnd time.Time
}

// start returns the request's own span.
func (r *requestSpans) start() (span trace.Span) {
	req := &r.req
	name := strings.TrimSpace(req.Operation + " " + req.Model)
	if req.Operation == "" {
		name = strings.TrimSpace(req.HTTPMethod + " " + req.Route)
	}
	options := []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(req.Start)}
	switch parents, agents := &r.t.spanParents, r.t.agentsSpan(req.Traceparent, req.Tracestate); {
	case agents.IsValid():
		parents.join(agents)
		_, span = r.t.tracer.Start(trace.ContextWithSpanContext(context.Background(), agents), name, options...)
	case r.place == nil:
		_, span = r.t.tracer.Start(context.Background(), name, options...)
	case r.joined || r.place.TraceID == "":
		_, span = r.t.tracer.Start(parents.lodge(r.place.TraceID), name, options...)
	default:
		span = parents.start(*r.place, name, options...)
	}
	if !span.IsRecording() {
		return span
	}
	span.SetAttributes(server(req.Upstream)...)
	span.SetAttributes(fields{
		slog.String("route", req.Route),
		slog.String("protocol", string(req.Protocol)),
		slog.Int64("request_bytes", req.Bytes),
		slog.String("subagent", req.Subagent),
		when(req.Side, slog.Bool("side", true)),
		when(req.Resend, slog.Bool("resend", true)),
	}.present().attributes(attrPrefix)...)
	// No HTTP attributes here: they would make Sentry file the span under HTTP, not AI.
	if r.isInference() {
		span.SetAttributes(fields{
			slog.String("operation.name", req.Operation),
			slog.String("provider.name", r.provider),
			slog.String("request.model", req.Model),
			slog.Bool("request.stream", req.Stream),
			slog.Bool("response.streaming", req.Stream),
			when(req.MaxTokens > 0, slog.Int64("request.max_tokens", req.MaxTokens)),
			slog.String("conversation.id", req.Conversation),
		}.present().attributes("gen_ai.")...)
	}
	return span
}

func (r *requestSpans) ended(res *requestResult) {
	if !r.span.IsRecording() {
		return
	}
	r.endAttemptSpan(res.End)
	r.span.SetAttributes(res.spent.attributes()...)
	r.span.SetAttributes(fields{
		slog.String("outcome", string(res.Outcome)),
		when(res.Status != 0, slog.Int("status", res.Status)),
		slog.Int("retries", res.Retries),
		slog.Int("resumes", res.Resumes),
		slog.String("method", string(res.Method)),
		slog.String("seam", string(res.Seam)),
		slog.String("reason", string(res.reason)),
		when(res.LongestGap > 0, slog.Duration("longest_gap", res.LongestGap)),
		when(res.Gated > 0, slog.Duration("gated", res.Gated)),
		when(res.Extra.Input > 0, slog.Int64("extra.input_tokens", res.Extra.Input)),
		when(res.Extra.Output > 0, slog.Int64("extra.output_tokens", res.Extra.Output)),
		when(res.Usage.Estimated || res.Extra.Estimated, slog.Bool("tokens_estimated", true)),
		slog.String("tool.names", toolNames(res.ToolCalls)),
		when(res.Injected, slog.Bool("injected", true)),
		slog.String("upstream_request_id", res.requestID),
		slog.String("stack", res.Stack),
	}.present().attributes(attrPrefix)...)
	if r.isInference() {
		r.describeAnswer(res.Result)
	}
	if res.Failure != nil {
		fail(r.span, string(res.Failure.Cause), res.Failure.Message)
	}
	if r.span.End(trace.WithTimestamp(res.End)); len(res.ToolCalls) > 0 {
		r.t.hurrySpans()
	}
}

func (r *requestSpans) describeAnswer(res *proxy.Result) {
	r.span.SetAttributes(fields{
		slog.String("response.id", res.ResponseID),
		slog.String("response.model", res.ResponseModel),
		when(r.req.Stream && res.FirstChunk > 0, slog.Duration("response.time_to_first_chunk", res.FirstChunk)),
	}.present().attributes("gen_ai.")...)
	billed := res.Usage.Plus(res.Extra)
	if billed.Input+billed.Output == 0 { // the agent hung up on the only send
		billed = r.lastSend
	}
	billed.CostUSD, billed.Priced = res.Usage.CostUSD+res.Extra.CostUSD, res.Usage.Priced
	r.span.SetAttributes(billAttributes(billed)...)
	r.span.SetAttributes(r.content.attributes(cmp.Or(res.FinishReason, "error"))...)
	if b := res.CacheBreak; b != nil {
		r.span.SetAttributes(fields{
			slog.String("cause", b.Cause), slog.Int64("tokens", b.Tokens), when(b.USD > 0, slog.Float64("usd", b.USD)),
		}.present().attributes(attrPrefix + "cache_break.")...)
	}
	if billed.Priced && res.Extra.CostUSD > 0 {
		r.span.SetAttributes(attribute.Float64(attrPrefix+"extra.cost_usd", res.Extra.CostUSD))
	}
	if res.FinishReason != "" || res.Failure != nil {
		r.span.SetAttributes(attribute.StringSlice("gen_ai.response.finish_reasons", []string{cmp.Or(res.FinishReason, "error")}))
	}
}

// billAttributes takes the usage of all a call's attempts, since viewers price the tokens again.
func billAttributes(u proxy.Usage) []attribute.KeyValue {
	tokens := func(key string, n int64) slog.Attr { return when(n > 0, slog.Int64("usage."+key, n)) }
	return fields{
		tokens("input_tokens", u.Input),
		tokens("cache_read.input_tokens", u.CacheRead),
		tokens("cache_write.input_tokens", u.CacheWrite),
		// Sentry, Langfuse and Phoenix read only this older name.
		tokens("cache_creation.input_tokens", u.CacheWrite),
		tokens("output_tokens", u.Output),
		tokens("reasoning.output_tokens", u.Reasoning),
		// The conventions have no name for it. The second is Sentry's, and is in dollars too.
		when(u.Priced, slog.Float64("usage.cost", u.CostUSD)),
		when(u.Priced, slog.Float64("cost.total_tokens", u.CostUSD)),
	}.present().attributes("gen_ai.")
}

// toolNames lists the first few distinct names, in the order of the calls.
func toolNames(calls []proxy.ToolCall) string {
	const limit = 16
	var names []string
	for _, c := range calls {
		if len(names) < limit && !slices.Contains(names, c.Name) {
			names = append(names, c.Name)
		}
	}
	return strings.Join(names, ", ")
}

func (r *requestSpans) sending(a *proxy.Attempt) {
	if !r.span.IsRecording() {
		return
	}
	r.endAttemptSpan(r.lastEnd)
	name := cmp.Or(string(r.next), "send")
	if a.Method != proxy.MethodOriginal {
		name += " (" + string(a.Method) + ")"
	}
	attrs := append(server(a.Upstream), attribute.String("http.request.method", r.req.HTTPMethod), label(attrPrefix+"method", a.Method))
	if a.Number > 0 {
		attrs = append(attrs, attribute.Int("http.request.resend_count", a.Number))
	}
	ctx, span := r.t.tracer.Start(r.ctx, name, trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(a.Start), trace.WithAttributes(attrs...))
	r.attempt = attemptSpan{ctx: ctx, span: span, name: name, drawnUntil: a.Start}
}

// progressed leaves a mark that is exported now, while the attempt's own span cannot be.
func (r *requestSpans) progressed(a *proxy.Attempt) {
	if r.attempt.span == nil {
		return
	}
	now := time.Now()
	_, span := r.t.tracer.Start(r.attempt.ctx, "in progress", trace.WithTimestamp(r.attempt.drawnUntil),
		trace.WithAttributes(append(attemptFields(a), slog.String("model", r.req.Model)).present().attributes(attrPrefix)...))
	span.End(trace.WithTimestamp(now))
	r.attempt.drawnUntil = now
}

func (r *requestSpans) attempted(a *proxy.Attempt) {
	r.next, r.lastEnd, r.lastSend = "", a.End, a.Usage
	span := r.attempt.span
	if span == nil {
		return
	}
	span.SetAttributes(attemptFields(a).attributes(attrPrefix)...)
	span.SetAttributes(fields{
		when(a.Status != 0, slog.Int("http.response.status_code", a.Status)),
		slog.String("network.protocol.version", a.HTTPVersion),
	}.present().attributes("")...)
	if a.Failure == nil {
		r.endAttemptSpan(a.End)
		return
	}
	// In the name, so that the timeline tells the story with no span opened.
	span.SetName(r.attempt.name + " failed: " + string(a.Failure.Cause))
	fail(span, string(a.Failure.Cause), a.Failure.Message)
}

func attemptFields(a *proxy.Attempt) fields {
	return fields{
		slog.String("upstream_request_id", a.RequestID),
		slog.Int64("events", a.Events),
		slog.Int64("held_bytes", a.HeldBytes),
		slog.Bool("delivered", a.Delivered),
		when(a.FirstChunk > 0, slog.Duration("first_chunk", a.FirstChunk)),
		when(a.LongestGap > 0, slog.Duration("longest_gap", a.LongestGap)),
		slog.String("seam", string(a.Seam)),
		when(a.Usage.Input > 0, slog.Int64("input_tokens", a.Usage.Input)),
		when(a.Usage.Output > 0, slog.Int64("output_tokens", a.Usage.Output)),
		when(a.Injected, slog.Bool("injected", true)),
	}.present()
}

func (r *requestSpans) decided(d *proxy.Decision, f fields) {
	r.next = d.Action
	if r.attempt.span != nil {
		r.attempt.span.SetAttributes(f.attributes(attrPrefix + "decision.")...)
		r.endAttemptSpan(cmp.Or(d.Failed.End, d.Time))
	}
}

func (r *requestSpans) endAttemptSpan(at time.Time) {
	if r.attempt.span != nil {
		r.attempt.span.End(trace.WithTimestamp(at))
		r.attempt = attemptSpan{}
	}
}

func (r *requestSpans) waited(w *proxy.Wait) {
	if !r.span.IsRecording() {
		return
	}
	name := "wait before retry"
	switch {
	case w.Decision.Parked:
		name = "wait for connectivity"
	case w.Decision.Action == recovery.Resume:
		name = "wait before resume"
	}
	_, span := r.t.tracer.Start(r.ctx, name, trace.WithTimestamp(w.Start),
		trace.WithAttributes(decisionFields(&w.Decision).attributes(attrPrefix+"decision.")...))
	span.End(trace.WithTimestamp(w.End))
}

func fail(span trace.Span, cause, message string) {
	span.SetAttributes(attribute.String("error.type", cause))
	span.SetStatus(codes.Error, message)
}

func server(upstream string) []attribute.KeyValue {
	if upstream == "" {
		return nil
	}
	host, portText, err := net.SplitHostPort(upstream)
	if err != nil {
		return []attribute.KeyValue{attribute.String("server.address", upstream)}
	}
	port, _ := strconv.Atoi(portText) // it came from a parsed URL
	return []attribute.KeyValue{attribute.String("server.address", host), attribute.Int("server.port", port)}
}
