package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// podJob is one run, whose pods come and go.
type podJob struct {
	t            *testing.T
	store, model string
	env          []string
}

// newPodJob has a directory for a store, and a model that plays the turns, or else always calls a tool.
func newPodJob(t *testing.T, turns ...fakemodel.Turn) *podJob {
	t.Parallel()
	if len(turns) == 0 {
		turns = append(turns, fakemodel.Say("On it.").Call("work", "{}"))
	}
	return &podJob{t: t, store: filepath.Join(t.TempDir(), "store"), model: sidecartest.Upstream(t, fakemodel.Script(turns...)).URL}
}

// pod is a pair of volumes, and the sidecar that last ran on them.
type pod struct {
	*sidecartest.Sidecar
	*podJob
	workspace, state string
	task             string // the conversation's first message
	// results are the ids of the tool calls that the agent has run.
	results []string
}

func (j *podJob) volumes() *pod {
	return &pod{podJob: j, task: "Do the job.", workspace: j.t.TempDir(), state: j.t.TempDir()}
}

func (p *pod) start(args ...string) *pod {
	p.t.Helper()
	p.Sidecar = binary.Serve(p.t, p.env, append([]string{
		"--upstream", p.model, "--workspace", p.workspace, "--state-dir", p.state, "--store", p.store, "--run-id", "job",
	}, args...)...)
	return p
}

func (j *podJob) ready(args ...string) *pod {
	j.t.Helper()
	p := j.volumes().start(args...)
	p.WaitReady()
	return p
}

// withHistory leaves a checkpoint that holds notes.txt, from a pod that stopped in order.
func (j *podJob) withHistory() *podJob {
	j.t.Helper()
	first := j.ready()
	first.write("notes.txt", "saved")
	first.wantExit(first.Stop(), 0)
	return j
}

func podPost(ctx context.Context, url, body string) (int, string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, string(content), err
}

// ask sends the agent's history to the model, as its next request.
func (p *pod) ask(ctx context.Context) (fakeagent.Answer, error) {
	messages := fmt.Sprintf(`{"role":"user","content":%q}`, p.task)
	for _, id := range p.results {
		messages += fmt.Sprintf(`,{"role":"assistant","content":[{"type":"tool_use","id":%q,"name":"work","input":{}}]}`+
			`,{"role":"user","content":[{"type":"tool_result","tool_use_id":%[1]q,"content":"ok"}]}`, id)
	}
	status, body, err := podPost(ctx, p.URL+"/v1/messages", `{"model":"m","max_tokens":99,"stream":true,"messages":[`+messages+`]}`)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("status %d: %s", status, body)
	}
	if err != nil {
		return fakeagent.Answer{}, err
	}
	return fakeagent.Anthropic().Read(body)
}

// beginStep gets the agent a tool call, which makes it busy.
func (p *pod) beginStep() {
	t := p.t
	t.Helper()
	answer, err := p.ask(t.Context())
	if err != nil || len(answer.Calls) != 1 {
		t.Fatalf("got %+v, %v; want one tool call", answer, err)
	}
	p.results = append(p.results, answer.Calls[0].ID)
}

// post calls a route under /_sidecar/, and checks the status and a part of the reply.
func (p *pod) post(route, body string, status int, want string) {
	t := p.t
	t.Helper()
	got, reply, err := podPost(t.Context(), p.URL+"/_sidecar/"+route, body)
	if err != nil || got != status || !strings.Contains(reply, want) {
		t.Fatalf("%s: got %d %s, %v; want %d with %s", route, got, reply, err, status, want)
	}
}

func (p *pod) checkpoints() (status coordinator.Status) {
	doc := struct{ Checkpoints *coordinator.Status }{&status}
	_, body := p.Admin("/status")
	_ = json.Unmarshal([]byte(body), &doc) // a sidecar that has been killed has no state
	return status
}

func podEventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(sidecartest.Patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (p *pod) awaitUnready(reason string) {
	p.t.Helper()
	podEventually(p.t, "/readyz says "+reason, func() bool {
		status, body := p.Admin("/readyz")
		return status == http.StatusServiceUnavailable && strings.Contains(body, reason)
	})
}

func (p *pod) write(name, content string) {
	p.t.Helper()
	podWrite(p.t, filepath.Join(p.workspace, name), content)
}

func podWrite(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

// podFiles maps each file under dir to its content, and each link to its target.
func podFiles(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	root := os.DirFS(dir)
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		var content []byte
		switch {
		case err != nil || entry.IsDir():
		case entry.Type() == fs.ModeSymlink:
			files[name], err = fs.ReadLink(root, name)
		default:
			content, err = fs.ReadFile(root, name)
			files[name] = string(content)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func podWantFiles(t *testing.T, dir string, namesAndContents ...string) {
	t.Helper()
	want := map[string]string{}
	for i := 0; i < len(namesAndContents); i += 2 {
		want[namesAndContents[i]] = namesAndContents[i+1]
	}
	if diff := cmp.Diff(want, podFiles(t, dir)); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", dir, diff)
	}
}

func (p *pod) wantFiles(namesAndContents ...string) {
	p.t.Helper()
	podWantFiles(p.t, p.workspace, namesAndContents...)
}

func (p *pod) wantStartFile(restored bool, generation int, handedOver bool) {
	p.t.Helper()
	want := fmt.Sprintf("SIDECAR_RESTORED=%t\nSIDECAR_GENERATION=%d\nSIDECAR_HANDED_OVER=%t\nSIDECAR_RESUME_NOTE=", restored, generation, handedOver)
	if restored {
		want += filepath.Join(p.state, "agent", "resume-note.txt")
	}
	files, conversation := podFiles(p.t, filepath.Join(p.state, "agent")), ""
	if files["conversation.json"] != "" {
		conversation = filepath.Join(p.state, "agent", "conversation.json")
	}
	want = strings.Replace(want, "SIDECAR_RESUME", "SIDECAR_CONVERSATION="+conversation+"\nSIDECAR_RESUME", 1)
	if got := files["start.env"]; got != want+"\n" {
		p.t.Fatalf("start.env holds\n%swant\n%s", got, want)
	}
}

func (p *pod) wantExit(got, want int) {
	p.t.Helper()
	if got != want {
		p.t.Fatalf("the sidecar exited with %d, want %d", got, want)
	}
}

// breakStore puts a file where the store was, and returns a function that puts the store back.
func (j *podJob) breakStore() (mend func()) {
	j.t.Helper()
	if err := os.Rename(j.store, j.store+".away"); err != nil {
		j.t.Fatal(err)
	}
	podWrite(j.t, j.store, "")
	return func() {
		if err := os.Remove(j.store); err != nil {
			j.t.Fatal(err)
		}
		if err := os.Rename(j.store+".away", j.store); err != nil {
			j.t.Fatal(err)
		}
	}
}
