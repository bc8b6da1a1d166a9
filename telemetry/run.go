package telemetry

import (
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/telemetry/internal/issues"
)

const runPrefix = attrPrefix + "run."

// A RunWait is the start of a pause, in which an outage is waited out. Reason is a sentence for a person.
type RunWait struct {
	Start, Until  time.Time
	Cause, Reason string
}

// An AgentRestart is an agent that ended at Start, and was started again at End.
type AgentRestart struct {
	Start, End    time.Time
	Cause, Reason string
}

// A RunEnd is a run's verdict. The counts are those of all its pods.
type RunEnd struct {
	End time.Time
	// State is "finished", "failed" or "stopped".
	State, Cause, Reason string
	// Code is nil unless the agent was seen to end, and Cost, in dollars, if it is unknown.
	Code            *int
	Cost            *float64
	Steps, Restarts int
	// TraceID is that of its last turn, if it had one.
	TraceID string
}

// RunWaiting logs and counts a wait. Its span is an instant, so that it shows while the wait lasts.
func (t *Telemetry) RunWaiting(w RunWait) {
	f := fields{slog.String("cause", w.Cause), slog.String("detail", w.Reason), slog.String("until", w.Until.UTC().Format(time.RFC3339))}
	ctx := t.keep("", "wait out outage", w.Start, w.Start, f.attributes(runPrefix), "", "")
	t.write(ctx, slog.LevelWarn, "waiting out an outage", f, nil)
	t.metrics.waits.Add(ctx, 1, labels(label("cause", w.Cause)))
}

// AgentRestarted logs and counts a restart. Its span covers the time without an agent.
func (t *Telemetry) AgentRestarted(r AgentRestart) {
	f := fields{slog.String("cause", r.Cause), slog.String("detail", r.Reason)}
	ctx := t.keep("", "restart agent", r.Start, r.End, f.attributes(runPrefix), "", "")
	t.write(ctx, slog.LevelWarn, "agent restarted", f, fields{slog.Duration("duration", r.End.Sub(r.Start))})
	t.metrics.restarts.Add(ctx, 1, labels(label("cause", r.Cause)))
}

// RunEnded logs and counts a verdict, and sends a failure to Sentry.
func (t *Telemetry) RunEnded(e RunEnd) {
	f := fields{
		slog.String("state", e.State), slog.String("cause", e.Cause), slog.String("detail", e.Reason),
		slog.Int("steps", e.Steps), slog.Int("restarts", e.Restarts),
	}
	if e.Code != nil {
		f = append(f, slog.Int("exit_code", *e.Code))
	}
	if e.Cost != nil {
		f = append(f, dollars(*e.Cost))
	}
	failed, level, failure := e.State == "failed", slog.LevelInfo, ""
	if failed {
		level, failure = slog.LevelError, e.Reason
	}
	attrs := append(f.attributes(runPrefix), fields{slog.String("report", t.run.report)}.present().attributes(attrPrefix)...)
	ctx := t.keep(e.TraceID, "run ended", e.End, e.End, attrs, e.Cause, failure)
	t.write(ctx, level, "run ended", f, nil)
	t.metrics.runs.Add(ctx, 1, labels(label("state", e.State), label("cause", e.Cause)))
	if !failed {
		return
	}
	issue := issues.Issue{
		Time: e.End, Level: level, Title: "Run failed: " + e.Cause, Message: e.Reason, Group: []string{"Run failed", e.Cause},
		Pace: issues.Pace{Burst: 5, MaxGap: 4 * time.Hour},
		Span: trace.SpanContextFromContext(ctx), Tags: map[string]string{"cause": e.Cause}, Details: f.details(),
	}
	if _, call, _ := t.run.get(); call.cause == e.Cause {
		issue.Message, issue.Breadcrumbs = call.said+"\n"+e.Reason, call.breadcrumbs
		issue.Tags["upstream"], issue.Tags["upstream_request_id"] = call.upstream, call.requestID
	}
	t.raise("run-failed", issue)
}
