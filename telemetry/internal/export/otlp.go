package export

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	sdklog "go.opentelemetry.io/otel/sdk/log"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// NewTraces returns the exporter of spans, or nil if none is configured.
// Like the others, it returns an error beside it if only a part of a setting is unusable.
func NewTraces() (sdktrace.SpanExporter, error) {
	d, err := destinationOf(Traces)
	if d == nil {
		return nil, err
	}
	return otlptrace.NewUnstarted(spanClient{*d}), err
}

// NewSentryTraces returns an exporter of spans to Sentry, which gets none of the collector's headers or certificates.
func NewSentryTraces(url, publicKey string) sdktrace.SpanExporter {
	return otlptrace.NewUnstarted(spanClient{destination{
		url: url, header: http.Header{"X-Sentry-Auth": {"sentry sentry_key=" + publicKey}}, client: &http.Client{Timeout: exportTimeout},
	}})
}

// NewMetrics returns the exporter of metrics, or nil if none is configured.
func NewMetrics(h *Health) (sdkmetric.Exporter, error) {
	d, partly := destinationOf(Metrics)
	if d == nil {
		return nil, partly
	}
	e, err := otlpmetrichttp.New(context.Background(), otlpmetrichttp.WithEndpointURL(d.url), otlpmetrichttp.WithHTTPClient(d.client))
	if err != nil {
		return nil, err
	}
	return metrics{e, h}, partly
}

// NewLogs returns the exporter of logs, or nil if none is configured.
func NewLogs(h *Health) (sdklog.Exporter, error) {
	d, partly := destinationOf(Logs)
	if d == nil {
		return nil, partly
	}
	e, err := otlploghttp.New(context.Background(), otlploghttp.WithEndpointURL(d.url), otlploghttp.WithHTTPClient(d.client))
	if err != nil {
		return nil, err
	}
	return records{e, h}, partly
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
