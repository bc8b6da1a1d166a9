package logs

import (
	"context"
	"log/slog"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/log"
)

// NewOTLP returns a handler that emits OpenTelemetry log records, with the
// same fields as [NewJSON] and the span that the context carries.
func NewOTLP(logger log.Logger, level slog.Level) slog.Handler {
	return flat{level: level, emit: func(ctx context.Context, r slog.Record, fields []slog.Attr) error {
		var out log.Record
		out.SetTimestamp(r.Time)
		out.SetSeverity(log.SeverityInfo + log.Severity(r.Level)) // both scales step by 4
		out.SetSeverityText(r.Level.String())
		out.SetBody(attribute.StringValue(r.Message))
		for _, a := range fields {
			out.AddAttributes(Attribute(a))
		}
		logger.Emit(ctx, out)
		return nil
	}}
}

// Attribute converts a log field that is not a group.
func Attribute(a slog.Attr) attribute.KeyValue {
	switch v := a.Value; v.Kind() {
	case slog.KindBool:
		return attribute.Bool(a.Key, v.Bool())
	case slog.KindInt64:
		return attribute.Int64(a.Key, v.Int64())
	case slog.KindUint64:
		return attribute.Int64(a.Key, int64(v.Uint64()))
	case slog.KindFloat64:
		return attribute.Float64(a.Key, v.Float64())
	case slog.KindDuration:
		return attribute.Float64(a.Key, seconds(v.Duration()))
	default:
		return attribute.String(a.Key, render(v))
	}
}
