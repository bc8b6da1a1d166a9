//go:build interop

package agents_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// serveWorkspace starts a sidecar that checkpoints the pod's workspace, with a new state directory.
func (p *pod) serveWorkspace(model *fm.Model, store string, args ...string) *sidecartest.Sidecar {
	sidecar := binary.Serve(p.t, nil, append([]string{"--upstream", sidecartest.Upstream(p.t, model).URL,
		"--workspace", p.workspace, "--store", store, "--run-id", "task", "--state-dir", p.t.TempDir()}, args...)...)
	sidecar.WaitReady()
	return sidecar
}

func checkpoints(sidecar *sidecartest.Sidecar) gjson.Result {
	_, status := sidecar.Admin("/status")
	return gjson.Get(status, "checkpoints")
}

// This is the way without the wrapper: the agent's home is in the workspace, and its entry point asks it to resume.
func TestTheAgentResumesInANewPod(t *testing.T) {
	slow(t)
	eachAgent(t, func(t *testing.T, a agent) {
		store, old := t.TempDir(), newPod(t)
		old.home = filepath.Join(old.workspace, ".home")
		turns := a.plainTurns(4)
		turns[2] = append([]fm.Turn{a.shell(fm.Think("A long one."), "echo half >> "+journal+"; sleep 600")}, turns[2]...)
		model := task(turns)
		sidecar := old.serveWorkspace(model, store)
		check(t, os.MkdirAll(old.home, 0o700))
		a.setUp(old, sidecar.URL, false)

		life, kill := context.WithCancel(t.Context())
		dead := make(chan struct{})
		defer func() { kill(); <-dead }()
		go func() {
			defer close(dead)
			_, _ = old.run(life, with(a.start, prompt)...)
		}()
		await(t, "the third step to be half done, and the second stored", func() bool {
			return strings.HasSuffix(old.read(journal), "half\n") && checkpoints(sidecar).Get("unsaved_steps").Int() <= 1
		})
		sidecar.Kill()
		kill()
		<-dead

		// Agents find their sessions by the working directory, so the new volume is mounted in the same place.
		check(t, os.Rename(old.workspace, filepath.Join(t.TempDir(), "lost")))
		check(t, os.Mkdir(old.workspace, 0o700))
		next, before := newPod(t), len(model.Requests())
		next.workspace, next.home = old.workspace, old.home
		sidecar = next.serveWorkspace(model, store)
		next.wantSteps(2)
		a.setUp(next, sidecar.URL, false)
		next.finish(a, with(a.resume, "Carry on.")...)
		next.wantSteps(4)
		if first := model.Requests()[before]; stepsDone(first) != 2 || !strings.Contains(string(first.Body), prompt) {
			t.Errorf("the agent came back knowing of %d steps, want its prompt and 2", stepsDone(first))
		}
		if code := sidecar.Stop(); code != 0 {
			t.Errorf("the sidecar exited with %d", code)
		}
	})
}
