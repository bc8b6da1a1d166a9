//go:build interop

package sdk_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/manual"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/test/sdk/programs"
)

func TestProgramsFromTheRecipesGoOnAfterAPodsDeath(t *testing.T) {
	t.Parallel()
	recipes := regexp.MustCompile("(?s)```python\n(.*?)```").FindAllStringSubmatch(manual.Read(t, "docs/reference/conversation.md").Text, -1)
	for i, sdk := range []string{"anthropic", "openai", "agents"} {
		t.Run(sdk, func(t *testing.T) {
			t.Parallel()
			// Like any model, it knows only what the request tells it.
			model := fm.Func(func(req fm.Request) fm.Turn {
				if req.Steps() == 4 {
					return fm.Say("All four are done.")
				}
				return fm.Think("One more.").Say("Next.").Call("work", fmt.Sprintf(`{"n":%d}`, req.Steps()+1))
			})
			upstream, store := sidecartest.Upstream(t, model).URL, []string{"--store", t.TempDir(), "--run-id", "job"}
			pod := func(hang string) (_ *sidecartest.Sidecar, agent *exec.Cmd, done func() string) {
				workspace, state := t.TempDir(), t.TempDir()
				sidecar := binary.Serve(t, nil, append(store, "--upstream", upstream, "--workspace", workspace, "--state-dir", state, "--journal-conversation")...)
				sidecar.WaitReady()
				start, _ := os.ReadFile(filepath.Join(state, "agent/start.env"))
				agent = programs.Cmd(t, "recipe.py", append(strings.Fields(string(start)), "HANG="+hang, "OPENAI_AGENTS_DISABLE_TRACING=1",
					"OPENAI_BASE_URL="+sidecar.URL+"/v1", "OPENAI_API_KEY=dummy", "ANTHROPIC_BASE_URL="+sidecar.URL, "ANTHROPIC_API_KEY=dummy",
				), sdk, recipes[0][1]+recipes[i+1][1])
				agent.Dir = workspace
				return sidecar, agent, func() string {
					text, _ := os.ReadFile(filepath.Join(workspace, "done"))
					return strings.Join(strings.Fields(string(text)), " ")
				}
			}
			report := func() gjson.Result {
				out, _ := binary.Command(t, nil, append([]string{"report", "--json"}, store...)...).Output()
				return gjson.ParseBytes(out)
			}

			sidecar, agent, done := pod("3")
			if err := agent.Start(); err != nil {
				t.Fatal(err)
			}
			for end := time.Now().Add(3 * sidecartest.Patience); done() != "1 2 3" || report().Get("steps.1.generation").Int() == 0; time.Sleep(50 * time.Millisecond) {
				if time.Now().After(end) {
					t.Fatalf("the third step never began, or the second was never saved: %s", sidecar.Log())
				}
			}
			sidecar.Kill()
			_ = agent.Process.Kill()
			_ = agent.Wait()

			sidecar, agent, done = pod("")
			if err := agent.Run(); err != nil || done() != "1 2 3 4" {
				t.Fatalf("the parts that are done: %s; %v", done(), err)
			}
			sidecar.Stop()
			history := func(n int) []any {
				messages, _ := gjson.GetBytes(model.Requests()[n].Body, "[messages,input].0").Value().([]any)
				return messages
			}
			before, after := history(2), history(3)
			if diff := cmp.Diff(before, after[:len(after)-1]); diff != "" || !strings.Contains(fmt.Sprint(after[len(after)-1]), `Step 3: work`) {
				t.Errorf("the history differs, or the note is not last: %s\n%v", diff, after)
			}
			got := report().Get(`[task,answer,steps.#.calls.0.result,steps.#.words]`).Value()
			if want := `[Do all the parts. All four are done. [part 1 is <done> & "café" part 2 is <done> & "café" part 3 is <done> & "café" part 4 is <done> & "café"] [Next. Next. Next. Next. Next.]]`; fmt.Sprint(got) != want {
				t.Errorf("the report has %v", got)
			}
		})
	}
}
