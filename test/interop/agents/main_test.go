//go:build interop

// Package agents_test puts real agents and SDKs in front of the real binary
// and a scripted model. The script named run installs them and runs it.
package agents_test

import (
	"fmt"
	"os"
	"testing"

	"agent-sidecar/internal/testkit/sidecartest"
)

var binary sidecartest.Binary

func TestMain(m *testing.M) {
	if err := checkSetUp(); err != nil {
		fmt.Fprintf(os.Stderr, "%v; use test/interop/agents/run\n", err)
		os.Exit(1)
	}
	os.Exit(sidecartest.Main(m, &binary))
}

func checkSetUp() error {
	if err := sidecartest.CheckIsolation(); err != nil {
		return err
	}
	if _, err := os.Stat("node_modules/.installed"); err != nil {
		return fmt.Errorf("the agents are not installed: %w", err)
	}
	return nil
}

func slow(t *testing.T) { slowUnless(t, false) }

func slowUnless(t *testing.T, quick bool) {
	if testing.Short() && !quick {
		t.Skip("only the whole suite has time for it")
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
