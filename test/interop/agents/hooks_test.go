//go:build interop

package agents_test

import (
	"os"
	"strings"
	"testing"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

func (p *pod) installHooks(snippet, file string) {
	content, err := os.ReadFile("../../../configs/hooks/" + snippet)
	check(p.t, err)
	p.write(file, string(content))
}

// awaitAgent returns once the sidecar believes the agent to be in a state.
func awaitAgent(t *testing.T, sidecar *sidecartest.Sidecar, state string) {
	t.Helper()
	await(t, "the agent to be "+state, func() bool { return checkpoints(sidecar).Get("agent").Str == state })
}

// waitingTask has one step, which lasts until the workspace has a file named go.
func (a agent) waitingTask() *fm.Model {
	turns := a.plainTurns(1)
	turns[0] = []fm.Turn{a.shell(fm.Think("One step."), "echo > begun; until [ -e go ]; do sleep 0.1; done; "+stepCommand(1))}
	return task(turns)
}

// Requests alone cannot show a wait for approval or the end of a session, so these states come from the hooks.
func TestClaudeCodeHooks(t *testing.T) {
	t.Parallel()
	p := newPod(t)
	model := claudeCode().waitingTask()
	sidecar := p.serveWorkspace(model, t.TempDir(), "--listen", "127.0.0.1:7461") // as in the snippet
	p.installHooks("claude-code.json", ".claude/settings.json")
	term := p.interactiveClaude(sidecar.URL)

	term.await("Do you want to proceed?")
	awaitAgent(t, sidecar, "unknown") // no hook tells of the approval
	term.press("Enter")
	await(t, "the tool to begin", func() bool { return p.read("begun") != "" })
	check(t, os.WriteFile(p.workspace+"/go", nil, 0o600))
	if screen := term.await(conclusion); strings.Contains(screen, "hook error") {
		t.Errorf("a hook failed:\n%s", screen)
	}
	awaitAgent(t, sidecar, "safe")
	term.press("/exit", "Enter")
	awaitAgent(t, sidecar, "gone")
}

func TestCodexHooks(t *testing.T) {
	t.Parallel()
	a, p := codex(), newPod(t)
	sidecar := p.serveWorkspace(a.waitingTask(), t.TempDir())
	a.setUp(p, sidecar.URL, false)
	p.env = append(p.env, "SIDECAR_URL="+sidecar.URL)
	p.installHooks("codex.json", ".codex/hooks.json")

	ended := make(chan error, 1)
	go func() {
		_, err := p.run(t.Context(), with(a.start, "--dangerously-bypass-hook-trust", prompt)...)
		ended <- err
	}()
	await(t, "the tool to begin", func() bool { return p.read("begun") != "" })
	awaitAgent(t, sidecar, "busy")
	check(t, os.WriteFile(p.workspace+"/go", nil, 0o600))
	check(t, <-ended)
	p.wantSteps(1)
	awaitAgent(t, sidecar, "gone")
}
