//go:build interop

// Package text_test runs real agents that declare no tools, and write their actions
// as text, under `sidecar run`. The script named run installs them and runs it.
package text_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

var binary sidecartest.Binary

func TestMain(m *testing.M) {
	if err := sidecartest.CheckIsolation(); err != nil {
		fmt.Fprintf(os.Stderr, "%v; use test/interop/text/run\n", err)
		os.Exit(1)
	}
	os.Exit(sidecartest.Main(m, &binary))
}

// The model has each agent write these, one an answer.
var files = []string{"one.txt", "two.txt", "three.txt"}

type agent struct {
	name  string
	quick bool
	// command begins with a program of the agent's environment.
	command []string
	env     []string
	input   string
	// write is the answer that writes the file %s, and finish the one that ends the task.
	write, finish string
	// beside is in the requests that are not for the task.
	beside string
}

func agents() []agent {
	script, _ := filepath.Abs("smol.py")
	return []agent{{
		name: "smolagents", quick: true, command: []string{"python", script},
		write:  "Thought: Next.\n<code>\nwrite(%q, \"done\\n\")\n</code>",
		finish: "Thought: That is all.\n<code>\nfinal_answer(\"Done.\")\n</code>",
	}, {
		name: "aider",
		command: []string{"aider", "--model", "gpt-4o", "--edit-format", "whole", "--yes-always", "--no-check-update", "--no-analytics",
			"--no-show-release-notes", "--no-gitignore"},
		input:  "Write a file.\nAnother.\nAnother.\nIs that all?\n",
		write:  "%s\n```\ndone\n```\n",
		finish: "That is all.",
		beside: "Git commit messages",
	}, {
		name: "mini-swe-agent",
		command: []string{"mini", "--config", "mini_textbased.yaml", "--model-class", "litellm_textbased", "--model", "gpt-4o",
			"--yolo", "--exit-immediately", "--task", "Write three files."},
		env:    []string{"MSWEA_CONFIGURED=true", "MSWEA_COST_TRACKING=ignore_errors", "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT=2"},
		write:  "THOUGHT: Next.\n\n```mswea_bash_command\necho done > %s\n```",
		finish: "THOUGHT: That is all.\n\n```mswea_bash_command\necho COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT\n```",
	}}
}

// A project is a git repository, a home, and a model that leads one agent through the task.
type project struct {
	t *testing.T
	agent
	dir string
	env []string
}

func eachAgent(t *testing.T, test func(*project)) {
	for _, a := range agents() {
		t.Run(a.name, func(t *testing.T) {
			if testing.Short() && !a.quick {
				t.Skip("only the whole suite installs it")
			}
			t.Parallel()
			test(newProject(t, a))
		})
	}
}

func newProject(t *testing.T, a agent) *project {
	var answered atomic.Int32
	model := sidecartest.Upstream(t, fakemodel.Func(func(req fakemodel.Request) fakemodel.Turn {
		if gjson.GetBytes(req.Body, "tools.0").Exists() {
			t.Error("the agent declares tools")
		}
		if a.beside != "" && strings.Contains(string(req.Body), a.beside) {
			return fakemodel.Say("Add a file")
		}
		if n := int(answered.Add(1)); n <= len(files) {
			return fakemodel.Say(fmt.Sprintf(a.write, files[n-1]))
		}
		return fakemodel.Say(a.finish)
	}))
	p := &project{t: t, agent: a, dir: t.TempDir(), env: slices.Concat(a.env, []string{
		"HOME=" + t.TempDir(), "OPENAI_BASE_URL=" + model.URL + "/v1", "OPENAI_API_KEY=dummy-key", "LITELLM_LOCAL_MODEL_COST_MAP=True",
	})}
	// With a list of models in its cache, aider asks for none.
	git := exec.Command("sh", "-ec", `mkdir -p ~/.aider/caches; echo '{"none":{}}' > ~/.aider/caches/model_prices_and_context_window.json
		git init -q; git config user.name test; git config user.email test@example.com; echo notes > README; git add .; git commit -qm start`)
	git.Dir, git.Env = p.dir, p.env
	if out, err := git.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return p
}

// sidecar runs a command in the project, and returns what it printed.
func (p *project) sidecar(args ...string) (string, error) {
	cmd := binary.Command(p.t, p.env, args...)
	cmd.Dir, cmd.Stdin, cmd.SysProcAttr = p.dir, strings.NewReader(p.input), &syscall.SysProcAttr{Setsid: true}
	var out strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &out, &out, time.Second
	if err := cmd.Start(); err != nil {
		return "", err
	}
	defer time.AfterFunc(3*sidecartest.Patience, func() { _ = cmd.Process.Signal(syscall.SIGTERM) }).Stop()
	err := cmd.Wait()
	return out.String(), err
}

func (p *project) must(out string, err error) string {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("%v:\n%s", err, out)
	}
	return out
}

func (p *project) run(flags ...string) (string, error) {
	program, _ := filepath.Abs(filepath.Join(".venv", p.name, "bin", p.command[0]))
	return p.sidecar(slices.Concat([]string{"run"}, flags, []string{"--", program}, p.command[1:])...)
}

// wantSteps checks that the report has one step for each of these files, and that only they exist.
func (p *project) wantSteps(want []string, screen string) (state string) {
	p.t.Helper()
	var report struct {
		State string
		Steps []struct{ Changed []string }
	}
	if err := json.Unmarshal([]byte(p.must(p.sidecar("report", "--json"))), &report); err != nil {
		p.t.Fatal(err)
	}
	var got []string
	for _, step := range report.Steps {
		got = append(got, strings.Join(slices.DeleteFunc(step.Changed, func(path string) bool { return !slices.Contains(files, path) }), "+"))
	}
	if !slices.Equal(got, want) {
		p.t.Errorf("the steps changed %q, want %q:\n%s\n%s", got, want, p.must(p.sidecar("report")), screen)
	}
	p.wantFiles(want)
	return report.State
}

func (p *project) wantFiles(want []string) {
	p.t.Helper()
	for _, name := range files {
		if content, err := os.ReadFile(filepath.Join(p.dir, name)); (err == nil) != slices.Contains(want, name) || err == nil && string(content) != "done\n" {
			p.t.Errorf("%s holds %q (%v), where the files should be %q", name, content, err, want)
		}
	}
}

func TestEachActionIsAStepAndTheLastCanBeUndone(t *testing.T) {
	eachAgent(t, func(p *project) {
		p.wantSteps(files, p.must(p.run()))
		p.must(p.sidecar("undo", "--yes"))
		p.wantFiles(files[:2])
	})
}

func TestALimitOfStepsStopsTheAgent(t *testing.T) {
	eachAgent(t, func(p *project) {
		screen, _ := p.run("--max-run-steps", "2") // each agent has its own exit code for a refusal
		if state := p.wantSteps(files[:2], screen); state != "stopped" || !strings.Contains(screen, "--max-run-steps") {
			p.t.Errorf("the run is %s:\n%s", state, screen)
		}
	})
}
