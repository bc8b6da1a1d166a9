package main

import (
	"bytes"
	"os"
	"strings"
	"testing"
)

// keygen makes a key file, and returns its public key.
func (u checkpointUser) keygen(file string) string {
	var stdout bytes.Buffer
	root := rootCommand()
	root.SetArgs([]string{"keygen", "-o", file})
	root.SetOut(&stdout)
	if err := execute(u.Context(), root); err != nil {
		u.Fatal(err)
	}
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 || execute(u.Context(), root) == nil {
		u.Errorf("%s is not private, or was written over: %v", file, err)
	}
	return strings.TrimSpace(stdout.String())
}

func TestCheckpointCommandsWithAKey(t *testing.T) {
	u := newCheckpointUser(t)
	old, next := u.keygen("old.key"), u.keygen("new.key")
	u.run("create --workspace work --run-id plain", 0)
	u.run("create --workspace work --store-key-file absent.key", exitKey, "no such file")
	u.run("create --workspace work --store-recipients "+next, exitUsage, "store_key_file")
	u.write("work/store.key", "")
	u.run("create --workspace work --store-key-file work/store.key", exitUsage, "inside the workspace")
	u.run("create --workspace work --store-key-file old.key", 0)
	for _, command := range []string{"create --workspace work", "restore --workspace copy", "list", "diff", "verify", "export -o out", "prune", "rekey"} {
		u.run(command, exitKey, "--store-key-file")
		u.run(command+" --store-key-file new.key", exitKey, "other keys")
	}

	u.run("rekey --all --store-key-file old.key --add "+next+" --remove "+old, 0, "Run job opens with:\n  "+next+"\n")
	u.run("list --store-key-file old.key", exitKey)
	t.Setenv("SIDECAR_STORE_KEY_FILE", "new.key")
	u.run("rekey --add age1typo", exitUsage, "not an age public key")
	u.run("restore --workspace copy", 0)
	u.wantFile("copy/notes", "first")
	u.run("runs --json", 0, `"encrypted": true`, `"encrypted": false`)
	u.run("restore --workspace copy2 --run-id plain", 0, "is not encrypted")
	u.run("create --workspace work --run-id plain", exitKey, "--from plain")

	t.Setenv("SIDECAR_STORE_KEY_FILE", "")
	u.run("delete --run-id job", 0, "Deleted 1 run")
}
