package telemetry

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/telemetrytest"
)

func discardingServer(t testing.TB) string {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	t.Cleanup(server.Close)
	return server.URL
}

func TestVariablesChooseWhatIsExported(t *testing.T) {
	const otlp = "OTEL_EXPORTER_OTLP_"
	for name, c := range map[string]struct {
		env             []string
		want, complaint string
	}{
		"http":                   {want: "traces metrics logs "},
		"grpc":                   {env: []string{otlp + "ENDPOINT=$GRPC", otlp + "PROTOCOL=grpc"}, want: "traces metrics logs "},
		"one signal over grpc":   {env: []string{otlp + "LOGS_ENDPOINT=$GRPC", otlp + "LOGS_PROTOCOL=grpc"}, want: "traces metrics logs "},
		"one signal's endpoint":  {env: []string{otlp + "ENDPOINT=", otlp + "TRACES_ENDPOINT=$HTTP/v1/traces"}, want: "traces "},
		"signals switched off":   {env: []string{"OTEL_TRACES_EXPORTER=none", "OTEL_METRICS_EXPORTER=prometheus"}, want: "logs "},
		"sampled out":            {env: []string{"OTEL_TRACES_SAMPLER=always_off"}, want: "metrics logs "},
		"disabled":               {env: []string{"OTEL_SDK_DISABLED=TRUE"}},
		"a list, partly unknown": {env: []string{"OTEL_LOGS_EXPORTER=console, OTLP"}, want: "traces metrics logs ", complaint: `OTEL_LOGS_EXPORTER names "console"`},
		"no scheme":              {env: []string{otlp + "METRICS_ENDPOINT=collector:4317"}, want: "traces logs ", complaint: "METRICS_ENDPOINT must be a URL"},
		"unknown protocol":       {env: []string{otlp + "TRACES_PROTOCOL=thrift"}, want: "metrics logs ", complaint: `TRACES_PROTOCOL is "thrift"`},
		"unknown propagator":     {env: []string{"OTEL_PROPAGATORS=b3"}, want: "traces metrics logs ", complaint: `OTEL_PROPAGATORS names "b3"`},
		"bad resource":           {env: []string{"OTEL_RESOURCE_ATTRIBUTES=pod"}, want: "traces metrics logs ", complaint: "OTEL_RESOURCE_ATTRIBUTES must be"},
		"bad headers":            {env: []string{otlp + "HEADERS=Authorization: x"}, want: "traces metrics logs ", complaint: otlp + "HEADERS"},
		"bad sampler":            {env: []string{"OTEL_TRACES_SAMPLER=some"}, want: "traces metrics logs ", complaint: "unsupported sampler"},
		"bad DSN":                {env: []string{"SENTRY_DSN=sentry.test"}, want: "traces metrics logs ", complaint: "SENTRY_DSN must look like"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{}, c.env...)
			r.request().answer()
			wantSample(t, r.scrape(), "1", "sidecar_requests_total")
			got := r.finish()

			exported := strings.Repeat("traces ", min(len(got.Spans), 1)) +
				strings.Repeat("metrics ", min(len(got.Metrics), 1)) + strings.Repeat("logs ", min(len(got.Logs), 1))
			wantEqual(t, exported, c.want)
			complaints := append(r.lines("telemetry"), r.lines("OpenTelemetry")...)
			if (len(complaints) == 0) != (c.complaint == "") || !strings.Contains(fmt.Sprint(complaints), c.complaint) {
				t.Errorf("logged %v, want %q", complaints, c.complaint)
			}
		})
	}
}

func TestRunAndPodAreOnEverySignal(t *testing.T) {
	r := newRig(t, Options{RunID: "run-1"}, "OTEL_SERVICE_NAME=coder", "OTEL_RESOURCE_ATTRIBUTES=k8s.pod.name=agent-0")
	p := r.request().cutInText().answer()
	got := r.finish()
	for _, resource := range []map[string]string{got.Spans[0].Resource, got.Metrics[0].Resource, got.Logs[0].Resource} {
		wantFields(t, resource, map[string]string{"service.name": "coder", "sidecar.run_id": "run-1", "k8s.pod.name": "agent-0"})
	}
	wantEqual(t, got.Span("chat opus").Attrs["gen_ai.agent.name"], "coder")
	line := r.lines("")[0]
	for _, f := range []map[string]string{line, got.Events[0].Tags} {
		wantFields(t, f, map[string]string{"run_id": "run-1", "pod": "agent-0"})
	}
	wantEqual(t, []string{got.Logs[0].Body, got.Logs[0].Severity, got.Logs[0].TraceID}, []string{line["msg"], "SEVERITY_NUMBER_WARN", p.TraceID()})
	wantFields(t, line, got.Logs[0].Attrs)
}

func TestExporterTroubleIsLoggedOnceAndCounted(t *testing.T) {
	var mended atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !mended.Load() {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer server.Close()
	r := newRig(t, Options{}, "OTEL_BSP_SCHEDULE_DELAY=1", "SENTRY_DSN="+telemetrytest.DSN(server.URL),
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+strings.Replace(server.URL, "://", "://user:hunter2@", 1)+"/v1/traces?token=hunter2")
	r.request().cutInText().answer()
	telemetrytest.Eventually(t, "several failed exports", func() bool {
		r.request().answer()
		page := r.scrape()
		traces := series(page, "sidecar_telemetry_errors_total", "signal=traces")
		return len(traces) == 1 && !strings.HasSuffix(traces[0], " 1.0") && len(series(page, "sidecar_telemetry_errors_total", "signal=sentry")) == 1
	})
	mended.Store(true)
	r.request().answer()
	r.finish()

	wantEqual(t, len(r.lines("telemetry export failing")), 2)
	wantEqual(t, len(r.lines("telemetry export working again")), 1)
	if strings.Contains(r.out.String(), "hunter2") {
		t.Errorf("the endpoint's secret is in the log: %v", r.lines("telemetry"))
	}
}

func TestEverySpanAndEventThatIsLostIsCounted(t *testing.T) {
	var asked atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !strings.HasSuffix(req.URL.Path, "/envelope/") {
			w.WriteHeader(http.StatusForbidden)
		} else if asked.Add(1) > 1 {
			w.Header().Set("Retry-After", "600") // the SDK then drops events without a send
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()
	play := func(r *rig) {
		for range 4 {
			r.request().cutInText().answer()
		}
	}
	healthy := newRig(t, Options{})
	play(healthy)
	spans := len(healthy.finish().Spans)

	r := newRig(t, Options{}, "OTEL_BSP_SCHEDULE_DELAY=1", "OTEL_BSP_MAX_QUEUE_SIZE=2", "SENTRY_DSN="+telemetrytest.DSN(server.URL),
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+server.URL)
	defer r.finish()
	play(r)
	for signal, lost := range map[string]int{"sentry": 3, "traces": spans} {
		telemetrytest.Eventually(t, fmt.Sprint(lost, " lost for ", signal), func() bool {
			found := series(r.scrape(), "sidecar_telemetry_dropped_total", "signal="+signal)
			return len(found) == 1 && strings.HasSuffix(found[0], fmt.Sprintf(" %d.0", lost))
		})
	}
}

func TestNothingWaitsForAStuckEndpointOrLog(t *testing.T) {
	hang := telemetrytest.Hang(t)
	unread, log := io.Pipe()
	defer unread.Close()
	r := newRig(t, Options{LogWriter: log, SentryTraces: true}, "OTEL_EXPORTER_OTLP_ENDPOINT="+hang, "SENTRY_DSN="+telemetrytest.DSN(hang),
		"OTEL_BSP_MAX_QUEUE_SIZE=8", "OTEL_BLRP_MAX_QUEUE_SIZE=8")
	for range 200 { // more than any queue holds
		r.Logger().Info(strings.Repeat("x", 16<<10))
		r.request().cutInText().answer()
	}
	wantEqual(t, len(series(r.scrape(), "sidecar_telemetry_dropped_log_lines_total")), 1)
	wantEqual(t, len(series(r.scrape(), "sidecar_telemetry_dropped_total", "signal=traces")), 1)

	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	if err := r.Shutdown(ctx); err == nil {
		t.Error("Shutdown claims to have flushed a log that nobody reads")
	}
}

func TestOneStuckBackendDoesNotCostTheOthersTheirFlush(t *testing.T) {
	r := newRig(t, Options{SentryTraces: true}, "OTEL_EXPORTER_OTLP_ENDPOINT="+telemetrytest.Hang(t), "OTEL_BSP_SCHEDULE_DELAY=600000")
	r.request().answer()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- r.Shutdown(ctx) }()
	defer func() { cancel(); <-done }()
	telemetrytest.Eventually(t, "the span at Sentry", func() bool { return r.backend.Received().Span("chat opus").Name != "" })
}
