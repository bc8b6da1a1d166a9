package sdk_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/internal/testkit/fakeaws"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/test/sdk/clients"
)

const (
	plan      = "Totals round twice, so I will mend the till first. "
	arguments = `{"path":"a.go"}`
)

// throttledAndCut is a model that refuses each prompt, then breaks off in its text and in its call, and then answers.
func throttledAndCut() http.Handler {
	var mu sync.Mutex
	sends := map[string]int{}
	return fm.Forgetful(func(req fm.Request) fm.Turn {
		mu.Lock()
		defer mu.Unlock()
		turn := fm.Say(plan).Call("write", arguments).Resuming()
		turns := []fm.Turn{fm.Refuse(429), turn.CutAfter(" mend", fm.Overload), turn.CutAfter("a.go", fm.Reset), turn}
		if !req.Stream {
			turns = []fm.Turn{fm.Refuse(429), turn.Then(fm.Reset), turn}
		}
		sends[req.Messages[0].Text]++
		return turns[min(sends[req.Messages[0].Text], len(turns))-1]
	})
}

// testBedrock has a program with no retries of its own call a Bedrock that checks every signature.
// Variables has, for each API, where the program finds its URL.
func testBedrock(t *testing.T, program []string, service string, variables map[string]string) {
	account := fakeaws.Dummy()
	account.Service, account.APIKey = service, "a-bedrock-key"
	stranger := account
	stranger.KeyID, stranger.Secret, stranger.SessionToken = "PLACEHOLDER", "placeholder", ""
	pointedAt := func(url string) (env []string) {
		for _, variable := range variables {
			env = append(env, variable+"="+url+map[string]string{"bedrock-mantle": "/anthropic"}[service])
		}
		return env
	}
	run := func(t *testing.T, env []string, flags ...string) *exec.Cmd {
		return binary.Command(t, env, slices.Concat([]string{"run", "--no-checkpoints"}, flags, []string{"--"}, program)...)
	}

	ways := map[string]func(t *testing.T, bedrock string) *exec.Cmd{
		"run, with the program's own endpoint": func(t *testing.T, bedrock string) *exec.Cmd {
			return run(t, append(account.Environ(), pointedAt(bedrock)...))
		},
		"run --upstream": func(t *testing.T, bedrock string) *exec.Cmd {
			return run(t, account.Environ(), "--upstream", bedrock)
		},
		"run, which holds an API key": func(t *testing.T, bedrock string) *exec.Cmd {
			key := filepath.Join(t.TempDir(), "key")
			if err := os.WriteFile(key, []byte(account.APIKey), 0o600); err != nil {
				t.Fatal(err)
			}
			return run(t, stranger.Environ(), "--upstream", bedrock, "--upstream-key-file", key)
		},
		"serve, which lends its role": func(t *testing.T, bedrock string) *exec.Cmd {
			sidecar := binary.Serve(t, account.Environ(), "--upstream", bedrock, "--upstream-aws-sign")
			cmd := exec.Command(program[0], program[1:]...)
			cmd.Env = slices.Concat(stranger.Environ(), pointedAt(sidecar.URL), []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")})
			return cmd
		},
	}
	// AWS's SDKs for Go and Python send an API key over HTTPS only.
	if strings.HasSuffix(program[len(program)-1], ".mjs") {
		ways["run, with the program's API key"] = func(t *testing.T, bedrock string) *exec.Cmd {
			return run(t, []string{"AWS_BEARER_TOKEN_BEDROCK=" + account.APIKey, "AWS_REGION=eu-west-1", "AWS_DEFAULT_REGION=eu-west-1"}, "--upstream", bedrock)
		}
	}
	for name, command := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := command(t, sidecartest.Upstream(t, account.Guard(throttledAndCut())).URL)
			cmd.Stderr = t.Output()
			ask := clients.Start(t, cmd)
			var asking sync.WaitGroup
			for api := range variables {
				for _, unary := range []bool{false, true} {
					asking.Go(func() {
						prompt := fmt.Sprint(api, ", unary ", unary)
						got := ask(clients.Call{API: api, Prompt: prompt, Settings: clients.Settings{Unary: unary}})
						if diff := cmp.Diff(clients.Result{Text: plan, Calls: []string{arguments}, Finish: "tool_use"}, got); diff != "" {
							t.Errorf("%s (-want +got):\n%s", prompt, diff)
						}
					})
				}
			}
			asking.Wait()
		})
	}
}

const awsEndpoint = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"

func TestBedrockWithTheGoSDK(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	testBedrock(t, []string{self, asProgram}, "bedrock", map[string]string{"converse": awsEndpoint, "invoke": awsEndpoint})
}
