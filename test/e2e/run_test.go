package e2e_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// laptop is a user's home and project, and a model on loopback that every base URL leads to.
type laptop struct {
	t             *testing.T
	home, project string
	model         *fakemodel.Model
	env           []string
}

func newLaptop(t *testing.T) *laptop {
	t.Parallel()
	l := &laptop{t: t, home: t.TempDir(), project: t.TempDir(), model: fakemodel.Script(fakemodel.Refuse(503), fakemodel.Say("Hello."))}
	url := sidecartest.Upstream(t, l.model).URL
	l.env = []string{"HOME=" + l.home, "ANTHROPIC_BASE_URL=" + url + "/claude", "OPENAI_BASE_URL=" + url + "/gpt/v1", "GOOGLE_GEMINI_BASE_URL=" + url}
	return l
}

// command runs script as the agent.
func (l *laptop) command(script string, flags ...string) *exec.Cmd {
	cmd := binary.Command(l.t, l.env, append(append([]string{"run"}, flags...), "--", "sh", "-c", script)...)
	cmd.Dir = l.project
	// With no terminal of its own it would share the developer's, and leave Ctrl-C to that.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// finish runs cmd, and checks its exit code and a part of what it printed.
func (l *laptop) finish(cmd *exec.Cmd, code int, want string) string {
	l.t.Helper()
	out, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != code || !strings.Contains(string(out), want) {
		l.t.Fatalf("exit code %d, with:\n%s\nwant %d, with %q", got, out, code, want)
	}
	return string(out)
}

// launched is a `sidecar run` that the test talks to.
type launched struct {
	t      *testing.T
	cmd    *exec.Cmd
	keys   io.Writer
	screen *bufio.Reader
	shown  bytes.Buffer
}

func (l *laptop) watch(cmd *exec.Cmd, keys io.Writer, screen io.Reader, err error) *launched {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
	kill := func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	watchdog := time.AfterFunc(sidecartest.Patience, kill)
	l.t.Cleanup(func() {
		if watchdog.Stop(); cmd.ProcessState == nil {
			kill()
			_ = cmd.Wait()
		}
	})
	s := &launched{t: l.t, cmd: cmd, keys: keys}
	s.screen = bufio.NewReader(io.TeeReader(screen, &s.shown))
	return s
}

func (l *laptop) piped(cmd *exec.Cmd) *launched {
	keys, _ := cmd.StdinPipe()
	screen, _ := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	return l.watch(cmd, keys, screen, cmd.Start())
}

// line returns the rest of the next line that holds the text.
func (s *launched) line(text string) string {
	s.t.Helper()
	for {
		line, err := s.screen.ReadString('\n')
		if _, rest, ok := strings.Cut(line, text); ok {
			return strings.TrimSpace(rest)
		}
		if err != nil {
			s.t.Fatalf("no %q on the screen:\n%s", text, &s.shown)
		}
	}
}

func (s *launched) wantExit(code int) {
	s.t.Helper()
	s.line("sidecar: run ")
	if _ = s.cmd.Wait(); s.cmd.ProcessState.ExitCode() != code {
		s.t.Fatalf("got %v, want exit code %d; the screen:\n%s", s.cmd.ProcessState, code, &s.shown)
	}
}

func TestRunRecoversThroughTheExistingBaseURLsAndKeepsOffTheScreen(t *testing.T) {
	l := newLaptop(t)
	s := l.piped(l.command(`echo "a=$ANTHROPIC_BASE_URL"; echo "o=$OPENAI_BASE_URL"; read -r _; echo bye; exit 7`))
	anthropic, chat := fakeagent.Anthropic(), fakeagent.Chat()
	for _, call := range [][2]string{{s.line("a=") + "/v1/messages", anthropic.Request("hi")}, {s.line("o=") + "/chat/completions", chat.Request("hi")}} {
		if status, body, err := podPost(t.Context(), call[0], call[1]); status != http.StatusOK || !strings.Contains(body, "Hello.") {
			t.Fatalf("%s: %d %s %v", call[0], status, body, err)
		}
	}
	fmt.Fprintln(s.keys)
	s.wantExit(7)

	if r := l.model.Requests(); len(r) != 3 || r[1].Path != "/claude/v1/messages" || r[2].Path != "/gpt/v1/chat/completions" {
		t.Errorf("the model got %+v", r)
	}
	screen := regexp.MustCompile(`^a=\S+\no=\S+\nbye\n(?:sidecar: saving.*\n)?sidecar: the log is in (.*)\nsidecar: run \S+ failed: the agent exited with code 7; 0 steps, 0 files changed, .*, \d+ tokens, cost \$.*\n$`).FindStringSubmatch(s.shown.String())
	if screen == nil {
		t.Fatalf("the screen:\n%s", &s.shown)
	}
	if log, err := os.ReadFile(screen[1]); !strings.Contains(string(log), "recovering: recovery=retry attempt=1/3") {
		t.Errorf("the log has %s, %v", log, err)
	}
}

func TestRunPassesTheTerminalThrough(t *testing.T) {
	l := newLaptop(t)
	cmd := l.command(`trap 'echo interrupted' INT; trap 'echo "resized to $(stty size)"' WINCH
		[ -t 0 ] && [ -t 1 ] && [ -t 2 ] && echo "size $(stty size)"
		until [ -e stop ]; do sleep 0.02; done; echo type; read -r word; echo "got $word"`)
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 80})
	s := l.watch(cmd, terminal, terminal, err)
	defer terminal.Close()

	s.line("size 24 80")
	if err := pty.Setsize(terminal, &pty.Winsize{Rows: 50, Cols: 132}); err != nil {
		t.Fatal(err)
	}
	s.line("resized to 50 132")
	fmt.Fprint(s.keys, "\x03")
	s.line("interrupted")
	time.Sleep(200 * time.Millisecond) // for a second, forwarded SIGINT to show
	podWrite(t, filepath.Join(l.project, "stop"), "")
	s.line("type")
	fmt.Fprintln(s.keys, "hello")
	s.line("got hello")
	s.wantExit(0)
	if n := strings.Count(s.shown.String(), "interrupted\r"); n != 1 {
		t.Errorf("one Ctrl-C reached the agent %d times", n)
	}
}

func TestRunForwardsSignalsAndSavesWhatTheAgentWritesOnItsWayOut(t *testing.T) {
	l := newLaptop(t)
	s := l.piped(l.command(`trap 'echo interrupted' INT; trap 'sleep 0.1; echo goodbye > note; exit 9' TERM
		echo started; while :; do sleep 0.02; done`, "--run-id", "r"))
	s.line("started")
	_ = s.cmd.Process.Signal(syscall.SIGINT)
	s.line("interrupted")
	_ = s.cmd.Process.Signal(syscall.SIGTERM)
	s.wantExit(9)

	l.project = t.TempDir()
	l.finish(l.command(`cat note; echo "$SIDECAR_RESTORED $SIDECAR_GENERATION"`, "--run-id", "r", "--restore"), 0, "goodbye\ntrue 2\n")
}

func TestRunEndsAnAgentThatIgnoresTheStop(t *testing.T) {
	l := newLaptop(t)
	s := l.piped(l.command(`trap '' TERM; echo "url=$SIDECAR_URL"; read -r _`, "--shutdown-timeout", "1s", "--shutdown-route", "--no-checkpoints"))
	_, _, _ = podPost(t.Context(), s.line("url=")+"/_sidecar/shutdown", "") // so short a timeout may cut the reply
	s.wantExit(128 + int(syscall.SIGKILL))
}

func TestRunRestoresOnlyWhenAsked(t *testing.T) {
	l := newLaptop(t)
	ids := regexp.MustCompile(`--run-id (\S+)`)
	first := ids.FindStringSubmatch(l.finish(l.command("echo one > work"), 0, "1 file changed"))[1]
	second := ids.FindStringSubmatch(l.finish(l.command("echo two > work"), 0, "1 file changed"))[1]
	if first == second {
		t.Fatalf("two runs have the id %s", first)
	}
	l.finish(l.command("touch ran", "--run-id", first), 2, "add --restore")
	l.finish(l.command("touch ran", "--restore"), 2, "--restore needs the --run-id")
	l.finish(l.command("touch ran", "--run-id", first, "--restore"), 2, "--filled-workspace move-aside")
	podWantFiles(t, l.project, "work", "two\n")

	out := l.finish(l.command("cat work", "--run-id", first, "--restore", "--filled-workspace", "move-aside"), 0, "\none\n")
	podWantFiles(t, regexp.MustCompile(`is now in (.*)`).FindStringSubmatch(out)[1], "work", "two\n")
	if left, _ := os.ReadDir(filepath.Join(l.home, ".local/state/agent-sidecar/state")); len(left) != 1 {
		t.Errorf("%d state directories are left, want only that with the user's files", len(left))
	}
}

func TestRunExitCodes(t *testing.T) {
	l := newLaptop(t)
	l.finish(l.command("kill -TERM $$"), 128+int(syscall.SIGTERM), "killed by signal 15")
	l.finish(l.command("echo too much > big", "--max-checkpoint-bytes", "4"), 3, "not all of the work is in the store")
	l.finish(l.command("exit 5", "--max-checkpoint-bytes", "4"), 5, "not all of the work is in the store")
	l.finish(binary.Command(t, l.env, "run", "no-such-agent"), 127, "cannot start the agent")
	l.finish(l.command("true"), 0, "no model request came through")
	l.finish(binary.Command(t, l.env, "run"), 2, "name the agent")
	l.finish(l.command(fmt.Sprintf("%q status && %[1]q run --no-checkpoints echo nested", binary)), 0, "nested")
	l.project = l.home
	l.finish(l.command("true"), 2, "change to your project's directory")
}
