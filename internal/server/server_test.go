package server

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// The end-to-end tests run a binary that is built without the race detector, so this one runs in the process.
func TestParallelConversationsThroughAStop(t *testing.T) {
	cfg := config.Default()
	cfg.Listen, cfg.AdminListen, cfg.ShutdownTimeout = "127.0.0.1:0", "127.0.0.1:0", sidecartest.Patience
	cfg.Upstream.URL = sidecartest.Upstream(t, fakemodel.Script(fakemodel.Call("work", "{}"))).URL
	cfg.Workspace, cfg.Store, cfg.StateDir, cfg.RunID = t.TempDir(), t.TempDir(), t.TempDir(), "job"
	s, err := Start(Options{Config: cfg, Log: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	post := func(conversation, path, body string) bool {
		request, _ := http.NewRequest(http.MethodPost, "http://"+s.Addr().String()+path, strings.NewReader(body))
		request.Header.Set("X-Sidecar-Conversation", conversation)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		return err == nil && response.StatusCode == http.StatusOK
	}

	// Each agent works until it is refused. The first requests race the start.
	const agents, stepsBeforeStop = 4, 4
	var working, underWay sync.WaitGroup
	var steps [agents]int
	for i := range agents {
		underWay.Add(1)
		working.Go(func() {
			name, arrived := fmt.Sprint("agent", i), sync.OnceFunc(underWay.Done)
			defer arrived()
			for post(name, "/v1/messages", fakeagent.Anthropic().Request(name)) {
				post(name, "/_sidecar/agent-state", fmt.Sprintf(`{"session_id":%q,"hook_event_name":"PreToolUse"}`, name))
				s.status()
				if err := os.WriteFile(filepath.Join(cfg.Workspace, fmt.Sprint(name, "-", steps[i])), nil, 0o600); err != nil {
					t.Error(err)
				}
				if steps[i]++; steps[i] == stepsBeforeStop {
					arrived()
				}
			}
		})
	}
	underWay.Wait()
	h, err := s.Stop(t.Context(), StopOptions{Reason: ReasonSignal})
	working.Wait()
	if n := s.workspace.streams.Load(); n != 0 {
		t.Errorf("reads still make way for %d streams", n)
	}

	store, _ := checkpoint.Open(t.Context(), cfg.Store)
	defer store.Close()
	run, _ := store.Run(cfg.RunID)
	g, findErr := run.Generation(t.Context(), h.Generation)
	if err != nil || findErr != nil {
		t.Fatal(err, findErr)
	}
	// A tool that was running when the stop began is not waited for, and then the generation says so.
	total := int64(steps[0] + steps[1] + steps[2] + steps[3])
	if g.Files < agents*stepsBeforeStop || g.Files < total-agents || g.Clean && g.Files != total {
		t.Errorf("%v steps were taken, and the last generation is %+v", steps, g)
	}
}
