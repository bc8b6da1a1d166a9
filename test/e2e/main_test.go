// Package e2e_test drives the real binary as its users do.
package e2e_test

import (
	"os"
	"testing"

	"agent-sidecar/internal/testkit/fakeclaude"
	"agent-sidecar/internal/testkit/sidecartest"
)

var binary sidecartest.Binary

func TestMain(m *testing.M) {
	fakeclaude.Main()
	os.Exit(sidecartest.Main(m, &binary))
}
