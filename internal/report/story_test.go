package report_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/report"
	"agent-sidecar/internal/testkit/storedrun"
)

func TestTurnsAndFailedCalls(t *testing.T) {
	run := storedrun.New(t, "job", nil)
	run.Start("a")
	long := "first " + strings.Repeat("x", 50_000) + " middle " + strings.Repeat("x", 50_000) + " last"
	run.Step(storedrun.Step{Prompt: "Fix it.", Words: "Looking.", Tool: "Bash", Result: long})
	run.Step(storedrun.Step{Conversation: "main/helper", Prompt: "Help.", Tool: "Read"})
	run.Step(storedrun.Step{Words: "Fixed."})
	run.Step(storedrun.Step{Prompt: "Why?", Words: "Because."})
	run.Refuse("main", 529, "overloaded")
	run.Stop(0)

	r := load(t, run.Run, report.Options{})
	text, _ := everyForm(t, r)
	wantParts(t, text, "Task        Fix it.\nAnswer      Because.", "Turn 2: Why?\nAnswer: Because.", "529 overloaded in main, request req_5", "Looking.", "=> first", "bytes left out", "x last")
	whole, _ := json.Marshal(r)
	got := gjson.GetBytes(whole, `[turns.#.{turn,prompt,answer,steps},failed_calls.#.{time,conversation,status,cause,request_id}]`).Raw
	if want := `[[{"turn":1,"prompt":"Fix it.","answer":"Fixed.","steps":[1,2]},{"turn":2,"prompt":"Why?","answer":"Because.","steps":[]}],` +
		`[{"time":"2026-12-01T03:00:10.02Z","conversation":"main","status":529,"cause":"overloaded","request_id":"req_5"}]]`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if r = load(t, run.Run, report.Options{WholeResults: true}); *r.Steps[0].Calls[0].Result != long {
		t.Error("one step does not have its whole result")
	}
}

func TestWithoutTheConversationTheReportSaysHowToGetIt(t *testing.T) {
	run := storedrun.New(t, "job", nil)
	run.Start("a")
	run.Step(storedrun.Step{Tool: "Bash"})
	run.Stop(0)
	r := load(t, run.Run, report.Options{})
	text, _ := everyForm(t, r)
	if wantParts(t, text, "not recorded", "--journal-conversation"); len(r.Turns) != 1 || len(r.Turns[0].Steps) != 1 {
		t.Errorf("the turns are %+v", r.Turns)
	}
}

func TestCommitsAreNamedAndIgnoredFilesFolded(t *testing.T) {
	run := storedrun.New(t, "job", map[string]string{".gitignore": "*.log\nbuild/\n", "src/.gitignore": "!kept.log\n", "old": "same\n"})
	git := func(script string) {
		cmd := exec.Command("sh", "-c", "git() { command git -c user.name=a -c user.email=a@example.com \"$@\"; }; "+script)
		cmd.Dir, cmd.Env = run.Workspace, append(cmd.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	git("git init -q && git add . && GIT_COMMITTER_DATE=2020-01-01T00:00:00Z git commit -qm Before")
	run.Start("a")
	run.Step(storedrun.Step{Tool: "Bash", Files: map[string]string{
		"a.log": "x", "build/deep/out": "x", "src/__pycache__/m.pyc": "x", "src/kept.log": "x", "old": storedrun.Removed, "renamed": "same\n", "tmp": "1",
	}})
	git("git add . && GIT_COMMITTER_DATE=2026-12-01T03:00:05Z git commit -qm 'Fix: round once' && git checkout -qb other")
	run.Step(storedrun.Step{Tool: "Bash", Files: map[string]string{"tmp": storedrun.Removed}})
	run.Stop(0)

	r := load(t, run.Run, report.Options{})
	first, second := r.Steps[0], r.Steps[1]
	if got := fmt.Sprint(first.Changed, first.Folded, len(second.Changed)-second.Folded, len(second.Diff)); got != "[old renamed src/kept.log tmp a.log build/deep/out src/__pycache__/m.pyc] 3 1 1" {
		t.Errorf("got %s", got)
	}
	if len(r.Commits) != 1 || r.Commits[0].Subject != "Fix: round once" || fmt.Sprint(second.Commits) != fmt.Sprint(r.Commits) || first.Commits != nil {
		t.Errorf("the run's commits are %v, and the steps' %v and %v", r.Commits, first.Commits, second.Commits)
	}
	var whole []string
	for _, p := range r.Diff {
		whole = append(whole, fmt.Sprint(p.RenamedFrom, ">", p.Path, " ", p.Ignored))
	}
	if got := strings.Join(whole, ", "); got != ">old false, old>renamed false, >src/kept.log false, >a.log true, >build/deep/out true, >src/__pycache__/m.pyc true" {
		t.Errorf("the whole diff has %s", got)
	}

	if err := os.Remove(filepath.Join(run.Store, "runs/job/generations/000000000001")); err != nil {
		t.Fatal(err)
	}
	if r = load(t, run.Run, report.Options{}); len(r.Commits) != 1 || !strings.Contains(r.DiffOmitted, "no longer kept") {
		t.Errorf("without the first generation: %v, %q", r.Commits, r.DiffOmitted)
	}
}
