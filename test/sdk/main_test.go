// Package sdk_test runs the official Go SDKs through the real binary. It is a module
// of its own, so that programs which import the product do not require them.
package sdk_test

import (
	"os"
	"testing"

	"agent-sidecar/internal/testkit/sidecartest"
)

var binary sidecartest.Binary

func TestMain(m *testing.M) { os.Exit(sidecartest.Main(m, &binary)) }
