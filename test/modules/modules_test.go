// Package modules_test brings the repository's other modules under the root's `go test ./...`.
package modules_test

import (
	"os/exec"
	"strconv"
	"testing"

	"agent-sidecar/internal/testkit/sidecartest"
)

func TestOfficialSDKs(t *testing.T) {
	sidecartest.DependOnSources()
	out, err := exec.CommandContext(t.Context(), "go", "-C", "../sdk", "test", "-count=1", "-short="+strconv.FormatBool(testing.Short()), "./...").CombinedOutput()
	if err != nil {
		t.Fatalf("go -C test/sdk test ./...: %v (with no network, 'go -C test/sdk mod download' must have run)\n%s", err, out)
	}
	t.Logf("%s", out)
}
