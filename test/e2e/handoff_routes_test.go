package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

func TestHandoffStepRecordsItsTriggerAndTrace(t *testing.T) {
	p := newPodJob(t).ready()
	p.write("a", "1")
	request, _ := http.NewRequest(http.MethodPost, p.URL+"/v1/messages", strings.NewReader(`{"model":"m","messages":[{"role":"user","content":"hi"}]}`))
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	request.Header.Set("Traceparent", "00-"+trace+"-00f067aa0ba902b7-01")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	podEventually(t, "the step is saved", func() bool { return p.checkpoints().Generation == 1 })

	store, err := checkpoint.Open(t.Context(), p.store)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	run, _ := store.Run("job")
	if g, err := run.Generation(t.Context(), 1); err != nil || g.Trigger != checkpoint.TriggerStep || !g.Clean || g.TraceID != trace {
		t.Errorf("got %+v, %v", g, err)
	}
	// The answer was not streamed, and its tool call counts all the same.
	if agent := p.checkpoints().Agent; agent != "busy" {
		t.Errorf("the agent is %s", agent)
	}
}

func TestHandoffSavesWhatTheAgentWritesAfterItsTurn(t *testing.T) {
	job := newPodJob(t, fakemodel.Say("Finished."))
	p := job.ready()
	if _, err := p.ask(t.Context()); err != nil {
		t.Fatal(err)
	}
	p.write("transcript", "Finished.")
	podEventually(t, "nothing but the timer is left", func() bool {
		s := p.checkpoints()
		return s.State == coordinator.StateIdle && s.NextDue.Sub(s.LastSuccess).Minutes() > 1 && s.Generation > 0
	})
	p.Kill()
	job.ready().wantFiles("transcript", "Finished.")
}

func TestHandoffCheckpointRouteWaitsForABusyAgentUnlessForced(t *testing.T) {
	p := newPodJob(t).ready("--step-checkpoints=false")
	p.beginStep()
	p.post("checkpoint?force=true", "", http.StatusOK, `"generation":1,"outcome":"committed","clean":false,"forced":true`)
	reply := make(chan string)
	go func() {
		_, body, _ := podPost(t.Context(), p.URL+"/_sidecar/checkpoint", "")
		reply <- body
	}()
	podEventually(t, "it is due", func() bool { return p.checkpoints().State == coordinator.StateDue })
	p.write("a", "1")
	p.post("agent-state", `{"state":"blocked"}`, http.StatusOK, "{}")
	if body := <-reply; !strings.Contains(body, `"generation":2,"outcome":"committed","clean":true,"forced":false,"partial":false,"files":1`) {
		t.Errorf("got %s", body)
	}
}

func TestHandoffEveryShippedHookIsUnderstoodAndNeverLogged(t *testing.T) {
	p := newPodJob(t).ready("--log-level", "debug")
	for _, name := range []string{"claude-code.json", "codex.json"} {
		var snippet struct{ Hooks map[string]json.RawMessage }
		data, err := os.ReadFile(filepath.Join("..", "..", "configs", "hooks", name))
		if err != nil || json.Unmarshal(data, &snippet) != nil || len(snippet.Hooks) == 0 {
			t.Fatalf("%s holds no hooks: %v", name, err)
		}
		for event, handler := range snippet.Hooks {
			if !strings.Contains(string(handler), "/_sidecar/agent-state") {
				t.Errorf("%s: %s goes elsewhere", name, event)
			}
			p.post("agent-state", `{"state":"idle"}`, http.StatusOK, "{}")
			want := "busy"
			if !strings.Contains(event, "ToolUse") && event != "UserPromptSubmit" {
				p.post("agent-state", `{"session_id":"s","hook_event_name":"UserPromptSubmit"}`, http.StatusOK, "{}")
				want = "safe"
			}
			if event == "SessionEnd" {
				want = "gone"
			}
			p.post("agent-state", fmt.Sprintf(`{"session_id":"s","agent_id":"a","hook_event_name":%q,"notification_type":"idle_prompt",
				"prompt":"MARKER","tool_input":{"command":"MARKER"}}`, event), http.StatusOK, "{}\n")
			if got := p.checkpoints().Agent; got != want {
				t.Errorf("%s: after %s the agent is %s, want %s", name, event, got, want)
			}
		}
	}
	p.post("agent-state", `{"prompt":"MARKER`, http.StatusBadRequest, "must be a JSON object")
	p.wantExit(p.Stop(), 0)
	if strings.Contains(p.Log(), "MARKER") {
		t.Error("a payload reached the log")
	}
}

func TestHandoffDeclarationsAndThePrepareCommand(t *testing.T) {
	job := newPodJob(t)
	job.env = []string{"AWS_SECRET_ACCESS_KEY=secret", "PGHOST=db"}
	extra, script := t.TempDir(), filepath.Join(t.TempDir(), "prepare.sh")
	podWrite(t, script, `echo "$PGHOST$AWS_SECRET_ACCESS_KEY" > dump.log
		echo '{"version":1,"kind":"file","path":"'$PWD'/dump.log"}' >> "$SIDECAR_DECLARATIONS_FILE"`)
	args := []string{"--exclude", "*.log", "--extra-roots", extra}
	p := job.ready(append(args, "--prepare-command", "sh "+script)...)
	p.write("wanted.log", "kept")
	p.write("noise.log", "dropped")
	podWrite(t, extra+"/model.bin", "weights")
	podWrite(t, extra+"/other.bin", "dropped")
	p.post("declare", fmt.Sprintf(`{"path":%q} {"path":%q}`, p.workspace+"/wanted.log", extra+"/model.bin"), http.StatusOK, `"accepted":2`)
	p.post("declare", fmt.Sprintf(`{"path":%q}`, script), http.StatusUnprocessableEntity, "neither in the workspace")
	p.post("declare", `["wanted.log"]`, http.StatusBadRequest, "declaration 1 is not a JSON object")
	p.post("declare", strings.Repeat(" ", 2<<20), http.StatusRequestEntityTooLarge, "over the limit of 1MiB")
	p.WaitLog("outside_roots")
	p.wantExit(p.Stop(), 0)

	if err := os.RemoveAll(extra); err != nil {
		t.Fatal(err)
	}
	job.ready(args...).wantFiles("wanted.log", "kept", "dump.log", "db\n")
	podWantFiles(t, extra, "model.bin", "weights")
}

func TestByDefaultAnAgentCannotUseTheKeyStopTheSidecarOrStoreACredential(t *testing.T) {
	job, keys := newPodJob(t), make(chan string, 1)
	job.model = sidecartest.Upstream(t, http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { keys <- req.Header.Get("Authorization") })).URL
	job.env = []string{"SIDECAR_ROUTE_KEY_DEFAULT=held"}
	p := job.ready()
	for path, want := range map[string]string{"/v1/files": "", "/v1/completions": "Bearer held"} {
		if _, _, err := podPost(t.Context(), p.URL+path, "{}"); err != nil || <-keys != want {
			t.Errorf("%s did not go with the key %q (%v)", path, want, err)
		}
	}
	p.post("shutdown", "", http.StatusForbidden, "shutdown_route")
	p.write(".netrc", "password")
	p.write("work", "done")
	p.post("declare", fmt.Sprintf(`{"path":%q}`, p.workspace+"/.netrc"), http.StatusUnprocessableEntity, "declare_credentials")
	if err := os.WriteFile(p.state+"/agent/declarations.jsonl", fmt.Appendf(nil, `{"version":1,"kind":"file","path":%q}`+"\n", p.workspace+"/.netrc"), 0o600); err != nil {
		t.Fatal(err)
	}
	p.wantExit(p.Stop(), 0)
	job.ready().wantFiles("work", "done")
}

func TestHandoffRoutesWithoutCheckpoints(t *testing.T) {
	job := newPodJob(t)
	p := &pod{podJob: job, Sidecar: binary.Serve(t, nil, "--upstream", job.model, "--shutdown-route")}
	p.WaitReady()
	p.beginStep()
	p.post("agent-state", `{"state":"busy"}`, http.StatusOK, "{}")
	p.post("checkpoint", "", http.StatusConflict, "checkpoints are off")
	p.post("checkpoints", "", http.StatusNotFound, "no such route")
	// Whatever changes state is out of reach of the admin port.
	if status, _, _ := podPost(t.Context(), p.AdminURL+"/_sidecar/shutdown", ""); status != http.StatusNotFound {
		t.Errorf("the admin port answered %d", status)
	}
	p.post("shutdown", "", http.StatusOK, `{"safe":true}`)
	p.wantExit(p.Wait(), 0)
}
