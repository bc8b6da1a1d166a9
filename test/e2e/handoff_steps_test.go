package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// another returns a second conversation in the same pod.
func (p *pod) another(task string) *pod {
	other := *p
	other.task, other.results = task, nil
	return &other
}

// steps runs whole steps, each of which writes its number to a file, and begins one more.
func (p *pod) steps(count int) {
	p.t.Helper()
	for step := 1; step <= count; step++ {
		p.beginStep()
		p.write("step", fmt.Sprint(step))
	}
	p.beginStep()
}

func (p *pod) awaitUploads() {
	p.t.Helper()
	podEventually(p.t, "all that was read is stored", func() bool {
		s := p.checkpoints()
		return s.State == coordinator.StateIdle && s.Generation > 0
	})
}

// wantTold checks that the log, the status and the agent's note all have each text.
func (p *pod) wantTold(texts ...string) {
	p.t.Helper()
	_, path, _ := strings.Cut(podFiles(p.t, p.state+"/agent")["start.env"], "SIDECAR_RESUME_NOTE=")
	note, err := os.ReadFile(strings.Trim(path, "'\n"))
	if err != nil {
		p.t.Fatal(err)
	}
	status, _ := binary.Command(p.t, nil, "status", "--admin-listen", strings.TrimPrefix(p.AdminURL, "http://")).CombinedOutput()
	for where, told := range map[string]string{"note": string(note), "status": string(status), "log": p.WaitLog(`"lacks"`)} {
		for _, text := range texts {
			if !strings.Contains(told, text) {
				p.t.Errorf("the %s lacks %q:\n%s", where, text, told)
			}
		}
	}
}

func TestHandoffKeepsEveryStepBesideALongTool(t *testing.T) {
	for _, death := range []string{"SIGKILL", "SIGTERM"} {
		t.Run(death, func(t *testing.T) {
			job := newPodJob(t)
			p := job.ready("--transcript-delay", "0s")
			p.another("Train the model.").beginStep()
			p.steps(30)
			if death == "SIGTERM" {
				p.wantExit(p.Stop(), 0)
				p.WaitLog("in the middle of a tool")
			} else {
				p.awaitUploads()
				p.Kill()
			}
			next := job.ready()
			next.wantFiles("step", "30")
			next.wantTold("may be partial")
			if line := next.WaitLog("workspace restored"); next.checkpoints().HandedOver || !strings.Contains(line, `"steps":"2-31"`) {
				t.Errorf("got %+v and %s", next.checkpoints(), line)
			}
		})
	}
}

func TestHandoffUndoesARunningToolAndSaysSo(t *testing.T) {
	job := newPodJob(t)
	p := job.ready()
	p.steps(1)
	p.beginStep() // the second step changed no file
	p.write("step", "half")
	p.wantExit(p.Stop(), 0)

	next := job.ready()
	next.wantFiles("step", "1")
	next.wantStartFile(true, int(next.checkpoints().RestoredFrom), false)
	next.wantTold("The file changes of step 3 were rolled back")
	next.steps(1)
	next.WaitLog(`"steps":"1-2, 4"`)
}

func TestHandoffWaitsForATranscriptWithoutASessionHeader(t *testing.T) {
	job := newPodJob(t)
	p := job.volumes()
	job.model = sidecartest.Upstream(t, fakemodel.Func(func(fakemodel.Request) fakemodel.Turn {
		time.Sleep(50 * time.Millisecond)
		p.write("transcript", "result")
		return fakemodel.Call("work", "{}")
	})).URL
	p.start("--transcript-delay", "1500ms").WaitReady()
	p.beginStep()
	p.awaitUploads()
	p.Kill()
	job.ready().wantFiles("transcript", "result")
}

// The step's commit must neither wait for a delay that it does not need, nor lack the transcript's record of it.
func TestHandoffReadsAStepAsSoonAsItsTranscriptHoldsTheResult(t *testing.T) {
	job := newPodJob(t)
	p := job.volumes()
	var transcript string
	job.model = sidecartest.Upstream(t, fakemodel.Func(func(r fakemodel.Request) fakemodel.Turn {
		if r.Steps() > 0 {
			id := gjson.GetBytes(r.Body, "messages.@reverse.0.content.0.tool_use_id").Str
			transcript = fmt.Sprintf(`{"type":"tool_use","id":%q,"input":{}}`+"\n", id)
			p.write("log.jsonl", transcript)
			time.Sleep(300 * time.Millisecond)
			transcript += fmt.Sprintf(`{"type":"tool_result","tool_use_id":%q,"content":"ok"}`+"\n", id)
			p.write("log.jsonl", transcript)
		}
		return fakemodel.Call("work", "{}")
	})).URL
	p.start("--transcript-delay", "1h").WaitReady()
	p.post("declare", fmt.Sprintf(`{"kind":"transcript","path":%q}`, filepath.Join(p.workspace, "log.jsonl")), http.StatusOK, "")
	p.beginStep()
	p.beginStep()
	p.WaitLog(`"steps":"1"`)
	p.Kill()
	job.ready().wantFiles("log.jsonl", transcript)
}

func TestHandoffCatchesUpWithATranscriptThatNobodyDeclared(t *testing.T) {
	job := newPodJob(t)
	p := job.volumes()
	killed := make(chan struct{})
	job.model = sidecartest.Upstream(t, fakemodel.Func(func(r fakemodel.Request) fakemodel.Turn {
		if r.Steps() > 0 {
			time.Sleep(50 * time.Millisecond)
			p.write("transcript", "result")
			<-killed
		}
		return fakemodel.Call("work", "{}")
	})).URL
	p.start().WaitReady()
	p.beginStep()
	go func() { _, _ = p.ask(t.Context()) }()
	// The model has not answered, so no release has looked for changes.
	podEventually(t, "the transcript is stored", func() bool { return p.checkpoints().Trigger == checkpoint.TriggerOutside })
	p.Kill()
	close(killed)
	job.ready().wantFiles("transcript", "result")
}

func TestHandoffSidecarThatRestartsAloneKnowsWhatItDoesNotKnow(t *testing.T) {
	job := newPodJob(t)
	p := job.ready()
	p.steps(1)
	p.awaitUploads()
	p.Kill()
	p.write("step", "half of 2")

	p.start().WaitReady()
	if line := p.WaitLog("checkpoint committed"); !strings.Contains(line, `"clean":false`) {
		t.Errorf("the read at the start: %s", line)
	}
	p.post("checkpoint", "", http.StatusOK, `"clean":false`)
	if s := p.checkpoints(); s.Agent != "unknown" || s.UnsavedSteps != 1 {
		t.Errorf("got %+v", s)
	}
	p.write("step", "2")
	p.beginStep()
	if line := p.WaitLog(`"steps":"1-2"`); !strings.Contains(line, `"clean":true`) {
		t.Errorf("after the tool: %s", line)
	}
}

func TestHandoffNamesWhatWasLeftOut(t *testing.T) {
	job := newPodJob(t)
	p := job.ready()
	p.write("fixtures/.netrc", "machine example.com")
	p.write("venv/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55")
	p.wantExit(p.Stop(), 0)

	next := job.ready()
	next.wantStartFile(true, 1, false)
	next.wantTold("fixtures/.netrc", "venv")
	next.write("a", "1")
	next.Kill()
	if next.start().WaitReady(); next.checkpoints().Lacks == nil {
		t.Error("a restart forgot what the restore lacks")
	}
}

func TestHandoffWarnsOfAMassDeletion(t *testing.T) {
	p := newPodJob(t).ready()
	for i := range 20 {
		p.write(fmt.Sprint("src/", i), fmt.Sprint(i))
	}
	p.beginStep()
	if err := os.RemoveAll(filepath.Join(p.workspace, "src")); err != nil {
		t.Fatal(err)
	}
	p.beginStep()
	if line := p.WaitLog("most of the workspace was deleted"); !strings.Contains(line, `"kept_generation":1`) || !strings.Contains(line, "WARN") {
		t.Errorf("got %s", line)
	}
}

func TestHandoffFromADamagedCheckpoint(t *testing.T) {
	for name, folder := range map[string]string{"data": "packs", "record": "generations"} {
		t.Run(name, func(t *testing.T) {
			job := newPodJob(t).withHistory()
			folder := filepath.Join(job.store, "runs", "job", folder)
			before := podFiles(t, folder)
			p := job.ready()
			p.write("later", strings.Repeat("work", 1000))
			p.wantExit(p.Stop(), 0)
			for name, content := range podFiles(t, folder) {
				if before[name] == "" {
					_ = os.Remove(filepath.Join(folder, name))
					podWrite(t, filepath.Join(folder, name), content[:20]+"rot"+content[23:])
				}
			}

			p = job.volumes().start()
			p.awaitUnready("--damaged-checkpoint use-older")
			p.Kill()
			p.start("--damaged-checkpoint", "use-older").WaitReady()
			p.wantFiles("notes.txt", "saved")
			p.wantStartFile(true, 1, false)
			p.wantTold("damaged (generation 2)")
			p.WaitLog(`"ERROR","msg":"newest checkpoint is damaged`)

			// The same work again must not lean on the damaged copy.
			p.write("later", strings.Repeat("work", 1000))
			p.wantExit(p.Stop(), 0)
			job.ready().wantFiles("notes.txt", "saved", "later", strings.Repeat("work", 1000))
		})
	}
}

func TestHandoffFromAnotherRun(t *testing.T) {
	job := newPodJob(t)
	p := job.ready()
	p.steps(3)
	p.wantExit(p.Stop(), 0)
	original := podFiles(t, filepath.Join(job.store, "runs", "job"))

	job.ready("--run-id", "newest", "--from", "job").wantFiles("step", "3")
	job.ready("--run-id", "first", "--from", "job@0").wantFiles()
	job.volumes().start("--run-id", "none", "--from", "job@9").awaitUnready("no state after step 9; it has those after 0-3")
	job.volumes().start("--run-id", "none", "--from", "nobody").awaitUnready(`run "nobody" has no checkpoint`)
	filled := job.volumes()
	filled.write("mine", "")
	filled.start("--run-id", "none", "--from", "job").awaitUnready("to be empty")

	args := []string{"--run-id", "fork", "--from", "job@2"}
	fork := job.ready(args...)
	fork.wantFiles("step", "2")
	fork.steps(1)
	fork.WaitLog(`"steps":"1"`)
	fork.wantExit(fork.Stop(), 0)
	// Its next pod has the same flags, and carries on with the fork's own work.
	job.ready(args...).wantFiles("step", "1")

	after := podFiles(t, filepath.Join(job.store, "runs", "job"))
	if fmt.Sprint(after) != fmt.Sprint(original) {
		t.Error("the original run was changed")
	}
}
