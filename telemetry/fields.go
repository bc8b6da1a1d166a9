package telemetry

import (
	"log/slog"
	"math"
	"slices"

	"github.com/getsentry/sentry-go"
	"go.opentelemetry.io/otel/attribute"

	"agent-sidecar/telemetry/internal/logs"
)

// fields is a record as the log shows it. Spans and Sentry take their values
// from the same list, which is why the three cannot disagree.
type fields []slog.Attr

// present drops, in place, the fields that are empty strings or left out by [when].
func (f fields) present() fields {
	return slices.DeleteFunc(f, func(a slog.Attr) bool {
		return a.Key == "" || a.Value.Kind() == slog.KindString && a.Value.String() == ""
	})
}

func when(applies bool, a slog.Attr) slog.Attr {
	if !applies {
		return slog.Attr{}
	}
	return a
}

// dollars leaves out the noise of a sum of floats.
func dollars(usd float64) slog.Attr { return slog.Float64("cost_usd", math.Round(usd*1e9)/1e9) }

func (f fields) attributes(prefix string) []attribute.KeyValue {
	attrs := make([]attribute.KeyValue, len(f))
	for i, a := range f {
		a.Key = prefix + a.Key
		attrs[i] = logs.Attribute(a)
	}
	return attrs
}

func (f fields) tags() map[string]string {
	tags := make(map[string]string, len(f))
	for _, a := range f {
		tags[a.Key] = a.Value.String()
	}
	return tags
}

func (f fields) details() sentry.Context {
	details := make(sentry.Context, len(f))
	for _, a := range f {
		details[a.Key] = logs.Attribute(a).Value.AsInterface()
	}
	return details
}
