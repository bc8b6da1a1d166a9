package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-sidecar/internal/report"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

// read runs a command on the job's run, and returns what it printed.
func (j *podJob) read(args ...string) string {
	j.t.Helper()
	out, err := binary.Command(j.t, j.env, append(args, "--store", j.store, "--run-id", "job")...).CombinedOutput()
	if err != nil {
		j.t.Fatalf("%v: %v\n%s", args, err, out)
	}
	return string(out)
}

func (j *podJob) report() (r report.Report) {
	j.t.Helper()
	if err := json.Unmarshal([]byte(j.read("report", "--json")), &r); err != nil {
		j.t.Fatal(err)
	}
	return r
}

func journalWant(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// withBackend sends the job's Sentry events and spans to the backend that it returns.
func (j *podJob) withBackend() *telemetrytest.Backend {
	backend := telemetrytest.Start(j.t)
	j.env = []string{"SENTRY_DSN=" + backend.DSN, "OTEL_EXPORTER_OTLP_ENDPOINT=" + backend.HTTP}
	return backend
}

func wantOneEvent(t *testing.T, backend *telemetrytest.Backend, cause string) {
	t.Helper()
	var causes []string
	for _, event := range backend.Received().Events {
		causes = append(causes, event.Tags["cause"])
	}
	if strings.Count(strings.Join(causes, " "), cause) != 1 || slices.Contains(causes, "quota") {
		t.Errorf("Sentry got events of the causes %q, want one %s", causes, cause)
	}
}

func TestADeployThatWasInterruptedIsNotRepeatedBlindly(t *testing.T) {
	deploy := fakemodel.Call("work", `{"command":"deploy --to hunter2"}`)
	job := newPodJob(t, fakemodel.Refuse(529), fakemodel.Call("work", `{"command":"build"}`), deploy)
	backend := job.withBackend()
	args := []string{"--journal-arguments", "--prices", "m input=1000 output=1000"}
	first := job.ready(args...)
	first.beginStep()
	first.write("out.txt", "built\n")
	first.beginStep()
	podEventually(t, "the live report has the first step's generation", func() bool { return job.report().Steps[0].Generation != nil })
	if r := job.report(); r.State != report.Running || r.Steps[1].State != "running" || len(r.Interrupted) != 0 {
		t.Errorf("the live report: %+v", r)
	}
	first.Kill()

	second := job.ready(args...)
	note, err := os.ReadFile(filepath.Join(second.state, "agent", "resume-note.txt"))
	if err != nil {
		t.Fatal(err)
	}
	journalWant(t, string(note), "Step 2: work", "deploy --to hunter2", "were undone", "may be incomplete")
	second.beginStep()
	journalWant(t, second.WaitLog("interrupted tool call repeated"), `"step":3`)
	second.wantExit(second.Stop(), 0)
	journalWant(t, second.Log(), "tool call interrupted")
	wantOneEvent(t, backend, "call_repeated")

	r := job.report()
	if r.State != report.Stopped || len(r.Pods) != 2 || r.Pods[0].State != report.Died || r.Recoveries.Saved != 1 || len(r.Steps) != 3 ||
		r.Interrupted[0].Step != 2 || r.Interrupted[0].RepeatedIn != 3 || !slices.Equal(r.Steps[0].Changed, []string{"out.txt"}) {
		t.Errorf("the report: %+v", r)
	}
	if want := float64(r.Tokens.Input+r.Tokens.Output) / 1000; want == 0 || r.Cost == nil || *r.Cost != want {
		t.Errorf("%+v do not cost $%v", r.Usage, want)
	}
	journalWant(t, job.read("report", "--step", "1"), `{"command":"build"}`, "+++ b/out.txt", "+built")
	journalWant(t, job.read("checkpoint", "diff", "--patch", "1"), "+built")

	exported := fmt.Sprint(backend.Received()) + first.Log() + second.Log()
	if journalWant(t, exported, "gen_ai.usage.cost", "gen_ai.cost.total_tokens"); strings.Contains(exported, "hunter2") {
		t.Error("a call's arguments reached telemetry")
	}
}

func TestAtALimitTheWorkIsSavedAndNoCallGetsOut(t *testing.T) {
	job := newPodJob(t)
	model := fakemodel.Script(fakemodel.Call("work", `{"secret":"hunter2"}`))
	job.model = sidecartest.Upstream(t, model).URL
	backend := job.withBackend()
	args := []string{"--max-run-steps", "3", "--step-checkpoints=false"}
	first := job.ready(args...)
	first.beginStep()
	first.Kill()

	second := job.ready(args...)
	second.beginStep()
	second.beginStep()
	second.write("last.txt", "the last step's work")
	for range 5 {
		if _, err := second.ask(t.Context()); err == nil || !strings.Contains(err.Error(), "status 402") || !strings.Contains(err.Error(), "--max-run-steps") {
			t.Fatalf("got %v", err)
		}
	}
	if n := len(model.Requests()); n != 3 {
		t.Errorf("the model got %d requests", n)
	}
	podEventually(t, "the last step is saved", func() bool { return job.report().Steps[2].Generation != nil })
	journalWant(t, job.read("checkpoint", "list", "--files"), "last.txt")
	second.wantExit(second.Stop(), 0)
	wantOneEvent(t, backend, "limit_reached")
	journalWant(t, job.read("report"), "Run job stopped: the run has reached its limit")
	if strings.Contains(fmt.Sprint(podFiles(t, job.store)), "hunter2") {
		t.Error("arguments were stored without being asked for")
	}
}

func TestALoopEndsTheRunIfAskedTo(t *testing.T) {
	job := newPodJob(t)
	backend := job.withBackend()
	p := job.ready("--on-loop", "stop", "--transcript-delay", "0s")
	for range 10 {
		p.beginStep()
	}
	podEventually(t, "a call is refused", func() bool {
		answer, err := p.ask(t.Context())
		if err == nil {
			p.results = append(p.results, answer.Calls[0].ID)
			return false
		}
		journalWant(t, err.Error(), "in a loop")
		return true
	})
	_, metrics := p.Admin("/metrics")
	journalWant(t, metrics, `sidecar_run_alarms_total{kind="loop"} 1`)
	p.wantExit(p.Stop(), 0)
	wantOneEvent(t, backend, "loop")
	journalWant(t, job.read("report"), "Run job stopped: the agent is in a loop")
}

func TestADamagedJournalBlocksNoRestore(t *testing.T) {
	job := newPodJob(t).withHistory()
	dir := filepath.Join(job.store, "runs", "job", "journal")
	for name := range podFiles(t, dir) {
		podWrite(t, filepath.Join(dir, name), "junk")
	}
	p := job.ready()
	p.wantFiles("notes.txt", "saved")
	p.WaitLog("journal not read whole")
	p.beginStep()
	if r := job.report(); r.Journal != "damaged" || len(r.Steps) != 1 {
		t.Errorf("the report: %+v", r)
	}
}

func TestTheJournalGoesOnWhenTheSidecarRestartsAlone(t *testing.T) {
	job := newPodJob(t)
	p := job.ready()
	p.beginStep()
	p.write("a.txt", "a")
	p.Kill()
	p.start().WaitReady()
	p.beginStep()
	podEventually(t, "the first step is saved", func() bool { return job.report().Steps[0].Generation != nil })
	if r := job.report(); len(r.Pods) != 2 || len(r.Steps) != 2 || r.Steps[0].State != "finished" || len(r.Interrupted) != 0 || r.Journal != "whole" {
		t.Errorf("the report: %+v", r)
	}
}

func TestReadCommandsTakeTheNewestRunOfTheDirectory(t *testing.T) {
	t.Parallel()
	env, model := []string{"HOME=" + t.TempDir()}, sidecartest.Upstream(t, fakemodel.Script(fakemodel.Say("Hi."))).URL
	here, there := t.TempDir(), t.TempDir()
	in := func(dir string, wantCode int, args ...string) string {
		t.Helper()
		return runIn(t, env, dir, wantCode, args...)
	}
	journalWant(t, in(here, 2, "report"), "holds no run of", "sidecar run")
	in(here, 0, "run", "--upstream", model, "--run-id", "z-older", "--", "true")
	in(here, 3, "run", "--upstream", model, "--run-id", "newer", "--", "sh", "-c", "mkdir sub; echo hi >sub/f; exit 3")
	in(here, 127, "run", "--upstream", model, "--run-id", "never-started", "--", "./missing")
	podWrite(t, filepath.Join(here, ".claude", "settings.json"), `{"env":{"ANTHROPIC_BASE_URL":"http://127.0.0.1:9"}}`)
	in(here, 2, "run", "--run-id", "refused", "--agent", "claude", "--", "true")
	in(there, 0, "run", "--upstream", model, "--run-id", "elsewhere", "--", "true")

	journalWant(t, in(filepath.Join(here, "sub"), 0, "report"), "Run newer failed: the agent exited with code 3")
	journalWant(t, in(here, 0, "checkpoint", "diff", "--patch"), "+hi")
	journalWant(t, in(here, 0, "report", "--html", "-"), "<title>newer failed")
	journalWant(t, in(here, 5, "report", "--step", "1"), "no recorded steps")
	journalWant(t, in(here, 0, "checkpoint", "runs", "--since", "1d"), "elsewhere", "failed", "$0.00", `sh -c "mkdir sub;`)
	journalWant(t, in(here, 0, "checkpoint", "runs", "--since", "2999-01-01"), "No run")
	// A command that changes the store never guesses its run.
	journalWant(t, in(here, 2, "checkpoint", "prune"), "--run-id")
}

func TestAnEncryptedRunInTheDefaultStoreStopsCommandsInItsOwnDirectoryAlone(t *testing.T) {
	t.Parallel()
	env, model := []string{"HOME=" + t.TempDir()}, sidecartest.Upstream(t, fakemodel.Script(fakemodel.Say("Hi."))).URL
	plain, sealed, key := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "key")
	in := func(dir string, wantCode int, args ...string) string {
		t.Helper()
		return runIn(t, env, dir, wantCode, args...)
	}
	in(plain, 0, "keygen", "--output", key)
	in(plain, 0, "run", "--upstream", model, "--run-id", "plain", "--", "true")
	in(sealed, 0, "run", "--upstream", model, "--run-id", "older", "--", "true")
	in(sealed, 0, "run", "--upstream", model, "--run-id", "sealed", "--store-key-file", key, "--", "mkdir", "sub")

	journalWant(t, in(plain, 0, "report"), "Run plain")
	journalWant(t, in(plain, 0, "checkpoint", "list"), "GENERATION")
	in(plain, 0, "undo", "--to", "0", "--dry-run")
	journalWant(t, in(t.TempDir(), 2, "report"), "holds no run of")
	for _, command := range [][]string{{"report"}, {"undo"}, {"checkpoint", "list"}} {
		journalWant(t, in(filepath.Join(sealed, "sub"), 10, command...), `run "sealed" is encrypted`)
	}
	journalWant(t, in(sealed, 0, "report", "--store-key-file", key), "Run sealed")
}

// runIn returns all that a command prints in a directory.
func runIn(t *testing.T, env []string, dir string, wantCode int, args ...string) string {
	t.Helper()
	cmd := binary.Command(t, env, args...)
	cmd.Dir = dir
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != wantCode {
		t.Fatalf("%v: %v\n%s", args, cmd.ProcessState, out)
	}
	return string(out)
}
