package telemetry

import (
	"context"
	"io"
	"log/slog"
	"slices"

	"agent-sidecar/telemetry/internal/export"
)

// Check describes each SENTRY_* and OTEL_* variable that [New] would ignore. It sends nothing.
func Check(opts Options) []string {
	var problems []string
	log := slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if problem := a.Value.String(); a.Key == "error" && !slices.Contains(problems, problem) {
				problems = append(problems, problem)
			}
			return a
		},
	}))
	export.CaptureSDKErrors(log)
	health := &export.Health{Log: log, Count: func(export.Signal) {}}

	// Each part is built as New builds it, and closed before it has anything to send.
	id, idErr := identify(opts)
	health.Misconfigured(export.Traces, idErr)
	t := &Telemetry{metrics: new(metrics)}
	pushed, pushErr := export.NewMetrics(health)
	if health.Misconfigured(export.Metrics, pushErr); pushed != nil {
		t.flushers = append(t.flushers, flusher{export.Metrics, pushed.Shutdown})
	}
	records, logErr := export.NewLogs(health)
	if health.Misconfigured(export.Logs, logErr); records != nil {
		t.flushers = append(t.flushers, flusher{export.Logs, records.Shutdown})
	}
	t.openSentry(opts, id, health)
	t.openTraces(opts, id, health)
	for _, f := range t.flushers {
		_ = f.shutdown(context.Background())
	}
	return problems
}
