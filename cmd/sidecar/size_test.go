package main

import (
	"os/exec"
	"strings"
	"testing"
)

// Its debug page keeps the linker from removing unused methods, which adds a third to the binary.
func TestTheProgramDoesNotLinkGRPC(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-tags=", "-deps", ".").Output()
	if packages := string(out); err != nil || !strings.Contains(packages, "\nnet/http\n") || strings.Contains(packages, "\ngoogle.golang.org/grpc\n") {
		t.Errorf("see 'go mod why google.golang.org/grpc' (%v)", err)
	}
}
