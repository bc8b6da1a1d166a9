//go:build interop

// Package viewers_test runs a real agent behind the real binary, and asks real
// viewers what they show of it. The script named run installs them and runs it.
package viewers_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"agent-sidecar/internal/testkit/sidecartest"
)

var binary sidecartest.Binary

func TestMain(m *testing.M) {
	_, missing := os.Stat(venv("sentry"))
	if err := errors.Join(missing, sidecartest.CheckIsolation()); err != nil {
		fmt.Fprintf(os.Stderr, "%v; use test/interop/viewers/run\n", err)
		os.Exit(1)
	}
	os.Exit(sidecartest.Main(m, &binary))
}

// venv returns the directory in which the script has installed NAME.txt.
func venv(name string) string { return filepath.Join(os.Getenv("SIDECAR_VIEWERS"), name) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
