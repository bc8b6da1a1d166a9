package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/getsentry/sentry-go"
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
	Limit                               string
	Step                                int
	Tool, CallID, Conversation, TraceID string
}

// alarmWords has each kind's log message, and the title of its Sentry issue if there is to be one.
var alarmWords = map[AlarmKind]struct{ message, title string }{
	AlarmLimitNear:       {"run limit nearly reached", ""},
	AlarmLimitReached:    {"run limit reached", "Run limit reached"},
	AlarmPriceUnknown:    {"cost limit set, but a price is unknown", "Model price unknown"},
	AlarmPriceEstimated:  {"cost limit set, and a price is estimated", ""},
	AlarmLoop:            {"agent is in a loop", "Agent in a loop"},
	AlarmCallInterrupted: {"tool call interrupted", ""},
	AlarmCallRepeated:    {"interrupted tool call repeated", "Interrupted tool call repeated"},
	AlarmJournalDamaged:  {"journal not read whole; totals and interrupted calls may be short", "Journal damaged"},
	AlarmJournalFailing:  {"journal not written", ""}, // a failing store has its issue already, from the checkpoints
}

// Alarm logs and counts a, and sends the graver kinds to Sentry. It does not block.
func (t *Telemetry) Alarm(a Alarm) {
	const maxDetailBytes = 1000
	message, title := cmp.Or(alarmWords[a.Kind].message, string(a.Kind)), alarmWords[a.Kind].title
	detail := plain.Clip(a.Detail, maxDetailBytes)
	f := fields{
		slog.String("detail", detail),
		slog.String("limit", a.Limit),
		when(a.Step > 0, slog.Int("step", a.Step)),
		slog.String("tool", a.Tool),
		slog.String("call_id", a.CallID),
	}.present()
	level, sentryLevel := slog.LevelWarn, sentry.LevelWarning
	if a.Halts {
		level, sentryLevel = slog.LevelError, sentry.LevelError
	}
	t.write(context.Background(), level, message, f, fields{slog.String("conversation", a.Conversation), slog.String("trace_id", a.TraceID)}.present())
	t.metrics.alarms.Add(context.Background(), 1, labels(label("kind", a.Kind)))
	if title != "" && t.sentry != nil {
		t.sentry.Report(issues.Issue{
			Time: time.Now(), Level: sentryLevel, Title: title, Message: detail, Group: []string{title, a.Limit},
			Pace: issues.Pace{Burst: 5, MaxGap: 4 * time.Hour},
			Span: trace.SpanContextFromContext(t.spanParents.find(a.TraceID)),
			Tags: fields{slog.String("cause", string(a.Kind)), slog.String("conversation", a.Conversation)}.tags(), Details: f.details(),
		})
	}
}
