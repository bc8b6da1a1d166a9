//go:build interop

package viewers_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

// private is in every prompt, command, result and answer.
const private = "invoice-4711"

// A night is short runs of Claude Code, one after the other on one machine and one admin port.
type night struct {
	t                 *testing.T
	store, admin, dsn string
	// env is added to each run's.
	env []string
	// reports are by run id.
	reports map[string]gjson.Result
}

func nightStep(command string) fm.Turn {
	return fm.Say("Looking at "+private).Call("Bash", fmt.Sprintf(`{"command":%q}`, "echo "+private+"; "+command))
}

func (n *night) play() {
	work, done := nightStep("date +%N >>notes.txt"), fm.Say("The totals of "+private+" were rounded twice, and now they are rounded once.")
	tooLong := fm.Refuse(400).Body(`{"type":"error","error":{"type":"invalid_request_error","message":"max_tokens is too large"}}`)
	n.run("smooth", fm.Script(work, done), 0)
	n.run("cut", fm.Script(work, fm.Think("These thoughts are billed, and then lost.").Then(fm.Reset), done), 0)
	n.run("rejected", fm.Script(work, tooLong), 1)
	n.run("bad-key", fm.Script(work, fm.Refuse(401)), 1)
	n.run("dear", fm.Script(work), 1, "--max-run-tokens", "1k")

	// The pod is killed in its deploy, and another carries on.
	deploying, workspace := filepath.Join(n.t.TempDir(), "deploying"), n.t.TempDir()
	model := fm.Script(work, nightStep("false"), nightStep("touch "+deploying+"; sleep 600"), done)
	life, kill := context.WithCancel(n.t.Context())
	defer kill()
	first := n.command(life, "deploy", workspace, model)
	check(n.t, first.Start())
	telemetrytest.Eventually(n.t, "the deploy", func() bool { _, err := os.Stat(deploying); return err == nil })
	kill()
	_ = first.Wait()
	check(n.t, os.RemoveAll(workspace))
	check(n.t, os.Mkdir(workspace, 0o700))
	n.finish("deploy", n.command(n.t.Context(), "deploy", workspace, model, "--restore"), 0)
}

func (n *night) run(id string, model *fm.Model, code int, flags ...string) {
	n.finish(id, n.command(n.t.Context(), id, n.t.TempDir(), model, flags...), code)
}

// command runs in a PID namespace of its own, so that, as in a pod, all of it dies at once.
func (n *night) command(ctx context.Context, id, workspace string, model *fm.Model, flags ...string) *exec.Cmd {
	programs, err := filepath.Abs("../agents/node_modules/.bin")
	check(n.t, err)
	args := append([]string{
		"--mount-proc", string(binary), "run", "--store", n.store, "--run-id", id, "--admin-listen", n.admin, "--label", "team=billing",
		"--sentry-monitor", "nightly", "--trace-url", "https://traces.example.com/{trace_id}",
	}, flags...)
	cmd := exec.CommandContext(ctx, "unshare", append(args, "--", "claude", "--permission-mode", "default", "--allowedTools", "Bash", "-p", "Mend "+private)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	cmd.Dir, cmd.Env = workspace, []string{
		"HOME=" + n.t.TempDir(), "PATH=" + programs + ":" + os.Getenv("PATH"), "SHELL=/bin/bash", "SENTRY_DSN=" + n.dsn,
		"ANTHROPIC_BASE_URL=" + sidecartest.Upstream(n.t, model).URL, "ANTHROPIC_API_KEY=dummy",
		"DISABLE_AUTOUPDATER=1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "CLAUDE_CODE_MAX_RETRIES=0",
	}
	cmd.Env = append(cmd.Env, n.env...)
	return cmd
}

func (n *night) finish(id string, cmd *exec.Cmd, code int) {
	out, _ := cmd.CombinedOutput()
	if n.t.Logf("%s", bytes.TrimSpace(out)); cmd.ProcessState.ExitCode() != code {
		n.t.Fatalf("run %s ended with %v, want %d", id, cmd.ProcessState, code)
	}
	report, err := binary.Command(n.t, nil, "report", "--store", n.store, "--run-id", id, "--json").Output()
	check(n.t, err)
	n.reports[id] = gjson.ParseBytes(report)
}
