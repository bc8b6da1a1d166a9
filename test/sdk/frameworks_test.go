//go:build interop

package sdk_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/test/sdk/programs"
)

const conclusion = "The cents no longer drift, and the invoice adds up."

// cutTask is a model that makes one tool call and then answers. It breaks off the first time in each.
func cutTask() *fm.Model {
	var cut sync.Map
	return fm.Func(func(req fm.Request) fm.Turn {
		turn, marker := fm.Think("Look first.").Say(plan).Call("write", arguments), " mend"
		if req.Steps() > 0 {
			turn, marker = fm.Think("Done.").Say(conclusion), " invoice"
		}
		if _, again := cut.LoadOrStore(fmt.Sprint(req.Messages[0].Text, req.Steps()), true); again {
			return turn.Resuming()
		}
		if !req.Stream {
			return turn.Then(fm.Reset)
		}
		return turn.CutAfter(marker, fm.Reset)
	})
}

// task is a line that the framework programs print.
type task struct {
	Prompt, Answer, Shown string
	Written               []string
}

func TestProgramsOfFrameworksGetThroughACutAndAToolStep(t *testing.T) {
	t.Parallel()
	both := []string{"openai:gpt-5", "anthropic:claude-opus-5"}
	for framework, use := range map[string]struct {
		program string
		models  []string
	}{
		"openai-agents": {"framework.py", []string{"gpt-5"}},
		"pydantic-ai":   {"framework.py", both},
		"langchain":     {"framework.py", both},
		"vercel":        {"framework.mjs", both},
	} {
		t.Run(framework, func(t *testing.T) {
			t.Parallel()
			model := cutTask()
			sidecar := binary.Serve(t, nil, "--upstream", sidecartest.Upstream(t, model).URL)
			out, err := programs.Cmd(t, use.program, []string{
				"OPENAI_BASE_URL=" + sidecar.URL + "/v1", "OPENAI_API_KEY=dummy", "ANTHROPIC_BASE_URL=" + sidecar.URL, "ANTHROPIC_API_KEY=dummy",
				"OPENAI_AGENTS_DISABLE_TRACING=1", // it would upload to OpenAI, whatever the base URL
			}, append([]string{framework}, use.models...)...).Output()
			if err != nil {
				t.Fatal(err)
			}

			tasks := 2 * len(use.models)
			lines := json.NewDecoder(strings.NewReader(string(out)))
			for range tasks {
				var got task
				if err := lines.Decode(&got); err != nil {
					t.Fatal(err)
				}
				want := task{Prompt: got.Prompt, Answer: conclusion, Written: []string{"a.go"}}
				if strings.HasSuffix(got.Prompt, "streamed") {
					want.Shown = plan + conclusion
				}
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("(-want +got):\n%s", diff)
				}
			}
			if sends := len(model.Requests()); sends != 4*tasks {
				t.Errorf("%d sends for %d tasks, want four each", sends, tasks)
			}
			sidecar.Stop()
			if recovered := strings.Count(sidecar.Log(), `"msg":"request recovered"`); recovered != 2*tasks {
				t.Errorf("the sidecar recovered %d requests, want %d", recovered, 2*tasks)
			}
		})
	}
}
