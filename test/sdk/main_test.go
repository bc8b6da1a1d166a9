// Package sdk_test runs the official Go SDKs through the real binary. It is a module
// of its own, so that programs which import the product do not require them.
package sdk_test

import (
	"os"
	"testing"

	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/test/sdk/clients"
)

var binary sidecartest.Binary

// asProgram is the argument that makes this binary a program that uses the Go SDKs.
const asProgram = "ask"

func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] == asProgram {
		clients.Serve(os.Stdin, os.Stdout)
		return
	}
	os.Exit(sidecartest.Main(m, &binary))
}
