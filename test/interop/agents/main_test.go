//go:build interop

// Package agents_test puts real agents and SDKs in front of the real binary
// and a scripted model. The script named run installs them and runs it.
package agents_test

import (
	"fmt"
	"net"
	"os"
	"testing"

	"agent-sidecar/internal/testkit/sidecartest"
)

var binary sidecartest.Binary

func TestMain(m *testing.M) {
	if err := checkIsolation(); err != nil {
		fmt.Fprintf(os.Stderr, "%v; use test/interop/agents/run\n", err)
		os.Exit(1)
	}
	os.Exit(sidecartest.Main(m, &binary))
}

// checkIsolation makes sure that an agent, which here runs commands unasked, can reach nothing real.
func checkIsolation() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			return fmt.Errorf("these tests need a network with only loopback, and %s is up", i.Name)
		}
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
