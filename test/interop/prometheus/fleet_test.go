//go:build interop

package prometheus_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/promtest"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

// pod is a sidecar with its workspace.
type pod struct {
	*sidecartest.Sidecar
	t         *testing.T
	workspace string
}

// fleet has a pod in each kind of trouble, and one in none.
type fleet struct {
	t            *testing.T
	model, store string
	pods         map[string]pod
}

// The model's name picks what happens to a request.
func troubledModel() *fakemodel.Model {
	answer := fakemodel.Say("The answer is cut here, and then it goes on to its end.").Resuming()
	var seen sync.Map
	return fakemodel.Func(func(r fakemodel.Request) fakemodel.Turn {
		_, again := seen.LoadOrStore(r.Model, true)
		switch {
		case r.Model == "down":
			return fakemodel.Refuse(529)
		case r.Model == "retried" && !again:
			return fakemodel.Think("These thoughts are billed, and then thrown away.").Then(fakemodel.Reset)
		case r.Model == "resumed" && !again:
			return answer.CutAfter("then", fakemodel.Reset)
		case r.Model == "broke":
			return fakemodel.Refuse(http.StatusPaymentRequired)
		case r.Model == "unknown":
			return fakemodel.Refuse(http.StatusNotFound)
		case r.Model == "tools" && r.Steps() == 0:
			return fakemodel.Call("Bash", `{}`)
		}
		return answer
	})
}

func startFleet(t *testing.T) *fleet {
	f := &fleet{t: t, model: sidecartest.Upstream(t, troubledModel()).URL, store: t.TempDir(), pods: map[string]pod{}}

	// A run that is handed over in order, and then works undisturbed.
	first := f.ready("calm", nil)
	first.work()
	first.Stop()
	f.pods["healthy"] = f.ready("calm", nil)
	f.pods["healthy"].work()

	// A run that is replaced while it lives. Its new pod meets a bad provider and a bad collector.
	f.pods["fenced"] = f.ready("stormy", nil)
	f.pods["fenced"].work()
	collector := sidecartest.Upstream(t, http.NotFoundHandler())
	faulty := f.ready("stormy", []string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + collector.URL}, "--max-recovery-attempts", "1", "--prepare-command", "false")
	f.pods["faulty"] = faulty
	faulty.work()
	var wg sync.WaitGroup
	for i, model := range []string{"retried", "resumed", "down", "down", "down", "broke", "unknown"} {
		wg.Go(func() {
			_, err := telemetrytest.Agent{URL: faulty.URL, Model: model}.Turn(strings.Repeat("Why? ", i+1))
			if (err == nil) != strings.HasPrefix(model, "re") {
				t.Errorf("model %s: %v", model, err)
			}
		})
	}
	wg.Wait()

	// A run whose workspace outgrows the cap, and whose last answer uses up its tokens.
	overfull := f.ready("big", nil, "--max-checkpoint-bytes", "1KiB", "--max-run-tokens", "100")
	f.pods["overfull"] = overfull
	overfull.step(strings.Repeat("x", 4096))
	overfull.WaitLog("checkpoint committed") // of the workspace before the step
	for range 3 {
		overfull.checkpoint()
	}

	// A run with a history, started on a workspace that came filled.
	first = f.ready("cloned", nil)
	first.work()
	first.Stop()
	f.pods["unready"] = f.start("cloned", first.workspace, nil)

	f.pods["dead"] = f.ready("gone", nil)
	f.pods["dead"].Kill()
	return f
}

func (f *fleet) start(run, workspace string, env []string, args ...string) pod {
	args = append(args, "--upstream", f.model, "--store", f.store, "--run-id", run, "--workspace", workspace, "--state-dir", f.t.TempDir(),
		"--prices", "tools input=3 output=15, retried input=3 output=15")
	return pod{binary.Serve(f.t, env, args...), f.t, workspace}
}

func (f *fleet) ready(run string, env []string, args ...string) pod {
	p := f.start(run, f.t.TempDir(), env, args...)
	p.WaitReady()
	return p
}

// work does one tool step, and saves it.
func (p pod) work() {
	p.step(time.Now().String())
	p.checkpoint()
}

func (p pod) step(content string) {
	_, err := telemetrytest.Agent{URL: p.URL, Model: "tools", RunTool: func(fakeagent.Call) {
		if err := os.WriteFile(filepath.Join(p.workspace, "result"), []byte(content), 0o600); err != nil {
			p.t.Fatal(err)
		}
	}}.Turn("Work.")
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p pod) checkpoint() {
	resp, err := http.Post(p.URL+"/_sidecar/checkpoint", "", nil)
	if err != nil {
		p.t.Fatal(err)
	}
	resp.Body.Close()
}

type server struct{ promtest.Server }

// startPrometheus scrapes the fleet. The healthy pod has a job of its own, so
// that an alert about it can be told from the others.
func startPrometheus(t *testing.T, f *fleet) server {
	t.Helper()
	config := "global: {scrape_interval: 1s}\nscrape_configs:\n- job_name: agent-sidecar\n  static_configs:\n"
	for name, p := range f.pods {
		job := "agent-sidecar"
		if name == "healthy" {
			job = name
		}
		config += fmt.Sprintf("  - {targets: [%q], labels: {job: %s, instance: %s}}\n", strings.TrimPrefix(p.AdminURL, "http://"), job, name)
	}
	s := promtest.Start(t, config)
	telemetrytest.Eventually(t, "a scrape of every pod", func() bool {
		got, err := s.Query(`count(up) and sum(sidecar_checkpoint_fenced) == 1 and sum(sidecar_telemetry_errors_total) > 0 and sum(up) == count(up) - 1`)
		return err == nil && got[""] == float64(len(f.pods))
	})
	return server{s}
}
