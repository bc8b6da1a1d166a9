package telemetry

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/getsentry/sentry-go"
	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/telemetry/internal/issues"
)

const runbook = "docs/reference/runbook.md#"

// raise sends an issue to Sentry, with all that leads from there to the rest of the run. entry is an anchor in the runbook.
func (t *Telemetry) raise(entry string, issue issues.Issue) {
	if t.sentry == nil {
		return
	}
	s, _, _ := t.run.get()
	if !issue.Span.HasTraceID() {
		issue.Span = trace.SpanContextFromContext(t.spanParents.find(""))
	}
	ways := fields{slog.String("report", t.run.report), slog.String("runbook", runbook+entry)}
	if issue.Span.HasTraceID() {
		ways = append(ways, slog.String("trace_url", strings.ReplaceAll(t.run.traceURL, "{trace_id}", issue.Span.TraceID().String())))
	}
	ways = ways.present()
	issue.Run = append(ways, slog.String("run_id", t.run.id), when(!s.Unpriced, dollars(s.CostUSD))).present().details()
	// Sentry's scrubber blanks a context's value that says "secrets" or "auth", as a path may, and spares the exception's.
	issue.Message += "\n"
	for _, way := range ways {
		issue.Message += fmt.Sprintf("\n%s: %s", way.Key, way.Value)
	}
	maps.Copy(issue.Tags, labelFields(s.Labels).tags())
	issue.Breadcrumbs = slices.Concat(stepCrumbs(s.Steps), issue.Breadcrumbs)
	slices.SortStableFunc(issue.Breadcrumbs, func(a, b *sentry.Breadcrumb) int { return a.Timestamp.Compare(b.Timestamp) })
	t.sentry.Report(issue)
}

func stepCrumbs(steps []Step) (crumbs []*sentry.Breadcrumb) {
	for _, step := range steps {
		level := sentry.LevelWarning
		if step.Outcome == "" || step.Outcome == StepFinished {
			level = sentry.LevelInfo
		}
		crumbs = append(crumbs, &sentry.Breadcrumb{
			Category: "step", Level: level, Timestamp: step.Time,
			Message: fmt.Sprintf("step %d: %s: %s", step.Number, cmp.Or(step.Tools, "an answer in text"), cmp.Or(step.Outcome, "running")),
		})
	}
	return crumbs
}
