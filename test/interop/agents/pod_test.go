//go:build interop

package agents_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/sidecartest"
)

// pod is where an agent lives: a workspace, a fresh home, and no variables but its own.
type pod struct {
	t               *testing.T
	workspace, home string
	scratch, path   string // its TMPDIR and PATH
	env             []string
}

func newPod(t *testing.T) *pod {
	programs, err := filepath.Abs("node_modules/.bin")
	check(t, err)
	// Sockets go here, and a test's own directory has too long a name for them.
	scratch, err := os.MkdirTemp("", "pod")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(scratch) })
	return &pod{t: t, workspace: t.TempDir(), home: t.TempDir(), scratch: scratch, path: programs + ":" + os.Getenv("PATH")}
}

// write puts a file in the home directory.
func (p *pod) write(name, content string) {
	p.t.Helper()
	path := filepath.Join(p.home, name)
	check(p.t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(p.t, os.WriteFile(path, []byte(content), 0o600))
}

// read returns a file of the workspace, or "" if there is none.
func (p *pod) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(p.workspace, name))
	return string(content)
}

// command runs in a PID namespace of its own, so that, as in a container, nothing outlives it.
func (p *pod) command(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "unshare", append([]string{"--mount-proc"}, argv...)...)
	// As the namespace's first process it can be waited for only once all the others are gone.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	cmd.Dir, cmd.Env = p.workspace, with(p.env, "HOME="+p.home, "TMPDIR="+p.scratch, "PATH="+p.path, "SHELL=/bin/bash", "LANG=C.UTF-8")
	return cmd
}

// run returns what a command printed, and logs the end of it if the test fails.
func (p *pod) run(ctx context.Context, argv ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := p.command(ctx, argv...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p.t.Cleanup(func() {
		if p.t.Failed() {
			const most = 4 << 10
			p.t.Logf("%q printed:\n%s%s", argv, stdout.Bytes()[max(stdout.Len()-most, 0):], &stderr)
		}
	})
	err := cmd.Run()
	return stdout.String(), err
}

// finish runs an agent's command, which must end well with the task's whole answer.
func (p *pod) finish(a agent, argv ...string) (output string) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), 3*sidecartest.Patience)
	defer cancel()
	output, err := p.run(ctx, argv...)
	check(p.t, err)
	answer, err := a.finalAnswer(output)
	check(p.t, err)
	if answer != conclusion {
		p.t.Errorf("the answer is %q, want %q", answer, conclusion)
	}
	return output
}

// await returns once a condition holds.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * sidecartest.Patience); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
