package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-sidecar/internal/status"
	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

func exportingTo(otlp, dsn string) []string {
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + otlp, "SENTRY_DSN=" + dsn, "OTEL_BSP_SCHEDULE_DELAY=20"}
}

// serveObserved starts a sidecar with checkpoints, and returns it with its workspace.
func serveObserved(t *testing.T, model http.Handler, env []string, args ...string) (*sidecartest.Sidecar, string) {
	t.Helper()
	workspace := t.TempDir()
	s := binary.Serve(t, env, append([]string{
		"--upstream", sidecartest.Upstream(t, model).URL,
		"--workspace", workspace, "--state-dir", t.TempDir(), "--store", t.TempDir(), "--run-id", "observed",
	}, args...)...)
	s.WaitReady()
	return s, workspace
}

func wantMentions(t *testing.T, where, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", where, part, text)
		}
	}
}

func TestTelemetryTellsOneStoryOfARecoveredTurn(t *testing.T) {
	t.Parallel()
	backend := telemetrytest.Start(t)
	answer := fakemodel.Say("The totals were rounded twice, and now they are rounded once.").Resuming()
	s, workspace := serveObserved(t, fakemodel.Script(
		fakemodel.Call("Bash", `{}`),
		fakemodel.Refuse(529),
		answer.CutAfter("twice", fakemodel.Reset),
		answer,
	), exportingTo(backend.HTTP, backend.DSN))

	traceID, err := telemetrytest.Agent{URL: s.URL, Model: "opus", Conversation: "c1", RunTool: func(fakeagent.Call) {
		if err := os.WriteFile(filepath.Join(workspace, "totals.go"), []byte("fixed"), 0o600); err != nil {
			t.Error(err)
		}
	}}.Turn("Fix the totals.")
	if err != nil {
		t.Fatal(err)
	}
	wantMentions(t, "the log", s.WaitLog("request recovered"), traceID)
	wantMentions(t, "the log", s.WaitLog("recovery=resume attempt=2/3 wait=after_stream_finished+1"), traceID, `"upstream_request_id":"req_3"`)

	admin := strings.TrimPrefix(s.AdminURL, "http://")
	var doc status.Document
	telemetrytest.Eventually(t, "the step to be saved", func() bool {
		out, err := binary.Command(t, nil, "status", "--json", "--admin-listen", admin).Output()
		if err != nil || json.Unmarshal(out, &doc) != nil {
			t.Fatalf("status --json: %v: %s", err, out)
		}
		return doc.Checkpoints.Generation > 0 && doc.Checkpoints.UnsavedSteps == 0 && doc.Recoveries[0].Outcome != ""
	})
	text, err := binary.Command(t, []string{"SIDECAR_ADMIN_LISTEN=" + admin}, "status").Output()
	if err != nil {
		t.Fatal(err)
	}
	wantMentions(t, "status", string(text), "run observed", "resume 2/3", "request recovered", "trace "+traceID+", provider's id req_3",
		fmt.Sprintf("number %d (step, clean)", doc.Checkpoints.Generation))

	if code := s.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	got := backend.Received()
	tree := got.Tree(traceID)
	wantMentions(t, "the trace", tree, "invoke_agent\n  workspace start\n", "\n  execute_tool Bash\n", "\n  checkpoint\n    checkpoint read\n", `
  chat opus
    send failed: overloaded
    wait before retry
    retry failed: reset
    wait before resume
    resume (continuation)
`)
	if strings.Contains(tree, "?") || got.Span("handoff").Name == "" {
		t.Errorf("spans are missing, or were not flushed at exit:\n%s", tree)
	}
	if len(got.Events) != 1 || string(got.Events[0].Contexts["trace"]["trace_id"]) != `"`+traceID+`"` || len(got.Events[0].Breadcrumbs) != 2 {
		t.Errorf("want one Sentry event in the trace, with the step and the retry as its breadcrumbs; got %+v", got.Events)
	}
}

func TestTelemetryOfATurnSurvivesACrash(t *testing.T) {
	t.Parallel()
	backend := telemetrytest.Start(t)
	s, _ := serveObserved(t, fakemodel.Script(fakemodel.Call("Bash", `{}`), fakemodel.Fail(fakemodel.Stall)), exportingTo(backend.HTTP, backend.DSN))
	ended := make(chan error)
	go func() {
		_, err := telemetrytest.Agent{URL: s.URL, Model: "opus"}.Turn("Build it.")
		ended <- err
	}()
	telemetrytest.Eventually(t, "the finished step's spans", func() bool {
		got := backend.Received()
		return got.Span("execute_tool Bash").Name != "" && got.Span("chat opus").Name != ""
	})
	s.Kill()
	if <-ended == nil {
		t.Error("the turn was over before the crash")
	}
	got := backend.Received()
	wantMentions(t, "the trace", got.Tree(got.Span("chat opus").TraceID), "? chat opus\n    send\n", "? execute_tool Bash\n")
}

func TestTelemetryMarksADrill(t *testing.T) {
	t.Parallel()
	backend := telemetrytest.Start(t)
	s, _ := serveObserved(t, fakemodel.Script(fakemodel.Say("Nothing is wrong with this answer at all.").Resuming()),
		exportingTo(backend.HTTP, backend.DSN), "--drill-share", "1")
	if _, err := (telemetrytest.Agent{URL: s.URL, Model: "opus"}).Turn("Hello."); err != nil {
		t.Fatal(err)
	}
	wantMentions(t, "the log", s.WaitLog("MultiAgent request failed; recovering"), `"injected":true`)
	s.WaitLog("request recovered")
	_, metrics := s.Admin("/metrics")
	wantMentions(t, "/metrics", metrics, `sidecar_attempts_total{cause="reset",injected="true"`)
	telemetrytest.Eventually(t, "the turn to be counted", func() bool {
		_, metrics = s.Admin("/metrics")
		return strings.Contains(metrics, `sidecar_turns_total{injected="true",outcome="recovered"`)
	})
	s.Stop()
	if attrs := backend.Received().Span("chat opus").Attrs; attrs["sidecar.injected"] != "true" {
		t.Errorf("the span is not marked: %v", attrs)
	}
}

// Each export would hang for an hour, so an answer that waited for one would never come.
func TestTelemetryEndpointsHang(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			hang := telemetrytest.Hang(t)
			answer := fakemodel.Say("This answer is cut once, and then it goes on to its end.").Resuming()
			s, _ := serveObserved(t, fakemodel.Script(answer.CutAfter("once", fakemodel.Reset), answer), append(exportingTo(hang, telemetrytest.DSN(hang)),
				"OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_METRIC_EXPORT_INTERVAL=20", "OTEL_BSP_MAX_QUEUE_SIZE=4", "OTEL_BLRP_MAX_QUEUE_SIZE=4",
				"OTEL_EXPORTER_OTLP_TIMEOUT=3600000", "OTEL_BSP_EXPORT_TIMEOUT=3600000", "OTEL_BLRP_EXPORT_TIMEOUT=3600000", "OTEL_METRIC_EXPORT_TIMEOUT=3600000",
			), "--sentry-traces")

			for i := range 50 {
				if _, err := (telemetrytest.Agent{URL: s.URL, Model: "opus"}).Turn(fmt.Sprint("Question ", i)); err != nil {
					t.Fatal(err)
				}
			}
			if code, _ := s.Admin("/metrics"); code != http.StatusOK {
				t.Errorf("/metrics answered %d", code)
			}
			if code := s.Stop(); code != 0 {
				t.Errorf("exit code %d", code)
			}
			wantMentions(t, "the log", s.Log(), "handoff complete", "telemetry not flushed at exit")
		})
	}
}
