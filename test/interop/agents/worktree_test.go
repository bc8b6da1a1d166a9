//go:build interop

package agents_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	fm "agent-sidecar/internal/testkit/fakemodel"
)

func TestWorkInAWorktreeResumesThere(t *testing.T) {
	t.Parallel()
	for name, flag := range map[string]string{"claude": "--worktree", "gemini": "--worktree=fix"} {
		t.Run(name, func(t *testing.T) {
			slowUnless(t, name == "claude")
			t.Parallel()
			const commit = "Now commit it."
			u, p, store := userNamed(name), newPod(t), t.TempDir()
			model := newScript(t, func(req fm.Request, _ int) fm.Turn {
				switch {
				case stepsDone(req) == 0:
					return u.shell(fm.Say("First."), stepCommand(1))
				case stepsDone(req) == 1 && mentions(req, commit):
					return u.shell(fm.Say("Second."), "git add "+journal+" && git commit -qm resumed && "+stepCommand(2))
				}
				return fm.Say(conclusion)
			})
			git := func(dir, script string) string {
				out, err := exec.Command("sh", "-ec", `cd "$0"; `+script, dir).CombinedOutput()
				if err != nil {
					t.Fatalf("%v: %s", err, out)
				}
				return string(out)
			}
			run := func(task string) {
				p.write(".gemini/settings.json", `{"experimental":{"worktrees":true}}`)
				p.succeed(slices.Concat([]string{string(binary), "run", "--store", store, "--run-id", "task", "--restore", "--", name, flag}, u.command[1:], []string{task})...)
			}
			p.env = with(u.env, u.variable(model.url))
			first := p.workspace
			git(first, "git init -q; git config user.name a; git config user.email a@example.com; git commit -q --allow-empty -m start")
			run(prompt)
			model.take(t)

			p.workspace, p.home = t.TempDir(), t.TempDir()
			run(commit)
			if again := model.take(t)[0]; stepsDone(again) != 1 || !mentions(again, prompt) {
				t.Errorf("the agent came back knowing of %d steps, want its prompt and 1", stepsDone(again))
			}
			if all, _ := filepath.Glob(p.workspace + "/." + name + "/worktrees/*/" + journal); len(all) != 1 {
				t.Errorf("the work is in %q", all)
			}
			const log = "git log --all --format=%s"
			if !strings.Contains(git(p.workspace, log), "resumed") || strings.Contains(git(first, log), "resumed") {
				t.Error("the commit is not in the restored repository alone")
			}
		})
	}
}
