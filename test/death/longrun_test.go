//go:build interop

package death_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/report"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/miniotest"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/telemetry"
)

var (
	runSteps = flag.Int("steps", 150, "how many steps the long run takes")
	runPods  = flag.Int("pods", 6, "how many pods it takes them in")
)

// TestALongRun has one pod in the middle take two fifths of the steps, so that a leak has time to show.
func TestALongRun(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*seed, 0))
	model := &billingModel{random: rand.New(rand.NewPCG(*seed, 1)), bills: map[int]bill{}}
	w := &worker{model: model, late: map[string]bool{}, unanswered: map[int]bool{}}
	identity, _, err := checkpoint.NewKey()
	must(t, err)
	key := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(key, []byte(identity), 0o600))
	run := []string{"--store", miniotest.Start(t).NewBucket(t), "--run-id", "long", "--store-key-file", key}
	args := append([]string{
		"--upstream", sidecartest.Upstream(t, fakemodel.Forgetful(model.answer)).URL,
		"--prices", dollarAToken,
	}, run...)

	long, longSteps := *runPods/2, *runSteps*2/5
	killed, kills, redone := false, 0, 0
	var verdicts []report.State
	for n := range *runPods {
		goal := (*runSteps - longSteps) * (n + 1) / (*runPods - 1)
		if n >= long {
			goal = longSteps + (*runSteps-longSteps)*n/(*runPods-1)
		}
		passed := t.Run(fmt.Sprint("pod ", n+1), func(t *testing.T) {
			began := time.Now()
			s := serve(t, args...)
			ready := time.Since(began)
			redone += w.checkStart(t, s, run, killed)
			if from := len(w.calls); n%max(*runPods/10, 1) == 0 {
				defer t.Logf("ready after %v with %d steps behind it, and a peak of %.1f MiB", ready.Round(time.Millisecond), from, float64(memoryOf(t, s).VmHWM)/mib)
			}
			resident := w.work(t, s, goal)
			if n == long {
				wantLevel(t, resident)
			}
			verdicts = append(verdicts, report.Stopped)
			if killed = n < *runPods-1 && random.IntN(4) > 0; killed {
				kills, verdicts[n] = kills+1, report.Died
			}
			w.dieWith(t, s, killed, upTo(random, 100*time.Millisecond))
		})
		if !passed {
			return
		}
	}
	// One more pod gets the model's answer.
	s := serve(t, args...)
	redone += w.checkStart(t, s, run, killed)
	must(t, w.finish(t.Context(), s))
	if code := s.Stop(); code != 0 {
		t.Errorf("the last pod exited with %d", code)
	}
	var r report.Report
	must(t, json.Unmarshal(read(t, run, "report", "--json"), &r))
	t.Logf("%d steps in %d pods, of which %d were killed; %d calls were interrupted", len(w.calls), *runPods, kills, redone)
	if !slices.EqualFunc(r.Pods, append(verdicts, report.Finished), func(p report.Pod, want report.State) bool { return p.State == want }) {
		t.Errorf("the pods ended as %v and then finished, and are told as %+v", verdicts, r.Pods)
	}
	if r.State != report.Finished || r.Task != fmt.Sprintf(task, 0) || r.Answer != lastWords {
		t.Errorf("the run has %s, with the task %q and the answer %q", r.State, r.Task, r.Answer)
	}
	alarms := slices.DeleteFunc(r.Alarms, func(a report.Alarm) bool { return a.Kind == string(telemetry.AlarmCallRepeated) })
	if r.Journal != "whole" || len(alarms) > 0 {
		t.Errorf("the journal is %s, and has the alarms %+v", r.Journal, alarms)
	}
	wantSteps(t, r, w)
	wantBills(t, r, w)
}

// work returns the sidecar's resident memory after each step.
func (w *worker) work(t *testing.T, s sidecar, goal int) (resident []uint64) {
	for len(w.calls) < goal {
		must(t, w.step(t.Context(), s))
		resident = append(resident, memoryOf(t, s).RssAnon)
	}
	return resident
}

// dieWith works on until the pod ends. An orderly stop comes after the agent's, as in Kubernetes.
func (w *worker) dieWith(t *testing.T, s sidecar, killed bool, after time.Duration) {
	ctx, cancel := context.WithCancel(t.Context())
	dying, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		var err error
		for err == nil {
			err = w.step(ctx, s)
		}
		select {
		case <-dying:
			if !errors.Is(err, errWrong) {
				return
			}
		default:
		}
		t.Error(err)
	}()
	time.Sleep(after)
	if close(dying); killed {
		s.Kill()
	}
	cancel()
	if <-stopped; !killed && s.Stop() != 0 {
		t.Error("the stop did not save everything")
	}
}

// checkStart holds a new pod against all that was committed and all that ran, and returns how many calls it lacks.
func (w *worker) checkStart(t *testing.T, s sidecar, run []string, afterKill bool) int {
	lost, err := w.carryOn(s)
	must(t, err)
	if len(w.ran) == 0 {
		return 0
	}
	var committed []checkpoint.Generation
	must(t, json.Unmarshal(read(t, run, "checkpoint", "list", "--json"), &committed))
	for _, g := range committed {
		if _, steps, _ := parseTrace(g.TraceID); steps > len(w.calls) {
			t.Errorf("generation %d was read after step %d, and the new pod has %d", g.Number, steps, len(w.calls))
		}
	}
	// An orderly stop goes back only on a call whose result had not been sent.
	if len(committed) == 0 || !afterKill && len(lost) > 1 || s.handedOver && len(lost) > 0 {
		t.Errorf("of %d generations, the new pod lacks %v; handed over: %t", len(committed), lost, s.handedOver)
	}
	// The conversation is the request that brought the last saved result, unless the journal was too slow for the commit.
	if want := w.calls[max(len(w.calls)-window, 0):]; !slices.Equal(s.results(), want) && !w.late[want[len(want)-1]] && !strings.Contains(s.note, "may be partial") {
		t.Errorf("the conversation has the results of %v, and the workspace ends with %v", s.results(), want)
	}
	// The note names the newest calls, and counts the rest.
	counted := 0
	if match := regexp.MustCompile(`(\d+) earlier calls?`).FindStringSubmatch(s.note); match != nil {
		counted, _ = strconv.Atoi(match[1])
	}
	for _, id := range lost[min(counted, len(lost)):] {
		if !strings.Contains(s.note, "(call "+id+")") && (!w.late[id] || !strings.Contains(s.note, "may be incomplete")) {
			t.Fatalf("the call %s ran and was lost, and the note says:\n%s", id, s.note)
		}
	}
	return len(lost)
}

// read returns what a command prints of the run.
func read(t *testing.T, run []string, command ...string) []byte {
	cmd := binary.Command(t, miniotest.Env(), append(command, run...)...)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v: %s", command, err, &complaint)
	}
	return out
}

const mib = 1 << 20

func memoryOf(t *testing.T, s sidecar) procfs.ProcStatus {
	process, err := procfs.NewProc(s.Process.Pid)
	must(t, err)
	status, err := process.NewStatus()
	must(t, err)
	return status
}

// wantLevel allows for the collector's rhythm, which is up to the heap's own size.
func wantLevel(t *testing.T, resident []uint64) {
	var medians []float64
	for quarter := range slices.Chunk(resident, (len(resident)+3)/4) {
		slices.Sort(quarter)
		medians = append(medians, float64(quarter[len(quarter)/2])/mib)
	}
	t.Logf("over %d steps, its own resident memory by quarter: %.1f MiB", len(resident), medians)
	const warmAfter, slack = 2000, 3
	if len(resident) >= warmAfter && medians[3] > medians[1]+slack {
		t.Error("memory has not levelled off")
	}
}

// wantSteps checks that the report has each call that ran once, and calls finished just those that the workspace has.
func wantSteps(t *testing.T, r report.Report, w *worker) {
	var finished []string
	told := map[string]int{}
	for _, step := range r.Steps {
		id := step.Calls[0].ID
		if told[id]++; step.State == "interrupted" {
			continue
		}
		finished = append(finished, id)
		n := len(finished)
		if step.State != "finished" || step.Calls[0].Arguments != stepArguments(n) || step.Generation == nil {
			t.Errorf("the workspace's step %d is %+v", n, step)
		}
		if result := step.Calls[0].Result; (step.Words != stepText(n) || result == nil || *result != "ok") && !w.late[id] {
			t.Errorf("the workspace's step %d is told as %+v", n, step)
		}
		if len(step.Changed) > 0 && !slices.Contains(step.Changed, slotFile(n)) {
			t.Errorf("step %d wrote %s, and is said to have changed %v", step.Step, slotFile(n), step.Changed)
		}
	}
	if !slices.Equal(finished, w.calls) {
		t.Errorf("the report has %d finished steps, which are not the workspace's %d", len(finished), len(w.calls))
	}
	for _, id := range w.ran {
		if told[id] > 1 || told[id] == 0 && !w.late[id] {
			t.Errorf("the call %s ran once, and is in the report %d times", id, told[id])
		}
	}
}

// wantBills compares the report with the model, call by call. The output of a cut stream can only be estimated.
func wantBills(t *testing.T, r report.Report, w *worker) {
	reported := map[int]report.Usage{}
	var sum, untraced report.Tokens
	for _, call := range r.ModelCalls {
		sum.Input, sum.Output = sum.Input+call.Tokens.Input, sum.Output+call.Tokens.Output
		request, _, traced := parseTrace(call.TraceID)
		if _, twice := reported[request]; twice {
			t.Errorf("request %d is in the report twice", request)
		} else if traced {
			reported[request] = call.Usage
		} else {
			untraced.Input += call.Tokens.Input
		}
	}
	var model, inFlight bill
	for request := 1; request <= w.requests; request++ {
		want, got := w.model.bill(request), reported[request]
		model.input, model.output, model.cutOutput = model.input+want.input, model.output+want.output, model.cutOutput+want.cutOutput
		exact := got.Tokens.Input == want.input && got.Tokens.Output == want.output
		estimated := got.Tokens.Input == want.input && got.Estimated && want.cutOutput > 0 && max(got.Tokens.Output-want.output, want.output-got.Tokens.Output) <= want.cutOutput
		switch {
		case exact, estimated:
		case w.unanswered[request]:
			inFlight.sends, inFlight.input = inFlight.sends+1, inFlight.input+want.input
		default:
			t.Errorf("request %d was answered, and cost %+v, but the report has %+v", request, want, got)
		}
	}
	if r.Tokens != sum || untraced.Input > inFlight.input || r.Cost == nil || int64(*r.Cost+0.5) != sum.Input+sum.Output {
		t.Errorf("the totals are %+v, and the calls add up to %+v, with %d tokens that no request accounts for", r.Usage, sum, untraced.Input)
	}
	t.Logf("%d requests, %d recovered; %d in flight at a death are not counted in full, and had %d input tokens", w.requests, r.Recoveries.Saved, inFlight.sends, inFlight.input)
	t.Logf("input tokens: %d by the report, %d by the model", sum.Input, model.input)
	t.Logf("output tokens: %d by the report, %d by the model, of which %d were in cut streams", sum.Output, model.output, model.cutOutput)
}
