package e2e_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestHandoffRestoresAnEmptyWorkspaceBeforeItIsReady(t *testing.T) {
	job := newPodJob(t)
	first := job.ready()
	first.wantStartFile(false, 0, false)
	first.write("notes.txt", "saved")
	first.wantExit(first.Stop(), 0)

	second := job.volumes()
	if err := os.Mkdir(filepath.Join(second.workspace, "lost+found"), 0o700); err != nil {
		t.Fatal(err)
	}
	second.start().WaitReady()
	second.wantFiles("notes.txt", "saved")
	second.wantStartFile(true, 1, true)
	second.Kill()
	job.ready().wantStartFile(true, 1, false)
}

func TestHandoffSidecarThatRestartsAloneKeepsLiveWorkEvenWithoutItsStore(t *testing.T) {
	job := newPodJob(t).withHistory()
	p := job.ready()
	p.write("notes.txt", "live")
	p.Kill()
	mend := job.breakStore()
	p.start("--filled-workspace", "move-aside").WaitReady()
	p.beginStep()
	p.wantFiles("notes.txt", "live")
	p.wantStartFile(true, 1, true)

	mend()
	p.post("agent-state", `{"state":"done"}`, http.StatusOK, "{}")
	p.wantExit(p.Stop(), 0)
	job.ready().wantFiles("notes.txt", "live")
}

func TestHandoffStaysUnreadyUntilTheStoreCanBeRead(t *testing.T) {
	job := newPodJob(t).withHistory()
	mend := job.breakStore()
	p := job.volumes().start()
	p.awaitUnready("cannot tell whether run job has a checkpoint")
	if status, _ := p.Admin("/healthz"); status != http.StatusOK {
		t.Errorf("/healthz answered %d", status)
	}
	if _, err := p.ask(t.Context()); err == nil || !strings.Contains(err.Error(), "status 503") {
		t.Errorf("a model request got %v", err)
	}
	p.post("checkpoint", "", http.StatusServiceUnavailable, "has not taken over the workspace")
	mend()
	p.WaitReady()
	p.wantFiles("notes.txt", "saved")
}

func TestHandoffFilledWorkspace(t *testing.T) {
	job := newPodJob(t)
	live := job.volumes()
	live.write("notes.txt", "saved") // with no history, files are no obstacle
	live.start().WaitReady()
	live.post("checkpoint", "", http.StatusOK, `"generation":1`)

	p := job.volumes()
	p.write("image/README", "from the image")
	p.start().awaitUnready("--filled-workspace move-aside")
	p.wantExit(p.Stop(), 3)
	p.wantFiles("image/README", "from the image")
	// The pod that refused has neither saved anything nor fenced the live one.
	live.post("checkpoint", "", http.StatusOK, `"generation":1,"outcome":"unchanged"`)

	p.start("--filled-workspace", "move-aside").WaitReady()
	p.wantFiles("notes.txt", "saved")
	aside, _ := filepath.Glob(filepath.Join(p.state, "moved-aside", "*"))
	if len(aside) != 1 {
		t.Fatalf("moved aside to %q", aside)
	}
	podWantFiles(t, aside[0], "image/README", "from the image")
}

func TestHandoffStateThatOutlivedItsWorkspaceSavesNoEmptyCheckpoint(t *testing.T) {
	p := newPodJob(t).withHistory().ready()
	p.Kill()
	if err := os.RemoveAll(p.workspace); err != nil {
		t.Fatal(err)
	}
	p.start().WaitReady()
	p.wantFiles("notes.txt", "saved")
}

func TestHandoffFencesAReplacedPodWhileItIsIdle(t *testing.T) {
	job := newPodJob(t).withHistory()
	old := job.ready()
	replacement := job.ready()
	old.awaitUnready("fenced")
	old.WaitLog(`"level":"ERROR"`)
	if _, err := old.ask(t.Context()); err == nil || !strings.Contains(err.Error(), "took over run") {
		t.Errorf("a model request got %v", err)
	}
	old.write("notes.txt", "stale")
	old.post("checkpoint", "", http.StatusConflict, "fenced")
	old.wantExit(old.Stop(), 4)

	old.start().awaitUnready("fenced") // a restart cannot take the run back
	replacement.post("checkpoint", "", http.StatusOK, `"generation":1,"outcome":"unchanged"`)
}
