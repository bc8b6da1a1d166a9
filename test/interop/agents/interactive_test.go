//go:build interop

package agents_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	fm "agent-sidecar/internal/testkit/fakemodel"
)

// atTheKeyboard has what differs between the two agents that are driven in a terminal.
type atTheKeyboard struct {
	user
	// setUp answers the first-run questions, and returns the command.
	setUp func(p *pod) []string
	quit  string
}

func keyboards() []atTheKeyboard {
	return []atTheKeyboard{
		{userNamed("claude"), func(p *pod) []string {
			p.onboardClaude()
			return []string{"claude", prompt, "--permission-mode", "default", "--allowedTools", "Bash"}
		}, "/exit"},
		{userNamed("codex"), func(p *pod) []string {
			p.write(".codex/auth.json", `{"auth_mode":"apikey","OPENAI_API_KEY":"dummy"}`)
			p.write(".codex/config.toml", codexSettings+"projects = {"+quote(p.workspace)+` = {trust_level = "trusted"}}`+"\n")
			return []string{"codex", "--no-alt-screen", prompt}
		}, "/quit"},
	}
}

func TestAPersonWatchesUndoesAndResumes(t *testing.T) {
	t.Parallel()
	for _, k := range keyboards() {
		t.Run(k.name, func(t *testing.T) {
			t.Parallel()
			const welcome = "Welcome back to the invoice."
			model := newScript(t, func(req fm.Request, try int) fm.Turn {
				switch {
				case mentions(req, conclusion):
					return fm.Say(welcome)
				case stepsDone(req) == 0:
					return k.cutStep(try)
				}
				return fm.Say(conclusion)
			})
			p, store := newPod(t), t.TempDir()
			p.env = with(k.env, k.variable(model.url))
			command := slices.Concat([]string{string(binary), "run", "--store", store, "--run-id", "task", "--restore", "--"}, k.setUp(p))
			term := p.terminal(command...)
			if screen := term.await(conclusion); strings.Contains(screen, "hook error") || strings.Contains(screen, "no model request has come") {
				t.Errorf("the screen:\n%s", screen)
			}
			p.wantSteps(1)
			if sent := model.take(t); len(sent) != 4 || !mentions(sent[1], "last_words") {
				t.Errorf("%d sends; want 4, with the text shown at once and then continued", len(sent))
			}

			await(t, "undo to be allowed", func() bool {
				return exec.Command(string(binary), "undo", "--store", store, "--run-id", "task", "--workspace", p.workspace).Run() == nil
			})
			if p.wantSteps(0); k.name == "claude" {
				term.press("Go on.")
				time.Sleep(time.Second)
				term.press("Enter")
				term.await(welcome)
				if !slices.ContainsFunc(model.take(t), func(req fm.Request) bool { return mentions(req, "The user has undone") }) {
					t.Error("the model is not told of the undo")
				}
			}
			term.press(k.quit)
			time.Sleep(time.Second) // an Enter that comes at once is taken for part of a paste
			term.press("Enter")
			term.await("sidecar: run task finished")

			p.wipe()
			k.setUp(p)
			p.terminal(command...).await(welcome)
		})
	}
}

func TestABypassIsToldOfWhileTheAgentRuns(t *testing.T) {
	t.Parallel()
	u, p := userNamed("claude"), newPod(t)
	model := newScript(t, func(fm.Request, int) fm.Turn { return u.shell(fm.Say("Working."), "sleep 1; date >> "+journal) })
	p.env = u.env
	// A script sets the variable again, behind the sidecar's back.
	command := slices.Concat([]string{string(binary), "run", "--", "env", u.variable(model.url)}, u.command, []string{prompt})
	p.terminal(command...).await("no model request has come")
}
