package e2e_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

const killedJobSteps = 50

// killedJobTool is one step's work, as changes between which the workspace is
// inconsistent. The last adds the step to the transcript, from which the agent resumes.
func killedJobTool(dir string, step int) []func() error {
	at := func(format string, args ...any) string { return filepath.Join(dir, fmt.Sprintf(format, args...)) }
	appendTo := func(name, text string) error {
		old, _ := os.ReadFile(name)
		return os.WriteFile(name, append(old, text...), 0o644)
	}
	return []func() error{
		func() error { return os.WriteFile(at("half-done"), nil, 0o644) },
		func() error { return os.MkdirAll(at("src/%d", step%7), 0o755) },
		func() error { return appendTo(at("src/%d/code", step%7), strings.Repeat(fmt.Sprintln(step), 500)) },
		// The same size each time, which only a change of time or inode gives away.
		func() error { return os.WriteFile(at("counter"), fmt.Appendf(nil, "%03d", step), 0o644) },
		func() error { return os.RemoveAll(at("latest%d", step-1)) },
		func() error { return os.Symlink(fmt.Sprint("src/", step%7), at("latest%d", step)) },
		func() error { return os.RemoveAll(at("src/%d", (step+3)%7)) },
		func() error { return os.Remove(at("half-done")) },
		func() error { return appendTo(at("transcript"), fmt.Sprintf("toolu_step_%d\n", step)) },
	}
}

// workUntilKilled plays the agent, calls stepped after each whole step, and reports whether it finished the job.
func (p *pod) workUntilKilled(alive context.Context, stepped func()) bool {
	for {
		transcript, _ := os.ReadFile(filepath.Join(p.workspace, "transcript"))
		p.results = strings.Fields(string(transcript))
		answer, err := p.ask(alive)
		if err != nil || len(answer.Calls) == 0 {
			return err == nil
		}
		step, _ := strconv.Atoi(strings.Trim(answer.Calls[0].Arguments, `{"step:}`))
		changes := killedJobTool(p.workspace, step)
		for i, change := range changes {
			// The promise holds while the store keeps up, so no tool here is quicker than an upload.
			for i == len(changes)-1 && alive.Err() == nil && p.checkpoints().State != coordinator.StateIdle {
				time.Sleep(time.Millisecond)
			}
			if time.Sleep(time.Millisecond); alive.Err() != nil {
				return false
			}
			if err := change(); err != nil {
				p.t.Errorf("step %d: %v", step, err)
				return false
			}
		}
		stepped()
	}
}

func TestHandoffKilledPodsLoseAtMostOneStep(t *testing.T) {
	t.Parallel()
	undisturbed := t.TempDir()
	states := []map[string]string{{}}
	for step := 1; step <= killedJobSteps; step++ {
		for _, change := range killedJobTool(undisturbed, step) {
			if err := change(); err != nil {
				t.Fatal(err)
			}
		}
		states = append(states, podFiles(t, undisturbed))
	}
	model := sidecartest.Upstream(t, fakemodel.Forgetful(func(r fakemodel.Request) fakemodel.Turn {
		if r.Steps() == killedJobSteps {
			return fakemodel.Say("All done.")
		}
		return fakemodel.Say("Next.").Call("work", fmt.Sprintf(`{"step":%d}`, r.Steps()+1))
	}))
	job := &podJob{t: t, store: filepath.Join(t.TempDir(), "store"), model: model.URL}
	random := rand.New(rand.NewPCG(4, 50))
	moment := func() time.Duration { return time.Duration(random.Int64N(int64(30 * time.Millisecond))) }

	done, kills, behind := 0, 0, 0
	for finished := false; !finished; kills++ {
		if kills > 10*killedJobSteps {
			t.Fatalf("%d pods got no further than step %d", kills, done)
		}
		p := job.volumes().start("--transcript-delay", "0s")
		if random.IntN(5) == 0 { // while it claims the run or restores
			time.Sleep(moment() / 3)
			p.Kill()
			continue
		}
		p.WaitReady()
		files := podFiles(t, p.workspace)
		restored := len(strings.Fields(files["transcript"]))
		if !maps.Equal(files, states[restored]) {
			t.Fatalf("pod %d did not get the state after a whole step; its transcript has %d", kills, restored)
		}
		if restored < done-1 || restored > done {
			t.Fatalf("pod %d got step %d, and the last pod had finished step %d", kills, restored, done)
		}
		behind += done - restored
		done = restored

		alive, killAgent := context.WithCancel(t.Context())
		last, delay, evicted := done+1+random.IntN(5), moment(), random.IntN(4) == 0
		finished = p.workUntilKilled(alive, func() {
			if done++; done == last {
				time.AfterFunc(delay, func() {
					if !evicted {
						_ = p.Process.Kill()
					}
					killAgent()
				})
			}
		})
		if !finished && done < last {
			t.Fatalf("the agent failed by itself after step %d", done)
		}
		if evicted {
			p.wantExit(p.Stop(), 0)
		}
		p.Kill()
		killAgent()
		if finished && !maps.Equal(podFiles(t, p.workspace), states[killedJobSteps]) {
			t.Error("the job's result differs from that of an undisturbed run")
		}
	}
	t.Logf("%d pods, of which %d redid one whole step", kills, behind)
	if kills < killedJobSteps/10 {
		t.Errorf("only %d pods were killed", kills)
	}
}
