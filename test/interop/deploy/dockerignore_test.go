//go:build interop

package deploy_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The image is slow to build, so this is the quick way to learn that a new package or embedded file would be missing there.
func TestBuildContextHoldsEverySource(t *testing.T) {
	out, err := output(exec.Command("go", "list", "-deps", "-f",
		`{{if and .Module .Module.Main}}{{.Dir}}{{range .EmbedFiles}}{{"\n"}}{{$.Dir}}/{{.}}{{end}}{{end}}`, "agent-sidecar/cmd/sidecar"))
	check(t, err)
	module, err := filepath.Abs(root)
	check(t, err)
	rules := strings.Split(read(t, root+"/.dockerignore"), "\n")
	for path := range strings.SplitSeq(strings.TrimSpace(out), "\n") {
		path = strings.TrimPrefix(path, module+"/")
		top, _, _ := strings.Cut(path, "/")
		if !slices.Contains(rules, "!"+top) || strings.Contains(path, "/testdata/") {
			t.Errorf(".dockerignore leaves out %s", path)
		}
	}
}
