//go:build interop

package agents_test

import (
	"crypto/rand"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// terminal is a tmux server with one command in it.
type terminal struct {
	t      *testing.T
	socket string
}

func (p *pod) terminal(argv ...string) terminal {
	t := p.t
	term := terminal{t: t, socket: filepath.Join(p.scratch, "tmux"+rand.Text()[:4])}
	server := p.command(t.Context(), "tmux", "-S", term.socket, "-f", "/dev/null", "-D")
	check(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	await(t, "tmux", func() bool { _, err := term.tmux("set", "-g", "remain-on-exit", "on"); return err == nil })
	_, err := term.tmux(append([]string{"new-session", "-d", "-x", "160", "-y", "100", "-c", p.workspace, "env", "PATH=" + p.path}, argv...)...)
	check(t, err)
	return term
}

func (term terminal) tmux(args ...string) (string, error) {
	cmd := exec.Command("tmux", append([]string{"-S", term.socket, "-N"}, args...)...)
	cmd.Env = []string{"LANG=C.UTF-8"}
	out, err := cmd.Output()
	return string(out), err
}

func (term terminal) press(keys ...string) {
	term.t.Helper()
	_, err := term.tmux(append([]string{"send-keys"}, keys...)...)
	check(term.t, err)
}

// await returns the screen once it shows a text.
func (term terminal) await(text string) (screen string) {
	term.t.Helper()
	defer func() {
		if term.t.Failed() {
			term.t.Logf("the screen:\n%s", strings.TrimSpace(screen))
		}
	}()
	await(term.t, text, func() bool {
		screen, _ = term.tmux("capture-pane", "-p", "-J", "-S", "-")
		return strings.Contains(screen, text)
	})
	return screen
}

func (p *pod) onboardClaude() {
	p.write(".claude.json", `{"hasCompletedOnboarding":true,"customApiKeyResponses":{"approved":["dummy"]},`+
		`"projects":{`+quote(p.workspace)+`:{"hasTrustDialogAccepted":true}}}`)
}

// interactiveClaude starts Claude Code on the prompt, as a user who has been through its first-run questions.
func (p *pod) interactiveClaude(url string, flags ...string) terminal {
	claudeCode().setUp(p, url, false)
	p.onboardClaude()
	return p.terminal(append([]string{"claude", prompt, "--permission-mode", "default"}, flags...)...)
}

func TestInteractiveClaudeCodeCarriesOn(t *testing.T) {
	slow(t)
	t.Parallel()
	const stopped = "Connection lost"
	t.Run("through the sidecar", func(t *testing.T) {
		t.Parallel()
		model := claudeCode().cutTask()
		sidecar, p := binary.Serve(t, nil, "--upstream", sidecartest.Upstream(t, model).URL), newPod(t)
		screen := p.interactiveClaude(sidecar.URL, "--allowedTools", "Bash").await(conclusion)
		p.wantCutTaskDone(sidecar.Log(), model)
		if strings.Contains(screen, stopped) || strings.Contains(screen, "Error") {
			t.Errorf("the screen shows an error:\n%s", screen)
		}
	})
	t.Run("where without it the turn stops", func(t *testing.T) {
		t.Parallel()
		cut := fm.Think("That is all.").Say("Totals round").Pause(2 * time.Second).Then(fm.Reset)
		model := task(map[int][]fm.Turn{0: {cut, fm.Say(conclusion)}})
		newPod(t).interactiveClaude(sidecartest.Upstream(t, model).URL).await(stopped)
	})
}

func TestInteractiveCodexCarriesOn(t *testing.T) {
	slow(t)
	t.Parallel()
	a, p := codex(), newPod(t)
	model := a.cutTask()
	sidecar := binary.Serve(t, nil, "--upstream", sidecartest.Upstream(t, model).URL)
	a.setUp(p, sidecar.URL, false)
	screen := p.terminal("codex", "--no-alt-screen", "-c", "projects={"+quote(p.workspace)+`={trust_level="trusted"}}`, prompt).await(conclusion)
	p.wantCutTaskDone(sidecar.Log(), model)
	if strings.Contains(screen, "Reconnecting") {
		t.Errorf("the screen shows an error:\n%s", screen)
	}
}
