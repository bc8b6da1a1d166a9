//go:build interop

package llama

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/probe"
	"agent-sidecar/proxy"
)

var (
	cuts    = flag.Int("cuts", 40, "cuts for each task and method")
	reports = flag.String("reports", "", "absolute path of a folder for each probe's JSON")
)

func TestRandomCuts(t *testing.T) {
	llama := newServer(t)
	n, limit := *cuts, "100"
	if testing.Short() {
		n, limit = 2, "32"
	}
	for method, profile := range map[proxy.Method]string{proxy.MethodPrefill: "llamacpp", proxy.MethodContinuation: "never"} {
		for _, task := range []probe.Task{probe.Prose, probe.Code, probe.Tool} {
			name := string(method) + "-" + string(task)
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				args := []string{"probe", "--json", "--model", "local", "--upstream", llama.url(), "--upstream-prefill", profile,
					"--tasks", string(task), "--cuts", strconv.Itoa(n), "--max-tokens", limit}
				if task == probe.Tool {
					args = append(args, "--extra", `{"parallel_tool_calls": false}`) // or it makes the call over and over
				}
				report := runProbe(t, name, args)
				t.Log("\n" + report.Text(false))
				if len(report.Trials) != n {
					t.Errorf("%d of %d cuts were made", len(report.Trials), n)
				}
				// How often a recovery works is the model's affair. How each was judged is ours.
				for _, trial := range report.Trials {
					if err := judge(trial, method); err != nil {
						t.Errorf("%v: %+v", err, trial)
					}
				}
			})
		}
	}
}

// runProbe fails the test if the probe does, as it does on a damaged answer.
func runProbe(t *testing.T, name string, args []string) (report probe.Report) {
	t.Helper()
	var progress strings.Builder
	cmd := binary.Command(t, nil, args...)
	cmd.Stderr = &progress
	out, err := cmd.Output()
	if err != nil {
		t.Errorf("%v\n%s", err, &progress)
	}
	if err := json.Unmarshal(out, &report); err != nil {
		t.Fatal(err)
	}
	if *reports != "" {
		if err := errors.Join(os.MkdirAll(*reports, 0o750), os.WriteFile(filepath.Join(*reports, name+".json"), out, 0o600)); err != nil {
			t.Error(err)
		}
	}
	return report
}

func TestTheServerIsKilledAndRestarted(t *testing.T) {
	llama := newServer(t)
	sidecar := binary.Serve(t, nil, "--upstream", llama.url(), "--upstream-prefill", "llamacpp")
	const question = `{"stream":true,"temperature":0,"max_tokens":48,"messages":[{"role":"user","content":"Explain what a database index is."}]}`
	res, err := http.Post(sidecar.URL+"/v1/chat/completions", "application/json", strings.NewReader(question))
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()

	var text, beforeKill, last string
	for lines := bufio.NewScanner(res.Body); lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			text, last = text+gjson.Get(data, "choices.0.delta.content").Str, data
		}
		if beforeKill == "" && len(text) > 40 {
			beforeKill = text
			llama.kill()
			llama.start()
		}
	}
	t.Logf("%s‖%s", beforeKill, text[len(beforeKill):])
	if last != "[DONE]" || len(text) < len(beforeKill)+40 || strings.Count(text, beforeKill) != 1 {
		t.Errorf("the stream ended in %s", last)
	}
	sidecar.WaitLog("request recovered")
}
