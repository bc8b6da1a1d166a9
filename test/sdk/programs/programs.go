// Package programs starts the JavaScript and Python programs in this folder.
// The script test/sdk/run installs what they import.
package programs

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Command returns the command line of a program, such as "ask.py".
func Command(t testing.TB, name string) []string {
	t.Helper()
	_, here, _, _ := runtime.Caller(0)
	dir := filepath.Dir(here)
	interpreter, installed := "node", "node_modules/.installed"
	if filepath.Ext(name) == ".py" {
		interpreter, installed = filepath.Join(dir, ".venv/bin/python"), ".venv/installed"
	}
	if _, err := os.Stat(filepath.Join(dir, installed)); err != nil {
		t.Fatalf("the SDKs are not installed; use test/sdk/run: %v", err)
	}
	return []string{interpreter, filepath.Join(dir, name)}
}

// Cmd returns a program with a fresh home and no variables but PATH and env, so
// that nothing in the developer's shell can point it at a real service.
func Cmd(t testing.TB, name string, env []string, args ...string) *exec.Cmd {
	t.Helper()
	line := append(Command(t, name), args...)
	cmd := exec.CommandContext(t.Context(), line[0], line[1:]...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true"}, env...)
	cmd.Stderr = t.Output()
	return cmd
}
