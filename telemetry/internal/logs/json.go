package logs

import (
	"io"
	"log/slog"
	"time"
)

// NewJSON returns a handler that writes an object a line, with durations in seconds.
func NewJSON(w io.Writer, level slog.Level) slog.Handler {
	return slog.NewJSONHandler(w, &slog.HandlerOptions{
		Level: level,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Value.Kind() == slog.KindDuration {
				a.Value = slog.Float64Value(seconds(a.Value.Duration()))
			}
			return a
		},
	})
}

// seconds divides whole microseconds, so that the result prints without float noise.
func seconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1e6 }
