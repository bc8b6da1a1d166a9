package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/internal/plain"
	"agent-sidecar/telemetry/internal/issues"
)

// AlarmKind says what an [Alarm] is about.
type AlarmKind string

// The kinds.
const (
	AlarmLimitNear       AlarmKind = "limit_near"       // 80% of a run's limit is used
	AlarmLimitReached    AlarmKind = "limit_reached"    // all of it is
	AlarmPriceUnknown    AlarmKind = "price_unknown"    // a cost limit is set, and a model has no price
	AlarmPriceEstimated  AlarmKind = "price_estimated"  // or it counts at its maker's dearest
	AlarmLoop            AlarmKind = "loop"             // the agent repeats itself to no effect
	AlarmPodDied         AlarmKind = "pod_died"         // the pod before this one died in a tool call, or with unsaved work
	AlarmPodStopped      AlarmKind = "pod_stopped"      // or was stopped in a tool call
	AlarmCallInterrupted AlarmKind = "call_interrupted" // a restore went back before the end of a tool call
	AlarmCallRepeated    AlarmKind = "call_repeated"    // such a call was released again
	AlarmJournalDamaged  AlarmKind = "journal_damaged"  // a starting pod could not read all of the journal
	AlarmJournalFailing  AlarmKind = "journal_failing"  // the journal cannot be written
)

// An Alarm is news of a run as a whole. It never holds a tool's arguments or result.
type Alarm struct {
	Kind AlarmKind
	// Detail is one sentence for a person.
	Detail string
	// Halts is whether model calls are refused from now on.
	Halts bool

	// The rest is set where it applies. Limit is a key of the configuration.
	Limit, Cause                        string
	Step                                int
	Tool, CallID, Conversation, TraceID string
}

// alarmWords has each kind's log message. If it is a Sentry issue too, it has a title and an entry in the runbook.
var alarmWords = map[AlarmKind]struct{ message, title, entry string }{
	AlarmLimitNear:       {message: "run limit nearly reached"},
	AlarmLimitReached:    {"run limit reached", "Run limit reached", "run-limit-reached"},
	AlarmPriceUnknown:    {"cost limit set, but a price is unknown", "Model price unknown", "a-run-in-trouble"},
	AlarmPriceEstimated:  {message: "cost limit set, and a price is estimated"},
	AlarmLoop:            {"agent is in a loop", "Agent in a loop", "a-run-in-trouble"},
	AlarmPodDied:         {"the last pod died in the middle of its work", "Pod died", "pod-died"},
	AlarmPodStopped:      {"the last pod was stopped in the middle of its work", "Pod stopped", "pod-died"},
	AlarmCallInterrupted: {message: "tool call interrupted"},
	AlarmCallRepeated:    {"interrupted tool call repeated", "Interrupted tool call repeated", "pod-died"},
	AlarmJournalDamaged:  {"journal not read whole; totals and interrupted calls may be short", "Journal damaged", "a-run-in-trouble"},
	AlarmJournalFailing:  {message: "journal not written"}, // a failing store has its issue already, from the checkpoints
}

// Alarm logs and counts a, and sends the graver kinds to Sentry. It waits only to tell
// of the last pod's end, a second at most: no later pod will, should this one be killed as it starts.
func (t *Telemetry) Alarm(a Alarm) {
	const maxDetailBytes = 1000
	words := alarmWords[a.Kind]
	detail := plain.Clip(a.Detail, maxDetailBytes)
	f := fields{
		slog.String("detail", detail),
		slog.String("limit", a.Limit),
		slog.String("cause", a.Cause),
		when(a.Step > 0, slog.Int("step", a.Step)),
		slog.String("tool", a.Tool),
		slog.String("call_id", a.CallID),
	}.present()
	level := slog.LevelWarn
	if a.Halts || a.Kind == AlarmPodDied {
		level = slog.LevelError
	}
	t.write(context.Background(), level, words.message, f, fields{slog.String("conversation", a.Conversation), slog.String("trace_id", a.TraceID)}.present())
	t.metrics.alarms.Add(context.Background(), 1, labels(label("kind", a.Kind)))
	if words.title == "" {
		return
	}
	title, which := words.title, cmp.Or(a.Cause, a.Limit)
	if which != "" {
		title += ": " + which
	}
	var wait time.Duration
	if a.Kind == AlarmPodDied || a.Kind == AlarmPodStopped {
		wait = time.Second
	}
	t.raise(words.entry, issues.Issue{
		Time: time.Now(), Level: level, Title: title, Message: detail, Group: []string{words.title, which},
		Pace: issues.Pace{Burst: 5, MaxGap: 4 * time.Hour}, Wait: wait,
		Span: trace.SpanContextFromContext(t.spanParents.find(a.TraceID)),
		Tags: map[string]string{"cause": cmp.Or(a.Cause, string(a.Kind)), "limit": a.Limit, "conversation": a.Conversation}, Details: f.details(),
	})
}
