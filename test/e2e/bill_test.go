package e2e_test

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-sidecar/internal/report"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

// uncachedModel writes each prompt to its cache anew, at $0.375.
func uncachedModel(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, `{"type":"message","content":[{"type":"text","text":"ok"}],"stop_reason":"end_turn","usage":{"cache_creation_input_tokens":99999,"input_tokens":1,"output_tokens":1}}`)
}

func TestABillIsExplainedLabelledAndSummed(t *testing.T) {
	t.Parallel()
	upstream, backend, store := sidecartest.Upstream(t, http.HandlerFunc(uncachedModel)), telemetrytest.Start(t), t.TempDir()
	env := []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + backend.HTTP, "SIDECAR_LABEL=job=nightly,team=none"}
	for id, team := range map[string]string{"a": "pay", "b": "pay", "c": "web", "d": "web"} {
		s := binary.Serve(t, env, "--upstream", upstream.URL, "--store", store, "--run-id", id, "--workspace", t.TempDir(), "--state-dir", t.TempDir(), "--label", "team="+team)
		s.WaitReady()
		messages := `{"role":"user","content":"Go."}`
		for _, tool := range []string{"Bash", "Grep"} {
			body := fmt.Sprintf(`{"model":"claude-sonnet-4-5","tools":[{"name":%q}],"messages":[%s]}`, tool, messages)
			resp, err := http.Post(s.URL+"/v1/messages", "application/json", strings.NewReader(body))
			if err != nil {
				t.Fatal(err)
			}
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
			messages += `,{"role":"assistant","content":"ok"},{"role":"user","content":"More."}`
		}
		// A request is counted after its answer is sent.
		metrics := ""
		for !strings.Contains(metrics, "sidecar_cache_breaks_total") && len(metrics) < 1<<26 {
			_, page := s.Admin("/metrics")
			metrics += page
		}
		if journalWant(t, metrics, `sidecar_cache_breaks_total{cause="tools"`); strings.Contains(metrics, "nightly") {
			t.Error("a label has reached the metrics")
		}
		s.Stop()
		journalWant(t, s.Log(), `"label.team":"`+team+`"`, `"label.job":"nightly"`)
	}
	journalWant(t, fmt.Sprint(backend.Received().Spans), "sidecar.label.job:nightly", "sidecar.cache_break.cause:tools")

	read := func(args ...string) string {
		out, err := binary.Command(t, nil, append(args, "--store", store)...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
		return string(out)
	}
	journalWant(t, read("report", "--run-id", "a"), "job=nightly team=pay", "CACHE WRITES", "$0.3450", "tools: Grep was added, Bash was removed")

	objects, _ := filepath.Glob(filepath.Join(store, "runs/d/journal/*"))
	for _, object := range objects {
		if err := os.Truncate(object, 10); err != nil {
			t.Fatal(err)
		}
	}
	journalWant(t, read("runs", "--label", "team=pay"), "job=nightly team=pay", "unreadable", "3 runs cost $1.50 and an unknown sum")
	journalWant(t, read("runs", "--by", "model"), "claude-sonnet-4-5  3")
	journalWant(t, read("runs", "--since", "2999-01-01", "--by", "state"), "1 run cost unknown")
	var sums []report.Sum
	if err := json.Unmarshal([]byte(read("runs", "--by", "team", "--json")), &sums); err != nil || len(sums) != 3 ||
		sums[0].Key != "pay" || sums[0].Runs != 2 || math.Abs(*sums[0].Cost-1.5) > 1e-3 || sums[2].Cost != nil {
		t.Errorf("%v: %+v", err, sums)
	}
}

func TestRunDoesNotStartAnAgentThatItsLimitCouldNotCount(t *testing.T) {
	t.Parallel()
	upstream := sidecartest.Upstream(t, http.HandlerFunc(uncachedModel))
	for model, starts := range map[string]bool{"house-7b": false, "claude-next": true, "opus": true, "priced": true} {
		cmd := binary.Command(t, []string{"ANTHROPIC_BASE_URL=" + upstream.URL, "PATH=" + os.Getenv("PATH")}, "run", "--no-checkpoints", "--agent", "claude",
			"--max-run-cost", "1", "--prices", "priced input=1 output=1", "--", "echo", "--model", model, "-p", "begun")
		cmd.Dir = t.TempDir()
		out, err := cmd.CombinedOutput()
		if began := strings.Contains(string(out), "begun"); began != starts || !starts && !strings.Contains(string(out), `model "house-7b" is unknown`) {
			t.Errorf("%s: %v\n%s", model, err, out)
		}
	}
}
