package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/report"
)

const newRepository = `git init -q -b main; git config user.name a; git config user.email a@example.com; echo 0 > a; git add .; git commit -qm first; `

// enter makes a directory below the project the one that commands run in.
func (l *laptop) enter(dir string) { l.project = filepath.Join(l.project, dir) }

// play is a whole run named r, with a step for each script.
func (l *laptop) play(scripts ...string) string {
	s := l.startSession("--run-id", "r")
	for _, script := range scripts {
		s.step(script)
	}
	s.end()
	return s.shown.String()
}

// fork runs a script in a fork beside the project, and returns all that was printed, with the model's note.
func (l *laptop) fork(from, script string) string {
	l.t.Helper()
	cmd := l.command(`set -e; cat "$SIDECAR_RESUME_NOTE"; `+script, "--from", from)
	cmd.Dir = l.project + "-fork"
	if err := os.Mkdir(cmd.Dir, 0o755); err != nil {
		l.t.Fatal(err)
	}
	l.t.Cleanup(func() { _ = os.RemoveAll(cmd.Dir) })
	return l.finish(cmd, 0, "")
}

func (l *laptop) report() (r report.Report) {
	l.t.Helper()
	if err := json.Unmarshal([]byte(l.finish(l.sidecar("report", "r", "--json"), 0, "")), &r); err != nil {
		l.t.Fatal(err)
	}
	return r
}

func TestAForkNeverWritesToItsOriginal(t *testing.T) {
	for name, c := range map[string]struct{ setUp, dir, in string }{
		"a worktree":        {`git worktree add -q ../tree`, "tree", "."},
		"a submodule":       {`git init -q ../top; cd ../top; git -c protocol.file.allow=always submodule add -q ../app sub`, "top/sub", "."},
		"a worktree inside": {`git worktree add -q inside`, "app", "inside"},
		"a subdirectory":    {`mkdir sub`, "app/sub", "."},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLaptop(t)
			const commit = `git add .; git -c user.name=a -c user.email=a@example.com commit -qm `
			l.sh(`mkdir app; cd app; ` + newRepository + c.setUp)
			all := *l
			l.enter(c.dir)
			l.play(`ln -s "$PWD/linked" link; touch linked; cd `+c.in+`; echo 1 > a; `+commit+`one`, `cd `+c.in+`; echo 2 > a; `+commit+`two`)
			before := all.files()
			log := l.fork("r@1", `echo x > link; cd `+c.in+`; echo 3 > a; `+commit+`three; git log --format=%s | xargs echo log:`)
			if want := "log: three one first\n"; name == "a subdirectory" && !strings.Contains(log, "log: three\n") || name != "a subdirectory" && !strings.Contains(log, want) {
				t.Errorf("the fork:\n%s", log)
			}
			_ = os.RemoveAll(l.project + "-fork")
			all.wantFiles(before)
		})
	}
}

func TestUndoInAWorktreeGivesGitsCommand(t *testing.T) {
	l := newLaptop(t)
	l.sh(`mkdir app; cd app; ` + newRepository + `git worktree add -q ../tree`)
	l.enter("tree")
	if screen := l.play(`echo 1 > a; git commit -qam one`); !strings.Contains(screen, "a restore has the files and not the commits") {
		t.Errorf("the start says nothing of the repository:\n%s", screen)
	}
	l.undo(1, "lies outside the workspace", "--git")
	podWantFiles(t, l.project, "a", "1\n", ".git", l.files()["/.git"][11:])
	out := l.finish(l.sidecar("undo"), 0, "The run's commits stay in git")
	l.sh(regexp.MustCompile(`git reset \w+`).FindString(out) + `; test "$(git log --format=%s)" = first; test -z "$(git status -s)"`)
}

func TestUndoOfGitsOwnState(t *testing.T) {
	l := newLaptop(t)
	l.sh(newRepository + `git checkout -qb side; echo side > a; git commit -qam side; git checkout -q main`)
	l.play(`echo 1 > a; git commit -qam one`, `! git rebase side`)
	l.undo(0, "--to 1 --git")
	// The index is rewritten, and stages the same.
	l.sh(`test -d .git/rebase-merge; touch a; git status`)
	l.undo(0, "", "--to", "1", "--git")
	l.sh(`test ! -d .git/rebase-merge; test "$(git log --format=%s | xargs)" = "one first"; test -z "$(git status -s)"; echo mine > b; git add b`)
	l.undo(1, ".git/index", "--git")
	l.sh(`git rm -qf b`)
	l.undo(0, "", "--git")
	l.sh(`test "$(git log --format=%s)" = first; test -z "$(git status -s)"; git fsck --no-dangling`)
}

func TestARepositoryThatAStepMovedOrRemovedIsWholeAgain(t *testing.T) {
	l := newLaptop(t)
	l.sh(`mkdir lib; cd lib; ` + newRepository)
	before := l.files()
	l.play(`mv lib moved`, `rm -rf moved`)
	l.undo(0, "restore moved/.git/")
	l.undo(0, "remove  moved/.git/")
	l.wantFiles(before)
}

func TestAnUndoIsSeenByAllThatReadsTheRun(t *testing.T) {
	l := newLaptop(t)
	l.play(`echo 1 > a; mkdir .venv; touch .venv/pyvenv.cfg`, `echo 2 > b`)
	l.undo(0, "Done")
	if r := l.report(); len(r.Undos) != 1 || fmt.Sprint(r.Undos[0].Undone) != "[2]" || r.Steps[0].Undone || !r.Steps[1].Undone {
		t.Errorf("the report has %+v and %+v", r.Undos, r.Steps)
	}
	if text := l.finish(l.sidecar("report"), 0, "the user undid step 2"); regexp.MustCompile(`Pod|GEN|generation`).MatchString(text) {
		t.Errorf("a laptop's report:\n%s", text)
	}
	const note = "The user has undone part of your work: step 2."
	if out := l.fork("r", `test -f a; test ! -f b`); !strings.Contains(out, note) || !strings.Contains(out, `The Python environment ".venv"`) {
		t.Errorf("the fork:\n%s", out)
	}
	l.project = t.TempDir()
	l.finish(l.command(`set -e; cat "$SIDECAR_RESUME_NOTE"; test -f a; test ! -f b`, "--run-id", "r", "--restore"), 0, note)
	l.finish(l.sidecar("checkpoint", "delete", "--run-id", "r"), 0, launch.OwnStore(l.env))
	if ids, _ := os.ReadDir(filepath.Join(launch.OwnStore(l.env), "runs")); len(ids) != 1 {
		t.Errorf("beside the fork, the store has %v", ids)
	}
}

func TestALiveAgentIsToldOfAnUndoAndWaitsForIt(t *testing.T) {
	l := newLaptop(t)
	s := l.startSession()
	s.step(`echo 1 > a`)
	s.ask("rest")
	l.undo(0, "Done")
	for _, want := range []string{`"additionalContext":"The user has undone part of your work: step 1.`, "{}"} {
		url := strings.TrimSuffix(s.url, "/anthropic") + "/_sidecar/agent-state"
		if _, reply, err := podPost(t.Context(), url, `{"hook_event_name":"UserPromptSubmit"}`); !strings.Contains(reply, want) {
			t.Errorf("the hook got %s %v, want %s", reply, err, want)
		}
	}

	unlock, err := checkpoint.LockWorkspace(t.Context(), l.project, true)
	if err != nil {
		t.Fatal(err)
	}
	began := time.Now()
	time.AfterFunc(time.Second, unlock)
	if s.ask(""); time.Since(began) < time.Second {
		t.Error("a tool call was released during an undo")
	}
}

func TestWhatOthersChangeWhileTheAgentWaitsStays(t *testing.T) {
	l := newLaptop(t)
	l.sh(`touch removed`)
	s := l.startSession("--run-id", "r", "--transcript-delay", "1s")
	s.step(`echo 1 > a`)
	s.ask("rest")
	time.Sleep(20 * time.Millisecond) // a tick of the file system's clock
	l.sh(`echo mine > before-the-read`)
	l.awaitUndoable()
	// This model answers only once the request's read is stored.
	s.model.Store(new(func() {
		time.Sleep(1500 * time.Millisecond)
		l.sh(`echo theirs > while-waiting; rm removed`)
	}))
	s.step(`echo 2 > b`)
	s.end()
	l.undo(0, "", "--to", "0")
	podWantFiles(t, l.project, "before-the-read", "mine\n", "while-waiting", "theirs\n")
}

func TestTheLastLineCountsOnlyTheRunsChanges(t *testing.T) {
	l := newLaptop(t)
	s := l.startSession("--run-id", "r")
	s.step(`echo 1 > a`)
	s.ask("rest")
	l.awaitUndoable()
	l.sh(`echo mine > between-turns`)
	s.step(`echo 2 > b`)
	if s.end(); !strings.Contains(s.shown.String(), "2 steps, 2 files changed") {
		t.Errorf("the user's file counts as the run's:\n%s", &s.shown)
	}
}

func TestAnUndoThatIsKilledHalfWayIsFinishedOrRedone(t *testing.T) {
	l := newLaptop(t)
	l.sh(`for i in $(seq 1500); do echo old $i > $i; done`)
	before := l.files()
	l.play(`for i in $(seq 1500); do echo new $i > $i; done; mv 1 renamed`)
	after := l.files()
	killHalfWay := func() {
		cmd := l.sidecar("undo")
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
			if _, err := os.Stat(filepath.Join(l.project, "1")); err == nil {
				break
			}
		}
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if l.report().Undos[len(l.report().Undos)-1].Finished {
			t.Fatal("the kill came too late")
		}
	}
	killHalfWay()
	l.finish(l.sidecar("redo"), 0, "")
	l.wantFiles(after)
	killHalfWay()
	l.undo(0, "finishing what had stopped")
	l.wantFiles(before)
	l.finish(l.sidecar("redo"), 0, "")
	l.wantFiles(after)
}

func TestAnUndoThatCannotWriteLosesNothing(t *testing.T) {
	l := newLaptop(t)
	l.sh(`seq 100000 > old`)
	before := l.files()
	l.play(`mv old new`)
	after := l.files()
	limited := l.sidecar("undo")
	limited.Path, limited.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -f 600; exec "$@"`, "sh"}, limited.Args...)
	l.finish(limited, 1, "file too large")
	l.wantFiles(after)
	l.undo(0, "Done")
	l.wantFiles(before)
}

func TestARunThatWasStoppedInAToolIsReportedAndUndoneTruly(t *testing.T) {
	l := newLaptop(t)
	s := l.startSession("--run-id", "r")
	first := s.step(`echo 1 > a`)
	s.step(`echo half > b`)
	if len(launch.LiveRuns(l.env)) != 1 {
		t.Fatal("the run cannot be found, so that status would ask the default address")
	}
	if status := l.finish(l.sidecar("status", "--json"), 0, ""); !strings.Contains(status, `"run_id": "r"`) {
		t.Errorf("the status: %s", status)
	}
	l.finish(l.sidecar("status", "r"), 0, "")
	_ = s.cmd.Process.Signal(syscall.SIGTERM)
	s.wantExit(128 + int(syscall.SIGTERM))
	l.finish(l.sidecar("report", "r"), 0, "its file changes stay until a restore or an undo")
	l.undo(0, "remove  b")
	l.wantFiles(first)
	l.finish(l.sidecar("report"), 0, "its file changes are undone")
}

func TestARestoreKeepsWhatTheJobMadeAndCheckpointsLeaveOut(t *testing.T) {
	l := newLaptop(t)
	const tag = `mkdir .venv; echo "Signature: 8a477f597d28d172789f06886806bc55" > .venv/CACHEDIR.TAG; `
	l.sh(tag)
	l.play(`echo 1 > a`)
	l.sh(`rm -r a .venv; ` + tag + `echo fresh > .venv/python`)
	if out := l.finish(l.command(`cat a .venv/python`, "--run-id", "r", "--restore", "--filled-workspace", "move-aside"), 0, "1\nfresh\n"); strings.Contains(out, "Missing") {
		t.Errorf("it is said to be missing:\n%s", out)
	}
}

func TestOnlyEvidenceOfABypassIsWarnedOf(t *testing.T) {
	const work = `for i in 1 2 3 4 5 6 7 8 9; do echo $i > $i; sleep 1; done`
	for script, want := range map[string]bool{work: false, `ANTHROPIC_BASE_URL=http://elsewhere.invalid sh -c '` + work + `'`: true} {
		t.Run(fmt.Sprint(want), func(t *testing.T) {
			l := newLaptop(t)
			if out := l.finish(l.command(script), 0, ""); strings.Contains(out, "round the sidecar") != want {
				t.Errorf("the screen:\n%s", out)
			}
		})
	}
}
