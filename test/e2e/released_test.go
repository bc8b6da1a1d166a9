package e2e_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-sidecar/internal/report"
)

// releasedJob has a copy of a store that a released binary wrote. testdata/released/write.py tells its story.
func releasedJob(t *testing.T, name string) *podJob {
	job := newPodJob(t)
	if err := os.CopyFS(job.store, os.DirFS(filepath.Join("testdata/released", name))); err != nil {
		t.Fatal(err)
	}
	if strings.HasSuffix(name, "-encrypted") {
		key, _ := filepath.Abs("testdata/released/778fe32.key")
		job.env = []string{"SIDECAR_STORE_KEY_FILE=" + key}
	}
	return job
}

// releasedFiles returns names and contents, for the files that the steps with these numbers wrote.
func releasedFiles(steps ...int) []string {
	files := []string{"app.env", "PHRASE=open!sesame\n"}
	for _, step := range steps {
		files = append(files, map[int]string{1: "a", 2: "b", 4: "c", 5: "d", 6: "e"}[step], fmt.Sprintln(step))
	}
	return files
}

// restored verifies the run, and returns a directory with its newest generation.
func (j *podJob) restored() string {
	j.t.Helper()
	j.read("checkpoint", "verify")
	dir := j.t.TempDir()
	j.read("checkpoint", "restore", "--workspace", dir)
	return dir
}

func (p *pod) wantRefusal(flag string) {
	p.t.Helper()
	if _, err := p.ask(p.t.Context()); err == nil || !strings.Contains(err.Error(), "402") || !strings.Contains(err.Error(), flag) {
		p.t.Fatalf("got %v, want a 402 for %s", err, flag)
	}
}

// carryOn has a new pod make the one step that the limit leaves.
func (j *podJob) carryOn(limit int) {
	j.t.Helper()
	p := j.ready("--max-run-steps", fmt.Sprint(limit))
	p.wantFiles(releasedFiles(1, 2, 4, 6)...)
	p.beginStep()
	p.write("new", "work")
	p.wantRefusal("--max-run-steps")
	p.wantExit(p.Stop(), 0)
	podWantFiles(j.t, j.restored(), append(releasedFiles(1, 2, 4, 6), "new", "work")...)
}

func TestAStoreOfTheFirstReleaseOpensAndGoesOn(t *testing.T) {
	job := releasedJob(t, "fc5afb3")
	podWantFiles(t, job.restored(), releasedFiles(1, 2, 4, 6)...)
	if r := job.report(); r.State != report.Stopped || r.Journal != "none" || len(r.Generations) != 5 || r.Cost != nil {
		t.Errorf("the report: %+v", r)
	}
	job.carryOn(1)
	if r := job.report(); len(r.Steps) != 1 || fmt.Sprint(r.Steps[0].Changed) != "[new]" || r.Journal == "damaged" {
		t.Errorf("the report after a new pod: %+v", r)
	}
}

func TestAStoreOfTheSecondRelease(t *testing.T) {
	for _, name := range []string{"778fe32", "778fe32-encrypted"} {
		t.Run(name+" has its report", func(t *testing.T) {
			job := releasedJob(t, name)
			wantReleasedReport(t, job.report())
			journalWant(t, job.read("report", "--step", "4"), "echo 4 > c", "+++ b/c", "+4")
			if page := job.read("report", "--html", "-"); strings.Contains(page, "sesame") || !strings.Contains(page, "echo deploy '[secret]'") {
				t.Error("the interrupted call is not shown with its secret masked")
			}
		})
		t.Run(name+" can be undone", func(t *testing.T) {
			job := releasedJob(t, name)
			dir := job.restored()
			podWantFiles(t, dir, releasedFiles(1, 2, 4, 6)...)
			job.read("undo", "--workspace", dir, "--yes", "--to", "2")
			podWantFiles(t, dir, releasedFiles(1, 2)...)
			// The released binary made this save.
			job.read("undo", "--workspace", dir, "--yes", "--saved", "1")
			podWantFiles(t, dir, releasedFiles(1, 2, 4, 5)...)
		})
		t.Run(name+" goes on with its steps counted", func(t *testing.T) {
			job := releasedJob(t, name)
			job.carryOn(7)
			r := job.report()
			if last := r.Steps[len(r.Steps)-1]; r.Journal != "whole" || len(r.Pods) != 4 || len(r.Steps) != 7 || last.Step != 7 || fmt.Sprint(last.Changed) != "[new]" || len(r.Interrupted) != 1 {
				t.Errorf("the report after a new pod: %+v", r)
			}
			// This pod may read a summary, where the last one had to read it all.
			job.ready("--max-run-steps", "7").wantRefusal("--max-run-steps")
		})
		t.Run(name+" goes on with its tokens and cost counted", func(t *testing.T) {
			job := releasedJob(t, name)
			job.ready("--max-run-tokens", "8800").wantRefusal("--max-run-tokens")
			job.ready("--max-run-cost", "0.035", "--prices", "m input=1 output=1").wantRefusal("--max-run-cost")
			job.ready("--max-run-tokens", "8801", "--max-run-cost", "0.037", "--prices", "m input=1 output=1").beginStep()
		})
	}
}

func wantReleasedReport(t *testing.T, r report.Report) {
	t.Helper()
	var got []string
	for _, pod := range r.Pods {
		got = append(got, string(pod.State))
	}
	for _, step := range r.Steps {
		got = append(got, fmt.Sprint(step.Step, ":", step.State, step.Changed))
	}
	for _, call := range r.Interrupted {
		got = append(got, call.ID+":"+call.Files)
	}
	// The last two pods got SIGTERM after a final answer.
	const want = "died finished finished 1:finished[a] 2:finished[b] 3:interrupted[] 4:finished[c] 5:finished[d] 6:finished[e] toolu_3:undone"
	if strings.Join(got, " ") != want || r.Journal != "whole" {
		t.Errorf("the journal is %s, and has\n%s\nwant\n%s", r.Journal, strings.Join(got, " "), want)
	}
	// Eight calls, each of 1,000 tokens at $3 a million and 100 at $15.
	if len(r.ModelCalls) != 8 || r.Tokens != (report.Tokens{Input: 8000, Output: 800}) || r.Cost == nil || math.Abs(*r.Cost-0.036) > 1e-9 {
		t.Errorf("%d calls used %+v", len(r.ModelCalls), r.Usage)
	}
}
