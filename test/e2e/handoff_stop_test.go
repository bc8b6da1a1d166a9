package e2e_test

import (
	"errors"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// askDuringStop makes a request, sends SIGTERM once the model has it, and returns how the request ended.
func (j *podJob) askDuringStop(answer func(*pod) fakemodel.Turn, args ...string) (*pod, fakeagent.Answer, error) {
	p := j.volumes()
	started := make(chan struct{})
	j.model = sidecartest.Upstream(j.t, fakemodel.Func(func(fakemodel.Request) fakemodel.Turn {
		<-started
		_ = p.Process.Signal(syscall.SIGTERM)
		p.awaitUnready("stopping")
		return answer(p)
	})).URL
	p.start(args...).WaitReady()
	close(started)
	got, err := p.ask(j.t.Context())
	return p, got, err
}

func TestHandoffStopDrainsAStream(t *testing.T) {
	p, answer, err := newPodJob(t).askDuringStop(func(*pod) fakemodel.Turn {
		return fakemodel.Say("The whole answer arrives.").Paced(30 * time.Millisecond)
	})
	if err != nil || answer.Text != "The whole answer arrives." {
		t.Errorf("got %+v, %v", answer, err)
	}
	p.wantExit(p.Wait(), 0)
}

func TestHandoffStopWaitsForAToolThatItReleased(t *testing.T) {
	job := newPodJob(t)
	p, answer, err := job.askDuringStop(func(*pod) fakemodel.Turn { return fakemodel.Call("work", "{}") }, "--shutdown-timeout", "2m")
	if err != nil {
		t.Fatal(err)
	}
	time.Sleep(100 * time.Millisecond)
	p.write("result", "whole")
	p.results = []string{answer.Calls[0].ID}
	if _, err := p.ask(t.Context()); err == nil {
		t.Error("a draining sidecar took a new request")
	}
	p.wantExit(p.Wait(), 0)
	job.ready().wantFiles("result", "whole")
}

func TestHandoffStopReleasesNoToolCallOnceTheFinalCheckpointHasBegun(t *testing.T) {
	// The prepare command keeps the final checkpoint open until the answer is over.
	gate := t.TempDir()
	podWrite(t, gate+"/prepare.sh", "until [ -e "+gate+"/answered ]; do sleep 0.01; done")
	p, answer, err := newPodJob(t).askDuringStop(func(p *pod) fakemodel.Turn {
		_ = p.Process.Signal(syscall.SIGINT) // ends the drain
		podEventually(t, "the final checkpoint begins", func() bool { return p.checkpoints().State == "finalizing" })
		return fakemodel.Say("Let me deploy.").Call("deploy", "{}")
	}, "--shutdown-timeout", "2m", "--prepare-command", "sh "+gate+"/prepare.sh")
	podWrite(t, gate+"/answered", "")
	var failure *fakeagent.Failure
	if len(answer.Calls) != 0 || !errors.As(err, &failure) || !strings.Contains(failure.Message, "final checkpoint") {
		t.Errorf("got %+v, %v", answer, err)
	}
	p.wantExit(p.Wait(), 0)
}

func TestHandoffEndlessStreamLeavesTheFinalCheckpointItsTime(t *testing.T) {
	job := newPodJob(t)
	p, answer, err := job.askDuringStop(func(p *pod) fakemodel.Turn {
		p.write("late", "edit")
		return fakemodel.Say("This never ends").Then(fakemodel.Stall)
	}, "--shutdown-timeout", "8s", "--step-checkpoints=false")
	if !errors.As(err, new(*fakeagent.Failure)) {
		t.Errorf("got %+v, %v; want the protocol's own error", answer, err)
	}
	p.wantExit(p.Wait(), 0)
	job.ready().wantFiles("late", "edit")
}

func TestHandoffPlainContainerServesItsAgentAfterSIGTERM(t *testing.T) {
	job := newPodJob(t)
	p := job.ready("--shutdown-timeout", "10m", "--shutdown-delay", "5m")
	_ = p.Process.Signal(syscall.SIGTERM)
	p.awaitUnready("stopping")
	p.beginStep()
	p.post("agent-state", `{"hook_event_name":"Stop"}`, http.StatusOK, "{}")
	p.post("agent-state", `{"hook_event_name":"SessionEnd","reason":"other"}`, http.StatusOK, "{}")
	p.write("transcript", "written on the way out")
	p.wantExit(p.Wait(), 0)
	job.ready().wantFiles("transcript", "written on the way out")
}

func TestHandoffAgentThatDiedInAToolResumesBeforeIt(t *testing.T) {
	job := newPodJob(t)
	p := job.ready("--shutdown-route", "--shutdown-timeout", "10m") // so a wait for the dead agent would outlast the test
	p.write("code", "whole")
	p.beginStep()
	podEventually(t, "the step is saved", func() bool { return p.checkpoints().Generation == 1 })
	p.write("code", "half")
	p.post("shutdown", "", http.StatusOK, `{"generation":2,"safe":true,"final":"saved"}`)
	p.wantExit(p.Wait(), 0)
	job.ready().wantFiles("code", "whole")
}

func TestHandoffDeadStoreFailsNoStepAndShowsInTheExitCode(t *testing.T) {
	job := newPodJob(t).withHistory()
	p := job.ready("--shutdown-timeout", "3s")
	job.breakStore()
	for _, content := range []string{"one", "two", "three"} {
		p.beginStep()
		p.write("notes.txt", content)
	}
	if s := p.checkpoints(); s.UnsavedSteps != 3 {
		t.Errorf("got %+v", s)
	}
	p.wantExit(p.Stop(), 3)
}

func TestHandoffTooShortATimeoutSkipsTheFinalCheckpointAndSaysSo(t *testing.T) {
	p := newPodJob(t).ready("--shutdown-timeout", "1s")
	p.WaitLog("leaves no time for the final checkpoint")
	p.wantExit(p.Stop(), 3)
	p.WaitLog("which needs more than 1s")
}
