package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/metric"
)

// processLabels give each process's counts series of their own. Short runs follow each other at one address,
// and where one counts as far as the last before its first scrape, no query can tell that a counter began again.
// They are not in the resource, which Prometheus keeps apart from the series.
type processLabels metric.MeasurementOption

type intCounter struct {
	metric.Int64Counter
	process processLabels
}

func (c intCounter) Add(ctx context.Context, n int64, opts ...metric.AddOption) {
	c.Int64Counter.Add(ctx, n, append(opts, c.process)...)
}

type floatCounter struct {
	metric.Float64Counter
	process processLabels
}

func (c floatCounter) Add(ctx context.Context, n float64, opts ...metric.AddOption) {
	c.Float64Counter.Add(ctx, n, append(opts, c.process)...)
}

type floatHistogram struct {
	metric.Float64Histogram
	process processLabels
}

func (h floatHistogram) Record(ctx context.Context, n float64, opts ...metric.RecordOption) {
	h.Float64Histogram.Record(ctx, n, append(opts, h.process)...)
}
