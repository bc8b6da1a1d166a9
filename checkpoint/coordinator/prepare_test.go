package coordinator

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
)

// These run real processes, and so on the real clock.
func preparing(t *testing.T, interval time.Duration, script string) *rig {
	t.Helper()
	t.Parallel()
	r := newRig(t, func(o *Options) {
		o.DeclarationsFile, o.Interval = filepath.Join(t.TempDir(), "declarations.jsonl"), interval
		o.Prepare, o.PrepareEnv = []string{"sh", "-c", script}, []string{"PATH=" + os.Getenv("PATH"), "LIST=" + o.DeclarationsFile, "WS=" + o.Save.Workspace}
	})
	r.set(func(w *world) { w.readTime, w.uploadTime = 0, 0 })
	r.Start(t.Context(), Startup{Outcome: StartFresh})
	return r
}

func (r *rig) preparedFor() (triggers []checkpoint.Trigger) {
	r.with(func() {
		for _, p := range r.preparations {
			triggers = append(triggers, p.Trigger)
		}
	})
	return triggers
}

func TestPrepareRunsBeforeAllButSteps(t *testing.T) {
	r := preparing(t, 0, `touch dump.sql; printf '{"version":1,"kind":"file","path":"%s"}\n' "$WS/dump.sql" >> "$LIST"`)
	r.request("")
	if err := r.BeginStep(t.Context(), func() error { return nil }); err != nil { // waits for the step's read
		t.Fatal(err)
	}
	if _, err := r.Checkpoint(t.Context(), false); err != nil {
		t.Fatal(err)
	}
	dump := filepath.Join(r.opts.Save.Workspace, "dump.sql")
	if _, err := os.Stat(dump); err != nil || !slices.Equal(r.declared, []string{dump}) {
		t.Errorf("the same attempt was to save %s; it had %q (%v)", dump, r.declared, err)
	}
	r.stop(time.Minute)
	if got := r.preparedFor(); !slices.Equal(got, []checkpoint.Trigger{checkpoint.TriggerRequest, checkpoint.TriggerFinal}) {
		t.Errorf("prepared for %v", got)
	}
}

func TestPrepareIsNotStarvedBySteps(t *testing.T) {
	r := preparing(t, 200*time.Millisecond, "true")
	for deadline := time.Now().Add(20 * time.Second); !slices.Contains(r.preparedFor(), checkpoint.TriggerTimer); time.Sleep(5 * time.Millisecond) {
		if r.request(""); time.Now().After(deadline) {
			t.Fatal("the timer never came due")
		}
	}
}

func TestPrepareFailureIsReportedAndTheAttemptGoesOn(t *testing.T) {
	r := preparing(t, 0, "echo secret-row >&2; exit 7")
	if _, err := r.Checkpoint(t.Context(), false); err != nil {
		t.Fatal(err)
	}
	log := filepath.Join(r.opts.Save.StateDir, "prepare.log")
	output, _ := os.ReadFile(log)
	if err := r.preparations[0].Err; err == nil || err.Error() != "exit status 7; its output is in "+log || string(output) != "secret-row\n" {
		t.Errorf("got %v, and the output %q", err, output)
	}
}

func TestPrepareIsCutShortToFitTheFinalCheckpoint(t *testing.T) {
	r := preparing(t, 0, "sleep 600")
	h := r.Finalize("signal", 10*time.Second, 9*time.Second)
	r.finalizing++
	if !h.Safe || len(r.preparations) != 1 || !strings.Contains(r.preparations[0].Err.Error(), "killed after its limit") {
		t.Errorf("got %+v and %+v", h, r.preparations)
	}
}
