// Package issues sends events to Sentry, grouped and throttled.
package issues

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/getsentry/sentry-go"
	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/internal/plain"
)

// Sentry rejects a longer tag, and the SDK does not check.
const maxTagBytes = 200

// Options configures a [Reporter].
type Options struct {
	DSN, Release, Environment, ServerName string
	Tags                                  map[string]string // for every event
	Client                                *http.Client
	Suppressed                            func() // called for each event that is held back
	Dropped                               func() // called for each event that is lost
}

// Reporter sends issues in the background.
type Reporter struct {
	queue    *queue
	dsn      *sentry.Dsn
	opts     Options
	throttle throttle
}

// Issue is one event.
type Issue struct {
	Time  time.Time
	Level slog.Level // a warning, unless it is an error
	// Title and the first line of Message are what a list of issues shows. LogLine is for searches.
	Title, Message, LogLine string
	// Group is the same for all events of one Sentry issue, in every pod.
	Group        []string
	Pace         Pace
	Span         trace.SpanContext
	Tags         map[string]string // empty values are left out
	Details, Run sentry.Context
	Breadcrumbs  []*sentry.Breadcrumb
	// Wait is how long Report may wait for Sentry to take the event.
	Wait time.Duration
}

// New returns a reporter for the DSN.
func New(opts Options) (*Reporter, error) {
	dsn, err := sentry.NewDsn(opts.DSN)
	if err != nil { // its text can quote the DSN
		return nil, errors.New("SENTRY_DSN must look like the DSN under Client Keys in the Sentry project: a URL with a key, a host and a project id")
	}
	q := newQueue(opts.Client.Transport, opts.Dropped)
	client, err := sentry.NewClient(sentry.ClientOptions{
		Dsn: opts.DSN, Release: opts.Release, Environment: opts.Environment, ServerName: opts.ServerName,
		Transport: sentry.NewHTTPSyncTransport(), HTTPClient: &http.Client{Transport: q, Timeout: opts.Client.Timeout},
		// The defaults read source files and list every module, on the caller's time.
		Integrations: func([]sentry.Integration) []sentry.Integration { return nil },
	})
	if err != nil {
		return nil, err
	}
	q.client = client
	go q.send()
	return &Reporter{queue: q, dsn: dsn, opts: opts, throttle: throttle{streaks: map[string]streak{}}}, nil
}

// TraceEndpoint returns where the DSN's project takes OTLP spans, and the key to send them with.
func (r *Reporter) TraceEndpoint() (url, publicKey string) {
	return strings.TrimSuffix(r.dsn.GetAPIURL().String(), "envelope/") + "integration/otlp/v1/traces", r.dsn.GetPublicKey()
}

// Report sends the issue unless it repeats too fast. Levels are throttled
// apart, so that a run of warnings cannot hide the error that follows them.
func (r *Reporter) Report(issue Issue) {
	suppressed, ok := r.throttle.allow(issue.Level.String()+" "+strings.Join(issue.Group, " "), issue.Pace, issue.Time)
	if !ok {
		r.opts.Suppressed()
		return
	}
	event := sentry.NewEvent()
	event.Timestamp, event.Level, event.Message = issue.Time, sentry.LevelWarning, issue.LogLine
	if issue.Level >= slog.LevelError {
		event.Level = sentry.LevelError
	}
	event.Exception = []sentry.Exception{{Type: issue.Title, Value: issue.Message}}
	event.Fingerprint = append([]string{"agent-sidecar"}, issue.Group...)
	event.Breadcrumbs = issue.Breadcrumbs
	for _, tags := range []map[string]string{r.opts.Tags, issue.Tags} {
		for key, value := range tags {
			if value != "" {
				event.Tags[key] = plain.Clip(value, maxTagBytes)
			}
		}
	}
	issue.Details["suppressed_since_last"] = suppressed
	event.Contexts["details"], event.Contexts["run"] = issue.Details, issue.Run
	if issue.Span.HasTraceID() {
		traceID, spanID := issue.Span.TraceID().String(), issue.Span.SpanID().String()
		if !issue.Span.HasSpanID() {
			spanID = traceID[:len(spanID)] // another pod's are unknown, and Sentry drops a trace without one
		}
		event.Contexts["trace"] = sentry.Context{"trace_id": traceID, "span_id": spanID}
	}
	select {
	case <-r.queue.add(event):
	case <-time.After(issue.Wait):
	}
}

// Shutdown sends what is queued, until ctx ends.
func (r *Reporter) Shutdown(ctx context.Context) error { return r.queue.close(ctx) }
