//go:build interop

package agents_test

import (
	"os"
	"path/filepath"
	"testing"

	"agent-sidecar/internal/testkit/sidecartest"
)

func TestSidecarRun(t *testing.T) {
	eachAgent(t, func(t *testing.T, a agent) {
		model := a.cutTask()
		url, p := sidecartest.Upstream(t, model).URL, newPod(t)
		command := with(a.start, prompt)
		if a.name == "claude" {
			a.setUp(p, url, false)
		} else {
			// Codex's own provider, which tries a WebSocket first, and takes its URL only as a setting.
			p.write(".codex/config.toml", codexSettings)
			p.env = append(p.env, "OPENAI_BASE_URL="+url+"/v1", "CODEX_API_KEY=dummy")
			command = with([]string{"sh", "-c", `exec codex -c openai_base_url="$OPENAI_BASE_URL" "$@"`}, command...)
		}
		store, logFile := t.TempDir(), filepath.Join(t.TempDir(), "log")
		p.finish(a, with([]string{string(binary), "run", "--store", store, "--run-id", "task", "--log-file", logFile, "--"}, command...)...)
		log, err := os.ReadFile(logFile)
		check(t, err)
		p.wantCutTaskDone(string(log), model)

		restored := newPod(t)
		_, err = restored.run(t.Context(), string(binary), "checkpoint", "restore", "--store", store, "--run-id", "task", "--workspace", restored.workspace)
		check(t, err)
		restored.wantSteps(4)
	})
}
