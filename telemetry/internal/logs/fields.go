package logs

import (
	"context"
	"log/slog"
	"slices"
)

// flat is a handler that turns groups into dotted prefixes, since neither a
// text line nor an OTLP record needs nesting.
type flat struct {
	level slog.Level
	// emit gets the record's own fields, and then those that every line has.
	emit   func(context.Context, slog.Record, []slog.Attr) error
	prefix string
	attrs  []slog.Attr
}

func (h flat) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h flat) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = flatten(slices.Clip(h.attrs), h.prefix, attrs...)
	return h
}

func (h flat) WithGroup(name string) slog.Handler {
	if name != "" {
		h.prefix += name + "."
	}
	return h
}

func (h flat) Handle(ctx context.Context, r slog.Record) error {
	fields := make([]slog.Attr, 0, r.NumAttrs()+len(h.attrs))
	for a := range r.Attrs {
		fields = flatten(fields, h.prefix, a)
	}
	return h.emit(ctx, r, append(fields, h.attrs...))
}

func flatten(fields []slog.Attr, prefix string, attrs ...slog.Attr) []slog.Attr {
	for _, a := range attrs {
		switch value := a.Value.Resolve(); {
		case value.Kind() == slog.KindGroup && a.Key == "":
			fields = flatten(fields, prefix, value.Group()...)
		case value.Kind() == slog.KindGroup:
			fields = flatten(fields, prefix+a.Key+".", value.Group()...)
		case a.Key != "":
			fields = append(fields, slog.Attr{Key: prefix + a.Key, Value: value})
		}
	}
	return fields
}
