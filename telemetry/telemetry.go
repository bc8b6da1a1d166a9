// Package telemetry turns the records of the proxy and of the checkpoint
// coordinator into logs, Sentry events, spans and metrics.
//
// Every surface is fed from the same record, so they cannot disagree. Nothing
// leaves the process unless SENTRY_DSN or the OTEL_* variables ask for it, and
// no call waits for the network or for the log's reader.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"time"

	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/term"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry/internal/export"
	"agent-sidecar/telemetry/internal/issues"
	"agent-sidecar/telemetry/internal/logs"
)

// scope names the instrumentation, and the service unless OTEL_SERVICE_NAME does.
const scope = "agent-sidecar"

// Options configures a [Telemetry]. The rest comes from the standard SENTRY_*
// and OTEL_* variables.
type Options struct {
	LogWriter io.Writer // standard error by default
	// LogText writes lines for people in place of JSON: in colour on a terminal, unless NO_COLOR is set.
	LogText  bool
	LogLevel slog.Level
	RunID    string
	Version  string
	// Labels go on log lines, Sentry events and spans, and never on metrics.
	Labels map[string]string
	// SentryTraces sends spans to the project that SENTRY_DSN names.
	SentryTraces bool
	// TraceContent lets spans hold what was said. If it is nil, OpenTelemetry's own variable decides.
	TraceContent *bool
	// SentryMonitor is the slug of a cron monitor there, to which the run checks in.
	SentryMonitor string
	// Report is the command that shows the run's report, and TraceURL a trace's address with {trace_id} in it. Either may be empty.
	Report, TraceURL string
	// SharesAddress is set where other runs have the same host name and port, so that counts need labels to tell them apart.
	SharesAddress bool
}

// Telemetry is safe for concurrent use.
type Telemetry struct {
	log     *slog.Logger
	queue   *logs.Queue
	metrics *metrics
	sentry  *issues.Reporter // nil unless configured

	tracer           trace.Tracer
	batchers         []*export.Batcher
	stamp            *stamp
	content          bool
	readsTraceparent bool
	spanParents      spanParents
	recent           recent
	run              runView

	flushers []flusher
}

type flusher struct {
	signal   export.Signal
	shutdown func(context.Context) error
}

// New starts the telemetry. A variable that cannot be used is logged as an
// error and costs only its own exporter: it is no reason to stop an agent.
// It sets the OpenTelemetry SDK's global error handler and logger, and no other global.
func New(opts Options) (*Telemetry, error) {
	id, idErr := identify(opts)

	t := &Telemetry{metrics: new(metrics)}
	t.run = runView{id: opts.RunID, report: opts.Report, traceURL: opts.TraceURL, started: time.Now()}
	local := t.openLog(opts, id)
	export.CaptureSDKErrors(local)
	health := &export.Health{Log: local, Count: t.metrics.countError, Dropped: t.metrics.countDropped}
	pushed, pushErr := export.NewMetrics(health)
	if err := t.metrics.open(id.resource, pushed, &t.run, opts.SharesAddress); err != nil {
		return nil, errors.Join(fmt.Errorf("set up metrics: %w", err), t.queue.Close(context.Background()))
	}
	t.flushers = append(t.flushers, flusher{export.Metrics, t.metrics.provider.Shutdown})
	health.Misconfigured(export.Metrics, pushErr) // only now is there a counter for it
	health.Misconfigured(export.Traces, idErr)

	t.log = local
	exporter, err := export.NewLogs(health)
	health.Misconfigured(export.Logs, err)
	if exporter != nil {
		provider := sdklog.NewLoggerProvider(sdklog.WithResource(id.resource), sdklog.WithProcessor(sdklog.NewBatchProcessor(exporter)))
		t.log = slog.New(slog.NewMultiHandler(local.Handler(), logs.NewOTLP(provider.Logger(scope), opts.LogLevel).WithAttrs(labelFields(opts.Labels))))
		t.flushers = append(t.flushers, flusher{export.Logs, provider.Shutdown})
	}
	t.openSentry(opts, id, health)
	t.openTraces(opts, id, health)
	return t, nil
}

// openLog returns the logger that writes to LogWriter and nowhere else.
func (t *Telemetry) openLog(opts Options, id identity) (local *slog.Logger) {
	out := cmp.Or[io.Writer](opts.LogWriter, os.Stderr)
	t.queue = logs.NewQueue(out, t.metrics.countDroppedLines, func(lines int) {
		local.Warn("log lines dropped; the log was not read fast enough", "lines", lines)
	})
	handler := logs.NewJSON(t.queue, opts.LogLevel)
	if opts.LogText {
		file, ok := out.(*os.File)
		colour := ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == ""
		handler = logs.NewText(t.queue, opts.LogLevel, colour)
	}
	return slog.New(handler.WithAttrs(id.fields))
}

func (t *Telemetry) openSentry(opts Options, id identity, health *export.Health) {
	dsn := getenv("SENTRY_DSN")
	if dsn == "" {
		if opts.SentryMonitor != "" {
			health.Misconfigured(export.Sentry, errors.New("checking in to a Sentry monitor needs SENTRY_DSN"))
		}
		return
	}
	reporter, err := issues.New(issues.Options{
		DSN: dsn, Release: id.release, Environment: id.environment, ServerName: id.instance, Tags: id.tags,
		Client: health.Client(export.Sentry), Suppressed: t.metrics.countSuppressed,
		Dropped: func() { health.Dropped(export.Sentry, 1) },
	})
	if err != nil {
		health.Misconfigured(export.Sentry, err)
		return
	}
	if t.sentry = reporter; opts.SentryMonitor != "" {
		t.run.monitor = reporter.Monitor(opts.SentryMonitor)
	}
	t.flushers = append(t.flushers, flusher{export.Sentry, reporter.Shutdown})
}

func (t *Telemetry) openTraces(opts Options, id identity, health *export.Health) {
	var err error
	t.readsTraceparent, err = export.ReadsTraceparent()
	health.Misconfigured(export.Traces, err)

	var processors []sdktrace.TracerProviderOption
	add := func(signal export.Signal, exporter sdktrace.SpanExporter, err error) {
		health.Misconfigured(signal, err)
		if exporter != nil {
			processor := export.Batch(health, signal, exporter)
			processors, t.batchers = append(processors, sdktrace.WithSpanProcessor(processor)), append(t.batchers, processor)
			// Flushed on its own, so that one back end that hangs does not cost the other its spans.
			t.flushers = append(t.flushers, flusher{signal, processor.Shutdown})
		}
	}
	exporter, err := export.NewTraces()
	add(export.Traces, exporter, err)
	switch {
	case !opts.SentryTraces || export.Disabled():
	case t.sentry == nil:
		health.Misconfigured(export.SentryTraces, errors.New("sending traces to Sentry needs SENTRY_DSN"))
	default:
		add(export.SentryTraces, export.NewSentryTraces(t.sentry.TraceEndpoint()), nil)
	}
	if opts.TraceContent != nil {
		t.content = *opts.TraceContent
	} else {
		t.content, err = wantsContent()
		health.Misconfigured(export.Traces, err)
	}
	t.stamp = &stamp{fixed: id.onSpans, chosen: id.agent, labels: labelFields(opts.Labels).attributes(attrPrefix), held: []func(){}}
	if len(processors) == 0 {
		// Spans then record nothing, but still have the ids that tie log lines together.
		processors = append(processors, sdktrace.WithSampler(sdktrace.NeverSample()))
		t.content = false
	}
	processors = append(processors, sdktrace.WithSpanProcessor(t.stamp), sdktrace.WithIDGenerator(placedIDs{}))
	t.tracer = sdktrace.NewTracerProvider(append(processors, sdktrace.WithResource(id.resource))...).Tracer(scope)
	first := newTraceID()
	t.spanParents = spanParents{tracer: t.tracer, next: first, latest: first}
}

// hurrySpans is for a span that no later pod would draw again, if this one died now.
func (t *Telemetry) hurrySpans() {
	for _, b := range t.batchers {
		b.Hurry()
	}
}

// Logger returns the program's logger. Its lines carry the run id and the pod.
func (t *Telemetry) Logger() *slog.Logger { return t.log }

// Requests returns the observer for a proxy.
func (t *Telemetry) Requests() proxy.Observer { return requests{t} }

// Checkpoints returns the observer for a checkpoint coordinator.
func (t *Telemetry) Checkpoints() coordinator.Observer { return checkpoints{t} }

// Metrics returns the handler that Prometheus scrapes.
func (t *Telemetry) Metrics() http.Handler { return t.metrics.handler }

// Recent returns the last few recovery decisions, the newest first.
func (t *Telemetry) Recent() []Recovery { return t.recent.list() }

// Shutdown flushes everything. It returns by ctx's
// deadline, or within 5 s if there is none. Log lines are queued, so a program
// must call it on every way out. An exporter that is not flushed in time is
// logged; the error says only that the log itself was not.
func (t *Telemetry) Shutdown(ctx context.Context) error {
	const logShare = 250 * time.Millisecond
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(5 * time.Second)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	t.TurnBegan("") // none will
	exporting, stop := context.WithDeadline(ctx, deadline.Add(-min(logShare, time.Until(deadline)/2)))
	defer stop()
	t.flush(exporting)
	if err := t.queue.Close(ctx); err != nil {
		return fmt.Errorf("flush the log: %w", err)
	}
	return nil
}

// flush runs the flushers side by side, and does not rely on them to heed ctx.
func (t *Telemetry) flush(ctx context.Context) {
	results := make([]chan error, len(t.flushers))
	for i, f := range t.flushers {
		results[i] = make(chan error, 1)
		go func() { results[i] <- f.shutdown(ctx) }()
	}
	for i, result := range results {
		var err error
		select {
		case err = <-result:
		case <-ctx.Done():
			if err = ctx.Err(); len(result) > 0 {
				err = <-result
			}
		}
		if err != nil {
			t.log.Warn("telemetry not flushed at exit", "signal", string(t.flushers[i].signal), "error", err)
		}
	}
}
