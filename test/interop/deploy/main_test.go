//go:build interop

// Package deploy_test checks the manifests against a real control plane and
// the real binary. It needs kubectl, kube-apiserver, kube-controller-manager,
// etcd, docker-compose, minio and curl.
package deploy_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeclaude"
	"agent-sidecar/internal/testkit/sidecartest"
)

const (
	root    = "../../.."
	configs = root + "/configs"
)

var binary sidecartest.Binary

func TestMain(m *testing.M) {
	fakeclaude.Main()
	os.Exit(sidecartest.Main(m, &binary))
}

// command returns a command that sees none of the developer's settings, such as a kubeconfig.
func command(t *testing.T, home, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home}
	return cmd
}

// output returns what a command prints. What it prints on standard error is in the error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, &stderr)
	}
	return string(out), err
}

// logTo sends a command's output to a file, whose end is shown if the test fails, and returns the file's name.
func logTo(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(t, err)
	cmd.Stdout, cmd.Stderr = log, log
	t.Cleanup(func() {
		_ = log.Close()
		if t.Failed() {
			text := read(t, log.Name())
			t.Logf("%s printed:\n%s", cmd.Args[0], text[max(len(text)-2000, 0):])
		}
	})
	return log.Name()
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * sidecartest.Patience); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("want an error with %q, got: %v", text, err)
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	check(t, err)
	return string(data)
}

func write(t *testing.T, name, content string) {
	t.Helper()
	check(t, os.WriteFile(name, []byte(content), 0o600))
}
