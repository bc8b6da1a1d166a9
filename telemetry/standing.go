package telemetry

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/getsentry/sentry-go"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"agent-sidecar/telemetry/internal/issues"
)

// A Standing is how the run stands, in all its pods together. It holds nothing that a user or a model wrote.
type Standing struct {
	// Began is zero for a run that is this process's alone.
	Began        time.Time
	State, Cause string
	// Healed is the cause of a trouble that a finished run got over.
	Healed string
	// CostUSD is too low if Unpriced is set.
	CostUSD  float64
	Unpriced bool
	Labels   map[string]string
	// Supervised is whether the agent will be resumed. If so, a request that is given up
	// is no Sentry event: the run may heal, and has its own if it does not.
	Supervised bool
	TraceID    string
	Steps      []Step
	// CheckIn is empty if there is none to make. Try counts the ends before it, since Sentry reopens no check-in.
	CheckIn CheckIn
	Try     int
}

// A Step is one of the run's last.
type Step struct {
	Time   time.Time `json:"time"`
	Number int       `json:"step"`
	// Tools are their names, and Outcome is empty while they run.
	Tools   string      `json:"tools,omitempty"`
	Outcome StepOutcome `json:"outcome,omitempty"`
}

// A StepOutcome says how a step ended.
type StepOutcome string

// The outcomes.
const (
	StepFinished    StepOutcome = "finished"
	StepFailed      StepOutcome = "failed"
	StepInterrupted StepOutcome = "interrupted"
	StepLost        StepOutcome = "finished, but not saved"
)

// A CheckIn is the status that Sentry's monitor is given.
type CheckIn string

// The statuses.
const (
	CheckInRunning CheckIn = "in_progress"
	CheckInOK      CheckIn = "ok"
	CheckInError   CheckIn = "error"
)

// runView keeps what every event and scrape says of the run.
type runView struct {
	id, report, traceURL string
	started              time.Time
	monitor              *issues.Monitor // nil unless configured

	mu       sync.Mutex
	standing Standing
	fenced   bool
	// givenUp is the latest failure that reached the agent.
	givenUp failedCall
}

type failedCall struct {
	cause, said, upstream, requestID string
	breadcrumbs                      []*sentry.Breadcrumb
}

// RunStands takes the run's standing, whenever that may have changed.
func (t *Telemetry) RunStands(s Standing) {
	v := &t.run
	v.mu.Lock()
	defer v.mu.Unlock()
	s.Began = cmp.Or(s.Began, v.started)
	if v.standing = s; v.monitor != nil && !v.fenced {
		v.monitor.Set(issues.CheckIn{Run: v.id, Began: s.Began.UnixNano(), Try: s.Try, Status: string(s.CheckIn)})
	}
}

// fence leaves it to the newer pod to say how the run stands.
func (v *runView) fence() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.fenced = true; v.monitor != nil {
		v.monitor.Set(issues.CheckIn{})
	}
}

func (v *runView) gaveUp(call failedCall) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.givenUp = call
}

func (v *runView) get() (s Standing, givenUp failedCall, fenced bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.standing, v.givenUp, v.fenced
}

// observe gives the run's figures as gauges. They come from the journal, so the
// newest pod's are right even if one before it was killed between two scrapes.
func (v *runView) observe(meter metric.Meter) error {
	cost, costErr := meter.Float64ObservableGauge("sidecar.run.cost.usd", metric.WithUnit("{USD}"),
		metric.WithDescription("What the run has cost in all its pods, where the price is known."))
	seen, seenErr := meter.Float64ObservableGauge("sidecar.run.last_seen", metric.WithUnit("s"),
		metric.WithDescription("The Unix time of this reading. Of a run's series, the highest is its state."))
	_, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		s, _, fenced := v.get()
		if s.State == "" || fenced {
			return nil
		}
		if s.State == "running" {
			s.TraceID = "" // each turn would make a series
		}
		run := []attribute.KeyValue{label("run_id", v.id), label("began", strconv.FormatInt(s.Began.UnixMilli(), 10))}
		o.ObserveFloat64(cost, s.CostUSD, labels(run...))
		o.ObserveFloat64(seen, float64(time.Now().UnixMilli())/1000, labels(append(run,
			label("state", s.State), label("cause", s.Cause), label("healed", s.Healed), label("trace_id", s.TraceID), label("report", v.report))...))
		return nil
	}, cost, seen)
	return errors.Join(costErr, seenErr, err)
}
