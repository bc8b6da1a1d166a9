package sidecartest

import (
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Root returns the product's module directory, from whichever module of the repository a test is in.
var Root = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "agent-sidecar").Output()
	if err != nil {
		return "", fmt.Errorf("find the module agent-sidecar: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
})

// DependOnSources keeps `go test` from reusing a result after the sources have changed.
// Its cache follows the directories that a test opens, but not what a child process reads.
var DependOnSources = sync.OnceFunc(func() {
	root, _ := Root() // without it nothing could be built either
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (entry.Name()[0] == '.' || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		return nil
	})
})
