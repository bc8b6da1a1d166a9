package telemetry

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"

	"agent-sidecar/telemetry/internal/export"
)

type metrics struct {
	provider *sdkmetric.MeterProvider
	meter    metric.Meter
	handler  http.Handler
	models   modelLabels

	duration, firstChunk, longestGap, overhead, recovering, tools metric.Float64Histogram
	input, cacheRead, cacheWrite, output, reasoning               metric.Int64Counter
	requests, attempts, recoveries, failures, seams, extraTokens  metric.Int64Counter
	turns, alarms, unpriced, cacheBreaks                          metric.Int64Counter
	runs, waits, restarts                                         metric.Int64Counter
	active                                                        metric.Int64UpDownCounter
	spent, cost, cacheBreakCost                                   metric.Float64Counter

	saves, stored, starts, handoffs, problems metric.Int64Counter
	saveDuration                              metric.Float64Histogram

	exportErrors, dropped, droppedLines, suppressed metric.Int64Counter
}

// open makes the instruments. pushed may be nil.
func (m *metrics) open(res *resource.Resource, pushed sdkmetric.Exporter, run *runView, sharesAddress bool) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	scraped, err := otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithoutScopeInfo())
	if err != nil {
		return err
	}
	// OpenMetrics carries the exemplars. A compressor would cost more memory than the page does.
	m.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{EnableOpenMetrics: true, DisableCompression: true})

	opts := []sdkmetric.Option{sdkmetric.WithResource(res), sdkmetric.WithReader(scraped)}
	if pushed != nil {
		opts = append(opts, sdkmetric.WithReader(sdkmetric.NewPeriodicReader(pushed)))
	}
	m.provider = sdkmetric.NewMeterProvider(opts...)
	m.meter = m.provider.Meter(scope)
	process := labels()
	if sharesAddress {
		process = labels(label("run_id", run.id), label("started", strconv.FormatInt(run.started.UnixMilli(), 10)))
	}
	return errors.Join(m.define(process), run.observe(m.meter))
}

func (m *metrics) define(process processLabels) error {
	var errs []error
	counter := func(name, unit, help string) metric.Int64Counter {
		c, err := m.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(help))
		errs = append(errs, err)
		return intCounter{c, process}
	}
	amount := func(name, unit, help string) metric.Float64Counter {
		c, err := m.meter.Float64Counter(name, metric.WithUnit(unit), metric.WithDescription(help))
		errs = append(errs, err)
		return floatCounter{c, process}
	}
	histogram := func(name string, buckets []float64, help string) metric.Float64Histogram {
		h, err := m.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(help), metric.WithExplicitBucketBoundaries(buckets...))
		errs = append(errs, err)
		return floatHistogram{h, process}
	}
	// The GenAI conventions' buckets, carried on from 82 s to the 10 minutes that a call may take.
	seconds := prometheus.ExponentialBuckets(0.01, 2, 17)

	m.duration = histogram("gen_ai.client.inference.duration", seconds, "Duration of a model call, recoveries included.")
	m.firstChunk = histogram("gen_ai.client.inference.time_to_first_chunk", seconds, "Time from a streaming call to the upstream's first content.")
	m.input = counter("gen_ai.client.inference.usage.input_tokens", "{token}", "Input tokens, cached ones included.")
	m.cacheRead = counter("gen_ai.client.inference.usage.cache_read.input_tokens", "{token}", "Input tokens read from the provider's cache.")
	m.cacheWrite = counter("gen_ai.client.inference.usage.cache_write.input_tokens", "{token}", "Input tokens written to the provider's cache.")
	m.output = counter("gen_ai.client.inference.usage.output_tokens", "{token}", "Output tokens, reasoning included.")
	m.reasoning = counter("gen_ai.client.inference.usage.reasoning.output_tokens", "{token}", "Output tokens spent on reasoning.")

	m.requests = counter("sidecar.requests", "{request}", "Requests, by how they ended for the agent.")
	m.attempts = counter("sidecar.attempts", "{attempt}", "Sends to an upstream, by the cause of their failure, or none.")
	m.recoveries = counter("sidecar.recoveries", "{recovery}", "Retries and resumes, by what caused them and how their own send ended.")
	m.failures = counter("sidecar.failures", "{request}", "Requests that were given up or refused, by reason.")
	m.seams = counter("sidecar.seams", "{seam}", "Resumes, by how they were joined to the text already delivered.")
	m.extraTokens = counter("sidecar.recovery.tokens", "{token}", "Tokens billed on top of the answer because of failed attempts, partly estimated.")
	m.turns = counter("sidecar.turns", "{turn}", "Agent turns, by how they ended.")
	m.unpriced = counter("sidecar.unpriced_requests", "{request}", "Model calls whose cost is unknown, and so is not counted.")
	m.cacheBreaks = counter("sidecar.cache.breaks", "{call}", "Model calls that paid again for a prompt that should have been cached, by cause.")
	m.alarms = counter("sidecar.run.alarms", "{alarm}", "Loops, limits, interrupted calls and troubles of the journal, by kind.")
	m.runs = counter("sidecar.run.ends", "{run}", "Verdicts on runs, by state and cause.")
	m.waits = counter("sidecar.run.waits", "{wait}", "Pauses in which an outage was waited out, by cause.")
	m.restarts = counter("sidecar.run.restarts", "{restart}", "Resumes of the agent within a pod, by cause.")
	m.recovering = histogram("sidecar.recovery.duration", seconds, "Time that failures added to a request.")
	m.longestGap = histogram("sidecar.stream.longest_gap", seconds, "The longest silence within a streamed answer.")
	m.tools = histogram("sidecar.tool.duration", prometheus.ExponentialBuckets(0.01, 4, 10), "Time from the release of tool calls to the agent's next request.")
	m.overhead = histogram("sidecar.overhead", prometheus.ExponentialBuckets(0.0001, 4, 9), "The sidecar's own delay to a model call, the wait for a workspace read included.")

	m.saves = counter("sidecar.checkpoint.attempts", "{attempt}", "Checkpoint attempts, by trigger and outcome.")
	m.stored = counter("sidecar.checkpoint.uploaded", "By", "Compressed bytes uploaded to the store.")
	m.starts = counter("sidecar.checkpoint.starts", "{try}", "Tries at making the workspace ready, by outcome.")
	m.handoffs = counter("sidecar.checkpoint.handoffs", "{handoff}", "Orderly stops, by the fate of the final checkpoint.")
	m.problems = counter("sidecar.checkpoint.problems", "{problem}", "Troubles that did not fail a checkpoint, by kind.")
	m.saveDuration = histogram("sidecar.checkpoint.duration", seconds, "Duration of a checkpoint's read or upload, or of a restore.")

	m.exportErrors = counter("sidecar.telemetry.errors", "{error}", "Failed exports and unusable settings, by signal.")
	m.dropped = counter("sidecar.telemetry.dropped", "{item}", "Spans and Sentry events that did not fit their queue, or were not accepted.")
	m.droppedLines = counter("sidecar.telemetry.dropped_log_lines", "{line}", "Log lines that the log's reader did not take.")
	m.suppressed = counter("sidecar.telemetry.suppressed_events", "{event}", "Repeats that were not sent to Sentry.")

	m.spent = amount("sidecar.time", "s", "The agent's time, by who took it.")
	m.cost = amount("sidecar.cost.usd", "{USD}", "What model calls cost, where their price is known.")
	m.cacheBreakCost = amount("sidecar.cache.break_cost.usd", "{USD}", "What those calls cost beyond a cache read, by cause.")

	var err error
	m.active, err = m.meter.Int64UpDownCounter("sidecar.active_requests", metric.WithUnit("{request}"), metric.WithDescription("Requests in flight."))
	return errors.Join(append(errs, err)...)
}

// labels returns an option that can be shared by several measurements. It sorts attrs in place.
func labels(attrs ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(attrs...))
}

func label[S ~string](key string, value S) attribute.KeyValue {
	return attribute.String(key, string(value))
}

func (m *metrics) countError(s export.Signal) {
	m.exportErrors.Add(context.Background(), 1, labels(label("signal", s)))
}

func (m *metrics) countDropped(s export.Signal, n int) {
	m.dropped.Add(context.Background(), int64(n), labels(label("signal", s)))
}

func (m *metrics) countDroppedLines(lines int) {
	m.droppedLines.Add(context.Background(), int64(lines))
}

func (m *metrics) countSuppressed() { m.suppressed.Add(context.Background(), 1) }

func (m *metrics) turnEnded(ctx context.Context, outcome TurnOutcome, injected bool) {
	m.turns.Add(ctx, 1, labels(label("outcome", outcome), attribute.Bool("injected", injected)))
}

func (m *metrics) toolsRan(ctx context.Context, took time.Duration) {
	m.tools.Record(ctx, took.Seconds())
	m.spend(ctx, "tools", took)
}

func (m *metrics) spend(ctx context.Context, on string, d time.Duration) {
	if d > 0 {
		m.spent.Add(ctx, d.Seconds(), labels(label("spent_on", on)))
	}
}

// modelLabels bounds the one label whose values the agent chooses.
type modelLabels struct {
	mu    sync.Mutex
	known map[string]bool
}

func (l *modelLabels) of(model string) string {
	const limit = 32
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.known[model] || model == "":
	case len(l.known) >= limit:
		return "other"
	case l.known == nil:
		l.known = map[string]bool{model: true}
	default:
		l.known[model] = true
	}
	return model
}
