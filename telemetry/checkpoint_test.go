package telemetry

import (
	"errors"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
)

func TestAStoreDownForHoursMakesAHandfulOfEvents(t *testing.T) {
	r := newRig(t, Options{})
	const attempts = 8 * 60 * 2
	for n := 1; n <= attempts; n++ {
		r.Checkpoints().Attempted(coordinator.Attempt{
			Trigger: checkpoint.TriggerTimer, Outcome: coordinator.OutcomeFailed, Stage: "upload", Cause: "store", Failures: n,
			Start: r.now, End: r.after(30 * time.Second), Err: errors.New(`Put "https://store.test/pack?sig=hunter2": connection refused`),
		})
	}
	wantSample(t, r.scrape(), "960", "sidecar_checkpoint_attempts_total", "outcome=failed", "cause=store")
	got := r.finish()

	var levels []string
	for _, event := range got.Events {
		levels = append(levels, event.Level)
		wantEqual(t, event.Fingerprint, got.Events[0].Fingerprint)
	}
	wantEqual(t, strings.Join(levels, " "), "warning error error error error error error")
	wantEqual(t, got.Events[0].Said(), `Put "https://store.test/pack": connection refused`)
	if !got.Span("checkpoint").Failed || strings.Contains(got.Raw+r.out.String(), "hunter2") {
		t.Error("the span should be an error, and the URL's signature nowhere")
	}
}

func TestGaugesSayWhatACrashWouldLose(t *testing.T) {
	r := newRig(t, Options{}, unexported...)
	defer r.finish()
	status := coordinator.Status{State: coordinator.StateStarting}
	r.Checkpoints().Watch(func() coordinator.Status { return status })
	page := r.scrape()
	wantSample(t, page, "0", "sidecar_checkpoint_ready")
	wantSample(t, page, "0", "sidecar_checkpoint_unsaved_age_seconds")
	if strings.Contains(page, "last_success_age") || strings.Contains(page, "handed_over") {
		t.Error("a run with no history has neither a last success nor a previous pod")
	}

	hourAgo := time.Now().Add(-time.Hour)
	status = coordinator.Status{State: coordinator.StateIdle, LastSuccess: hourAgo, UnsavedSince: hourAgo, UnsavedSteps: 2, RestoredFrom: 4}
	page = r.scrape()
	wantSample(t, page, "2", "sidecar_checkpoint_unsaved_steps")
	wantSample(t, page, "0", "sidecar_checkpoint_handed_over")
	for _, name := range []string{"sidecar_checkpoint_last_success_age_seconds", "sidecar_checkpoint_unsaved_age_seconds"} {
		if !strings.Contains(page, "\n"+name+" 36") {
			t.Errorf("want an hour in %q", series(page, name))
		}
	}
}

func TestAPartialCheckpointNamesItsFiles(t *testing.T) {
	r := newRig(t, Options{})
	r.Checkpoints().Attempted(coordinator.Attempt{
		Start: r.now, End: r.now, Outcome: coordinator.OutcomeCommitted, Unreadable: 1,
		Problems: []checkpoint.Problem{{Path: "db\ndata", Reason: "permission denied"}},
	})
	wantEqual(t, r.finish().Events[0].Level, "warning")
	wantFields(t, r.lines("checkpoint is partial")[0], map[string]string{"level": "WARN", "problems": `db\ndata: permission denied`})
}

func TestAHandoffSaysWhetherWorkWasLost(t *testing.T) {
	r := newRig(t, Options{})
	r.Checkpoints().Stopped(coordinator.Handoff{Start: r.now, End: r.now, Final: coordinator.FinalSaved, Safe: true})
	r.Checkpoints().Stopped(coordinator.Handoff{Start: r.now, End: r.now, Final: coordinator.FinalSkipped, UnsavedSteps: 1, Floor: time.Second})
	events := r.finish().Events

	wantEqual(t, r.lines("handoff complete")[0]["level"], "INFO")
	wantFields(t, r.lines("final checkpoint skipped")[0], map[string]string{"level": "WARN", "floor": "1"})
	wantFields(t, r.lines("handoff incomplete")[0], map[string]string{"level": "ERROR", "unsaved_steps": "1"})
	wantEqual(t, len(events), 1)
	wantEqual(t, events[0].Exception[0].Type, "Pod stopped with unsaved work: skipped")
}

func TestAnUnreadyPodRepeatsItselfEverLessOften(t *testing.T) {
	r := newRig(t, Options{})
	for try := 1; try <= 100; try++ {
		r.Checkpoints().Started(coordinator.Startup{Start: r.now, End: r.after(3 * time.Second), Outcome: coordinator.StartFailed, Try: try, Err: errors.New("no such bucket")})
	}
	wantSample(t, r.scrape(), "100", "sidecar_checkpoint_starts_total")
	wantEqual(t, len(r.finish().Events), 2)
	wantEqual(t, len(r.lines("workspace not ready")), 7)
}
