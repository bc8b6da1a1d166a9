package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	"agent-sidecar/checkpoint"
)

const exitKey = 10

func newKeyFile(t *testing.T) string {
	identity, _, err := checkpoint.NewKey()
	path := filepath.Join(t.TempDir(), "store.key")
	if err != nil || os.WriteFile(path, []byte(identity), 0o600) != nil {
		t.Fatal("no key could be made", err)
	}
	return path
}

func TestHandoffOfAnEncryptedRunTakesItsKey(t *testing.T) {
	job, key := newPodJob(t), newKeyFile(t)
	live := job.ready("--store-key-file", key)
	live.write("notes.txt", "saved")
	live.post("checkpoint", "", 200, `"generation"`)

	for _, args := range [][]string{nil, {"--store-key-file", newKeyFile(t), "--damaged-checkpoint", "use-older"}} {
		p := job.volumes().start(args...)
		p.wantExit(p.Wait(), exitKey)
		p.wantFiles()
	}
	// Neither has fenced the pod that has the key.
	live.write("notes.txt", "later")
	live.wantExit(live.Stop(), 0)
	job.ready("--store-key-file", key).wantFiles("notes.txt", "later")
}

func TestHandoffWithAKeyCarriesOnARunInTheClearOnlyAsAFork(t *testing.T) {
	job, key := newPodJob(t).withHistory(), newKeyFile(t)
	p := job.volumes().start("--store-key-file", key)
	p.wantExit(p.Wait(), exitKey)

	fork := job.ready("--store-key-file", key, "--run-id", "sealed", "--from", "job")
	fork.wantFiles("notes.txt", "saved")
	fork.wantExit(fork.Stop(), 0)
	p = job.volumes().start("--run-id", "leaked", "--from", "sealed")
	p.wantExit(p.Wait(), exitKey)
}
