package e2e_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/telemetrytest"
)

// wantCheckIns takes each one's status, after a letter for its id.
func wantCheckIns(t *testing.T, backend *telemetrytest.Backend, want string) {
	t.Helper()
	var ids, got []string
	for _, c := range backend.Received().CheckIns {
		if !slices.Contains(ids, c.ID) {
			ids = append(ids, c.ID)
		}
		if got = append(got, string(rune('a'+slices.Index(ids, c.ID)))+":"+c.Status); c.Monitor != "nightly" || len(c.ID) != 32 {
			t.Errorf("got %+v", c)
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the check-ins are %q, want %q", got, want)
	}
}

func TestARunIsOneCheckInAndEachLossOneIssue(t *testing.T) {
	work := fm.Call("work", `{"command":"deploy hunter2"}`)
	job := newPodJob(t, work, work, work, fm.Say("Done."))
	backend := job.withBackend()
	job.env = append(job.env, "SIDECAR_SENTRY_MONITOR=nightly")
	started := 0
	start := func(args ...string) *pod {
		p := job.ready(args...)
		started++
		telemetrytest.Eventually(t, "a check-in", func() bool { return len(backend.Received().CheckIns) == started })
		return p
	}

	p := start("--label", "team=billing")
	p.steps(1)
	p.awaitUploads()
	p.Kill() // in a tool
	p = start()
	p.Kill() // idle, with the same call still untold
	p = start("--shutdown-timeout", "5s")
	p.beginStep()
	p.wantExit(p.Stop(), 0) // in a tool, in order
	p = start()
	if _, err := p.ask(t.Context()); err != nil {
		t.Fatal(err)
	}
	p.wantExit(p.Stop(), 0)
	wantCheckIns(t, backend, "a:in_progress a:in_progress a:in_progress a:in_progress a:ok")

	var got []string
	for _, event := range backend.Received().Events {
		if title := event.Exception[0].Type; strings.HasPrefix(title, "Pod") {
			said, _, _ := strings.Cut(event.Said(), ";")
			got = append(got, title, said, event.Tags["label.team"], event.Breadcrumbs[len(event.Breadcrumbs)-1].Message)
		}
	}
	want := []string{
		"Pod died: call_interrupted", "work (step 2) may have run", "billing", "step 2: work: interrupted",
		"Pod stopped: call_interrupted", "work (step 3) may have run", "billing", "step 3: work: interrupted",
	}
	if !slices.Equal(got, want) {
		t.Errorf("Sentry has %q, want %q", got, want)
	}
}

func TestAFencedPodLeavesTheCheckInToItsSuccessor(t *testing.T) {
	job := newPodJob(t, fm.Refuse(401))
	backend := job.withBackend()
	old := job.ready("--sentry-monitor", "nightly")
	_, _ = old.ask(t.Context())
	job.ready()
	old.write("late", "x")
	old.post("checkpoint", "", http.StatusConflict, "")
	old.wantExit(old.Stop(), 4)
	wantCheckIns(t, backend, "a:in_progress")
}

func TestAFailedRunThatIsCarriedOnChecksInAnewAndAFinishedOneDoesNot(t *testing.T) {
	j, backend := newNightJob(t, `work "$@"`, counts(), fm.Refuse(401), fm.Say("Done.")), telemetrytest.Start(t)
	j.env = append(j.env, "SENTRY_DSN="+backend.DSN, "SIDECAR_SENTRY_MONITOR=nightly")
	j.finish(j.run(""), 1, "failed")
	for range 2 {
		j.project = t.TempDir()
		j.finish(j.run("--restore"), 0, "finished")
	}
	wantCheckIns(t, backend, "a:in_progress a:error b:in_progress b:ok")
}
