package export

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploggrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// NewTraces returns the exporter of spans, or nil if none is configured.
func NewTraces() (sdktrace.SpanExporter, error) {
	return open(Traces,
		func(ctx context.Context) (sdktrace.SpanExporter, error) { return otlptracehttp.New(ctx) },
		func(ctx context.Context) (sdktrace.SpanExporter, error) { return otlptracegrpc.New(ctx) })
}

// NewSentryTraces returns an exporter of spans to Sentry's OTLP endpoint.
func NewSentryTraces(url, publicKey string) (sdktrace.SpanExporter, error) {
	// Its own headers and client keep the collector's token and certificates,
	// which the SDK finds in the environment, from being used with Sentry.
	e, err := otlptracehttp.New(context.Background(),
		otlptracehttp.WithEndpointURL(url),
		otlptracehttp.WithHeaders(map[string]string{"x-sentry-auth": "sentry sentry_key=" + publicKey}),
		otlptracehttp.WithHTTPClient(&http.Client{}))
	if err != nil {
		return nil, err
	}
	return e, nil
}

// NewMetrics returns the exporter of metrics, or nil if none is configured.
func NewMetrics(h *Health) (sdkmetric.Exporter, error) {
	e, err := open(Metrics,
		func(ctx context.Context) (sdkmetric.Exporter, error) { return otlpmetrichttp.New(ctx) },
		func(ctx context.Context) (sdkmetric.Exporter, error) { return otlpmetricgrpc.New(ctx) })
	if e == nil {
		return nil, err
	}
	return metrics{e, h}, err
}

// NewLogs returns the exporter of logs, or nil if none is configured.
func NewLogs(h *Health) (sdklog.Exporter, error) {
	e, err := open(Logs,
		func(ctx context.Context) (sdklog.Exporter, error) { return otlploghttp.New(ctx) },
		func(ctx context.Context) (sdklog.Exporter, error) { return otlploggrpc.New(ctx) })
	if e == nil {
		return nil, err
	}
	return records{e, h}, err
}

// open can return an exporter beside an error, when only a part of a setting is unusable.
func open[E any](s Signal, withHTTP, withGRPC func(context.Context) (E, error)) (none E, _ error) {
	t, settingErr := transportFor(s)
	if t == off {
		return none, settingErr
	}
	build := withHTTP
	if t == overGRPC {
		build = withGRPC
	}
	exporter, err := build(context.Background())
	if err != nil {
		return none, err
	}
	return exporter, settingErr
}

// These wrappers give errors to Health and none to the SDK, whose global
// handler would print each of them to standard error.

type metrics struct {
	sdkmetric.Exporter
	health *Health
}

func (e metrics) Export(ctx context.Context, batch *metricdata.ResourceMetrics) error {
	e.health.Observe(Metrics, e.Exporter.Export(ctx, batch))
	return nil
}

type records struct {
	sdklog.Exporter
	health *Health
}

func (e records) Export(ctx context.Context, batch []sdklog.Record) error {
	e.health.Observe(Logs, e.Exporter.Export(ctx, batch))
	return nil
}
