package logs

import (
	"log/slog"
	"slices"
)

// fields is what a handler keeps from WithAttrs and WithGroup. Groups become
// dotted prefixes, since neither a text line nor an OTLP record needs nesting.
type fields struct {
	prefix string
	attrs  []slog.Attr
}

func (f fields) withAttrs(attrs []slog.Attr) fields {
	f.attrs = slices.Clip(f.attrs)
	for _, a := range attrs {
		flatten(f.prefix, a, func(a slog.Attr) { f.attrs = append(f.attrs, a) })
	}
	return f
}

func (f fields) withGroup(name string) fields {
	if name != "" {
		f.prefix += name + "."
	}
	return f
}

// each visits the record's own fields, and then those that every line has.
func (f fields) each(r slog.Record, visit func(slog.Attr)) {
	r.Attrs(func(a slog.Attr) bool {
		flatten(f.prefix, a, visit)
		return true
	})
	for _, a := range f.attrs {
		visit(a)
	}
}

func flatten(prefix string, a slog.Attr, visit func(slog.Attr)) {
	a.Value = a.Value.Resolve()
	if a.Value.Kind() != slog.KindGroup {
		if a.Key != "" {
			a.Key = prefix + a.Key
			visit(a)
		}
		return
	}
	if a.Key != "" {
		prefix += a.Key + "."
	}
	for _, member := range a.Value.Group() {
		flatten(prefix, member, visit)
	}
}
