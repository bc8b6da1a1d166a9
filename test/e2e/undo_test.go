package e2e_test

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/google/go-cmp/cmp"

	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// session is a `sidecar run` whose agent is played by the test.
type session struct {
	*laptop
	*launched
	url      string
	messages []string
	// model, if set, is called once before the next answer.
	model *atomic.Pointer[func()]
	call  string // the id of the call that is running
}

// startSession's model calls a tool, unless it is told to rest.
func (l *laptop) startSession(flags ...string) *session {
	model := new(atomic.Pointer[func()])
	url := sidecartest.Upstream(l.t, fakemodel.Func(func(req fakemodel.Request) fakemodel.Turn {
		if think := model.Swap(nil); think != nil {
			(*think)()
		}
		if strings.HasSuffix(string(req.Body), `"rest"}]}]}`) {
			return fakemodel.Say("Done.")
		}
		return fakemodel.Call("sh", fmt.Sprintf(`{"n":%d}`, req.Number))
	})).URL
	l.env = []string{"HOME=" + l.home, "ANTHROPIC_BASE_URL=" + url}
	s := &session{laptop: l, model: model, launched: l.piped(l.command(`echo "url=$ANTHROPIC_BASE_URL"; read -r _ # a new task: `+rand.Text(), flags...))}
	s.url = s.line("url=")
	return s
}

// ask sends the running call's result, or else a new prompt.
func (s *session) ask(result string) {
	t := s.laptop.t
	t.Helper()
	if s.call == "" {
		s.messages = append(s.messages, `{"role":"user","content":"Work."}`)
	} else {
		s.messages = append(s.messages, fmt.Sprintf(`{"role":"assistant","content":[{"type":"tool_use","id":%q,"name":"sh","input":{}}]}`, s.call),
			fmt.Sprintf(`{"role":"user","content":[{"type":"tool_result","tool_use_id":%q,"content":%q}]}`, s.call, result))
	}
	_, stream, err := podPost(t.Context(), s.url+"/v1/messages", `{"model":"m","max_tokens":9,"stream":true,"tools":[{"name":"sh"}],"messages":[`+strings.Join(s.messages, ",")+`]}`)
	answer, readErr := fakeagent.Anthropic().Read(stream)
	if err != nil || readErr != nil {
		t.Fatal(err, readErr, stream)
	}
	if s.call = ""; len(answer.Calls) > 0 {
		s.call = answer.Calls[0].ID
	}
}

// step gets a tool call, runs the script as that tool, and returns the files afterwards.
func (s *session) step(script string) map[string]string {
	s.ask("ok")
	s.sh(script)
	return s.files()
}

func (s *session) end() {
	s.ask("rest")
	fmt.Fprintln(s.keys)
	s.wantExit(0)
}

func (l *laptop) sh(script string) {
	l.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = l.project
	if out, err := cmd.CombinedOutput(); err != nil {
		l.t.Fatalf("%s: %v: %s", script, err, out)
	}
}

// files returns each path's mode and content.
func (l *laptop) files() map[string]string {
	all := map[string]string{}
	_ = filepath.WalkDir(l.project, func(path string, _ fs.DirEntry, _ error) error {
		info, _ := os.Lstat(path)
		target, err := os.Readlink(path)
		if content, _ := os.ReadFile(path); err != nil {
			target = string(content)
		}
		all[strings.TrimPrefix(path, l.project)] = info.Mode().String() + " " + target
		return nil
	})
	return all
}

func (l *laptop) wantFiles(want map[string]string) {
	l.t.Helper()
	if diff := cmp.Diff(want, l.files()); diff != "" {
		l.t.Fatalf("the workspace (-want +got):\n%s", diff)
	}
}

func (l *laptop) sidecar(args ...string) *exec.Cmd {
	cmd := binary.Command(l.t, l.env, args...)
	cmd.Dir = l.project
	return cmd
}

// undo returns the arguments of the command that it printed, if any.
func (l *laptop) undo(code int, want string, flags ...string) []string {
	l.t.Helper()
	_, redo, _ := strings.Cut(l.finish(l.sidecar(append([]string{"undo"}, flags...)...), code, want), "undos:\n  sidecar undo")
	return strings.Fields(redo)
}

func TestUndoGoesToAnyStepAndBack(t *testing.T) {
	l := newLaptop(t)
	l.sh(`mkdir -p src/old empty; echo one > src/a; echo keep > src/old/b; echo file > turns; ln -s src/a link`)
	states := []map[string]string{l.files()}
	s := l.startSession("--run-id", "r")
	for _, script := range []string{
		`echo two > src/a; chmod +x src/a; rm -r src/old; rmdir empty; mkdir -p new/deep; echo x > 'new/deep/[odd] name'`,
		`true`,
		`rm turns link; mkdir turns; echo y > turns/inside; ln -s /etc link; rm -r new; echo z > new; chmod 500 turns src`,
	} {
		states = append(states, s.step(script))
	}
	s.end()
	t.Cleanup(func() { l.sh("chmod -R u+w .") })

	l.undo(0, "remove  turns/inside\n", "--dry-run")
	l.wantFiles(states[3])
	redo := l.undo(0, "conversation is not undone")
	l.wantFiles(states[2])
	l.undo(0, "after step 1 takes 0 changes")
	l.undo(0, "before the agent")
	l.wantFiles(states[0])
	l.undo(1, "nothing to undo")
	l.undo(0, "after step 1", "--to", "1")
	l.wantFiles(states[1])
	l.undo(5, "no state after step 9", "--to", "9")
	l.undo(2, "from 0", "--to", "-1")

	l.finish(l.sidecar("checkpoint", "prune", "--store", launch.OwnStore(l.env), "--run-id", "r", "--keep-last", "1", "--keep-hourly", "0"), 0, "")
	l.undo(5, "no state after step 2", "--to", "2")
	l.undo(0, "Done", redo...)
	l.wantFiles(states[3])
}

func TestUndoLeavesAloneWhatItDoesNotHold(t *testing.T) {
	l := newLaptop(t)
	l.sh(`mkdir .git; echo 0 > .git/HEAD; echo 0 > private`)
	s := l.startSession("--run-id", "r", "--exclude", "private")
	s.step(`echo 1 > .git/HEAD; echo secret > private; echo 1 > work
		mkdir -p made/.git home/.claude/projects; touch made/.git/HEAD made/file made/private home/.claude/projects/s.jsonl`)
	s.end()
	want := l.files()
	delete(want, "/work")
	delete(want, "/made/file")
	l.undo(0, "takes 2 changes")
	l.wantFiles(want)
	if out := l.finish(l.sidecar("checkpoint", "diff", "--run-id", "r", "1", "3"), 0, "work"); strings.Contains(out, "private") {
		t.Errorf("an excluded file was saved:\n%s", out)
	}
	l.undo(0, "remove  made/.git/", "--to", "0", "--git")
	podWantFiles(t, l.project, ".git/HEAD", "0\n", "private", "secret\n", "made/private", "", "home/.claude/projects/s.jsonl", "")
}

func TestUndoLeavesAPersonsWork(t *testing.T) {
	l := newLaptop(t)
	s := l.startSession()
	s.step(`echo 1 > work`)
	s.ask("rest")
	l.awaitUndoable()
	l.sh(`echo mine > between-turns`)
	s.step(`echo 2 > work`)
	s.step(`echo 3 > more`)
	s.end()
	l.sh(`echo mine > afterwards; echo mine >> work`)
	present := l.files()
	l.undo(1, "changed outside the run:\nsidecar:   work\nsidecar: nothing was changed", "--turn")
	l.wantFiles(present)
	l.undo(8, "too large", "--turn", "--force", "--max-checkpoint-bytes", "1")
	l.wantFiles(present)
	l.undo(0, "undoing steps 2-3", "--turn", "--force")
	podWantFiles(t, l.project, "work", "1\n", "between-turns", "mine\n", "afterwards", "mine\n")
	l.finish(l.sidecar("redo"), 0, "bringing back steps 2-3")
	l.wantFiles(present)
}

// awaitUndoable returns once the last step is stored.
func (l *laptop) awaitUndoable() {
	l.t.Helper()
	for deadline := time.Now().Add(sidecartest.Patience); l.sidecar("undo", "--dry-run").Run() != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.undo(0, "", "--dry-run")
		}
	}
}

func TestUndoBesideALiveAgent(t *testing.T) {
	l := newLaptop(t)
	s := l.startSession()
	first := s.step(`echo 1 > work`)
	s.step(`echo 2 > work`)
	l.undo(1, "the agent is in a tool (step 2)", "--force")
	s.ask("rest")
	l.awaitUndoable()

	for _, answer := range []string{"", "y"} {
		cmd := l.sidecar("undo")
		terminal, err := pty.Start(cmd)
		asking := l.watch(cmd, terminal, terminal, err)
		asking.line("revert  work")
		podWantFiles(t, l.project, "work", "2\n")
		fmt.Fprintln(terminal, answer)
		if err := cmd.Wait(); (err == nil) != (answer == "y") {
			t.Fatalf("the answer %q gave %v", answer, err)
		}
		_ = terminal.Close()
	}
	l.wantFiles(first)

	// The sidecar has not been fenced, and a killed one is not taken for live.
	third := s.step(`echo 3 > other`)
	s.ask("rest")
	l.awaitUndoable()
	s.step(`echo half > work`)
	_ = syscall.Kill(-s.cmd.Process.Pid, syscall.SIGKILL)
	_ = s.cmd.Wait()
	l.undo(1, "or by step 4, during which the sidecar died")
	l.undo(0, "after step 3", "--force")
	l.wantFiles(third)
}

func TestRunsOfADirectoryShareTheirData(t *testing.T) {
	l := newLaptop(t)
	large := make([]byte, 4<<20)
	_, _ = rand.Read(large)
	podWrite(t, filepath.Join(l.project, "large"), string(large))
	ids, store := regexp.MustCompile(`--run-id (\S+)`), launch.OwnStore(l.env)
	first := ids.FindStringSubmatch(l.finish(l.command("echo one > work"), 0, ""))[1]
	second := ids.FindStringSubmatch(l.finish(l.command("echo two > work"), 0, ""))[1]
	if size := launch.DiskUse(store); size < 4<<20 || size > 5<<20 {
		t.Errorf("two runs of 4 MiB take %d bytes", size)
	}
	l.finish(l.sidecar("checkpoint", "delete", "--store", store, "--run-id", first), 0, "")
	l.finish(l.sidecar("checkpoint", "verify", "--run-id", second), 0, "")
}

func TestALargeStoreIsPointedOutAndLeftAlone(t *testing.T) {
	l := newLaptop(t)
	const hint = "sidecar checkpoint delete --idle"
	if out := l.finish(l.command("true", "--run-id", "old"), 0, ""); strings.Contains(out, hint) {
		t.Errorf("a small store gets the hint:\n%s", out)
	}
	pack := filepath.Join(launch.OwnStore(l.env), "runs", "other", "packs", "large")
	podWrite(t, pack, "")
	if err := os.Truncate(pack, launch.LargeStore); err != nil {
		t.Fatal(err)
	}
	l.finish(l.command("true"), 0, hint)
	l.finish(l.sidecar("checkpoint", "verify", "--run-id", "old"), 0, "")
}

func TestUndoOfAnEncryptedRunStaysEncrypted(t *testing.T) {
	l, key := newLaptop(t), newKeyFile(t)
	s := l.startSession("--run-id", "r", "--store-key-file", key)
	present := s.step(`echo 1 > work`)
	s.end()
	l.undo(exitKey, "", "--run-id", "r")
	redo := l.undo(0, "remove  work", "--store-key-file", key)
	l.undo(0, "Done", redo...)
	l.wantFiles(present)
}
