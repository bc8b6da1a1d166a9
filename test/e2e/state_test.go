package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// stepsUntilRefused makes steps until the limit refuses one, and counts them.
func (p *pod) stepsUntilRefused(flag string) (made int) {
	p.t.Helper()
	for ; made < 50; made++ {
		answer, err := p.ask(p.t.Context())
		if err != nil {
			journalWant(p.t, err.Error(), flag)
			break
		}
		p.results = append(p.results, answer.Calls[0].ID)
	}
	return made
}

func (j *podJob) journalDir() string { return filepath.Join(j.store, "runs", "job", "journal") }

func TestUnderALimitAPodIsUnreadyUntilItHasReadTheJournal(t *testing.T) {
	for name, alone := range map[string]bool{"a new pod": false, "a sidecar that restarts alone": true} {
		t.Run(name, func(t *testing.T) {
			job, args := newPodJob(t), []string{"--max-run-tokens", "1"}
			p := job.ready(args...)
			p.write("a", "1")
			p.stepsUntilRefused("--max-run-tokens")
			p.wantExit(p.Stop(), 0)
			dir := job.journalDir()
			if err := os.Rename(dir, dir+".away"); err != nil {
				t.Fatal(err)
			}
			podWrite(t, dir, "no folder")

			if !alone {
				p = job.volumes()
			}
			p.start(args...).awaitUnready("limits cannot be kept until its journal is read")
			if os.Remove(dir) != nil || os.Rename(dir+".away", dir) != nil {
				t.Fatal("the journal cannot be put back")
			}
			p.WaitReady()
			if made := p.stepsUntilRefused("--max-run-tokens"); made != 0 {
				t.Errorf("%d steps were made under a spent limit", made)
			}
			p.wantFiles("a", "1")
		})
	}
}

func TestAnEarlierPodsJournalIsGone(t *testing.T) {
	job, args := newPodJob(t), []string{"--max-run-steps", "12", "--transcript-delay", "0s"}
	for range 2 {
		p := job.ready(args...)
		p.steps(3)
		p.post("agent-state", `{"state":"done"}`, 200, "{}")
		p.wantExit(p.Stop(), 0)
	}
	for name := range podFiles(t, job.journalDir()) {
		if strings.HasPrefix(name, "000000000001-") {
			_ = os.Remove(filepath.Join(job.journalDir(), name))
		}
	}

	verify := binary.Command(t, nil, "checkpoint", "verify", "--store", job.store, "--run-id", "job")
	out, _ := verify.CombinedOutput()
	if journalWant(t, string(out), "lacks steps 1-4"); verify.ProcessState.ExitCode() != 6 {
		t.Errorf("verify: %v", verify.ProcessState)
	}
	if r := job.report(); r.Journal != "damaged" || r.StepCount != 8 || !strings.Contains(fmt.Sprint(r.Notes), "lacks steps 1-4") {
		t.Errorf("the report has %d steps, and calls the journal %s: %v", r.StepCount, r.Journal, r.Notes)
	}
	if made := job.ready(args...).stepsUntilRefused("--max-run-steps"); made != 4 {
		t.Errorf("%d more steps were made, want 4", made)
	}
}

func TestAPodThatHasJustBeenFencedReleasesNoCall(t *testing.T) {
	job := newPodJob(t)
	// Nothing but the step itself can tell it so soon.
	old := job.ready("--step-checkpoints=false")
	old.beginStep()
	job.ready()
	if answer, err := old.ask(t.Context()); err == nil || len(answer.Calls) > 0 {
		t.Errorf("got %+v, %v", answer, err)
	}
	if r := job.report(); len(r.Interrupted) != 1 || r.Interrupted[0].Step != 1 {
		t.Errorf("the interrupted calls are %+v", r.Interrupted)
	}
}

func TestStepsGoOnWhenTheSidecarRestartsWithoutItsStore(t *testing.T) {
	job := newPodJob(t)
	p := job.ready()
	p.steps(2)
	p.awaitUploads()
	p.Kill()
	mend := job.breakStore()
	p.start().WaitReady()
	p.beginStep()
	mend()
	p.post("checkpoint?force=true", "", 200, "committed")
	p.beginStep()
	p.WaitLog(`"steps":"1-4"`)
	if r := job.report(); len(r.Steps) != 5 || r.Steps[4].Step != 5 || r.Journal != "whole" {
		t.Errorf("the report: %+v", r)
	}
}

func TestUndoTakesBackTheStepThatFinishedLast(t *testing.T) {
	l := newLaptop(t)
	slow := l.startSession()
	quick := *slow
	slow.ask("")
	quick.messages = []string{`{"role":"user","content":"Another."}`, `{"role":"assistant","content":"Yes?"}`}
	afterQuick := quick.step(`echo 2 > quick`)
	quick.ask("rest")
	podEventually(t, "the quick step is stored", func() bool {
		out, _ := l.sidecar("checkpoint", "list", "--files").Output()
		return strings.Contains(string(out), "quick")
	})
	l.sh(`echo 1 > slow`)
	slow.end()

	l.undo(0, "may be the work of either, and stay:\n  keep    quick")
	l.wantFiles(afterQuick)
	l.undo(0, "before the agent")
	podWantFiles(t, l.project)
}
