package logs

import (
	"context"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"agent-sidecar/internal/plain"
)

const (
	dim    = "\x1b[2m"
	red    = "\x1b[31m"
	yellow = "\x1b[33m"
	reset  = "\x1b[0m"
)

type text struct {
	out    io.Writer
	colour bool
}

// NewText returns a handler that writes for people: time, level, the message
// unquoted, then the fields that the message has not already given. Out must
// be safe for concurrent use.
func NewText(out io.Writer, level slog.Level, colour bool) slog.Handler {
	return flat{level: level, emit: text{out, colour}.emit}
}

func (h text) emit(_ context.Context, r slog.Record, fields []slog.Attr) error {
	line := make([]byte, 0, 512)
	style := func(code string) {
		if h.colour {
			line = append(line, code...)
		}
	}
	style(dim)
	line = r.Time.AppendFormat(line, "2006-01-02 15:04:05.000 ")
	style(reset)
	switch {
	case r.Level >= slog.LevelError:
		style(red)
	case r.Level >= slog.LevelWarn:
		style(yellow)
	}
	level := r.Level.String()
	line = append(line, level...)
	line = append(line, "      "[min(len(level), 5):]...)
	line = append(line, plain.Line(r.Message)...)
	style(reset)

	style(dim)
	gap := "  "
	for _, a := range fields {
		value := render(a.Value)
		if strings.Contains(r.Message, " "+a.Key+"="+value) || a.Key == "error" && strings.HasSuffix(r.Message, ": "+value) {
			continue
		}
		line = append(append(append(line, gap...), a.Key...), '=')
		line = appendQuoted(line, value)
		gap = " "
	}
	style(reset)
	_, err := h.out.Write(append(line, '\n'))
	return err
}

func render(v slog.Value) string {
	switch v.Kind() {
	case slog.KindDuration:
		return plain.Duration(v.Duration())
	case slog.KindTime:
		return v.Time().Format(time.RFC3339)
	default:
		return v.String()
	}
}

func appendQuoted(line []byte, s string) []byte {
	if s == "" || strings.ContainsAny(s, ` "=`) || plain.Line(s) != s {
		return strconv.AppendQuote(line, s)
	}
	return append(line, s...)
}
