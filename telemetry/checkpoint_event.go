package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/secret"
	"agent-sidecar/telemetry/internal/issues"
)

// event is a checkpoint record in the one form that every surface is fed from.
type event struct {
	level   slog.Level
	message string
	fields  fields
	err     error
	cause   string // a label for err

	span       string // its name, or "" for none
	start, end time.Time
	traceID    string // of the request that it belongs with, if any

	// title makes it a Sentry issue too, one for each title and cause.
	title string
}

// emit returns the context of the event's span.
func (c checkpoints) emit(e event) context.Context {
	const maxErrorBytes = 1000 // room for the list of the largest paths
	var text string
	if e.err != nil {
		text = plain.Clip(secret.StripURLs(e.err.Error()), maxErrorBytes)
	}
	f := append(e.fields, slog.String("cause", e.cause), slog.String("error", text)).present()

	ctx, where := context.Background(), fields(nil)
	if e.span != "" {
		ctx = c.keep(e.traceID, e.span, e.start, e.end, f.attributes(attrPrefix+"checkpoint."), e.cause, text)
		where = fields{slog.Duration("duration", e.end.Sub(e.start)), slog.String("trace_id", trace.SpanContextFromContext(ctx).TraceID().String())}
	}
	c.write(ctx, e.level, e.message, f, where)

	if e.title != "" {
		c.raise("checkpoints", issues.Issue{
			Time: e.end, Level: e.level, Title: e.title, Message: cmp.Or(text, e.message), Group: []string{e.title, e.cause},
			Pace: issues.Pace{Burst: 1, MaxGap: 4 * time.Hour},
			Span: trace.SpanContextFromContext(ctx), Tags: map[string]string{"cause": e.cause}, Details: f.details(),
		})
	}
	return ctx
}
