//go:build interop

package agents_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"agent-sidecar/internal/testkit/fakeaws"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// bedrock serves a model to one account, and fails the test if a request is not signed by it.
func bedrock(t *testing.T, account fakeaws.Account, model http.Handler) string {
	var came, passed atomic.Int64
	t.Cleanup(func() {
		if came.Load() != passed.Load() {
			t.Errorf("of %d requests, %d were let in", came.Load(), passed.Load())
		}
	})
	guarded := account.Guard(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		req.Body = io.NopCloser(bytes.NewReader(body))
		streams := strings.HasSuffix(req.URL.Path, "-stream") || bytes.Contains(body, []byte(`"stream":true`))
		switch passed.Add(1); {
		case req.Method == http.MethodGet:
			fmt.Fprint(w, `{"inferenceProfileSummaries":[]}`)
		case !streams: // it tries whether it may use a model
			fm.Script(fm.Say("Yes.")).ServeHTTP(w, req)
		default:
			model.ServeHTTP(w, req)
		}
	}))
	return sidecartest.Upstream(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		came.Add(1)
		guarded.ServeHTTP(w, req)
	})).URL
}

func claudeInAWS(t *testing.T, env ...string) *pod {
	p := newPod(t)
	p.env = with(env, "AWS_EC2_METADATA_DISABLED=true", "CLAUDE_CODE_MAX_RETRIES=0", "DISABLE_AUTOUPDATER=1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
	return p
}

func TestClaudeCodeNeedsNoCredentialsBesideARouteThatSigns(t *testing.T) {
	t.Parallel()
	a, account := claudeCode(), fakeaws.Dummy()
	model := a.cutTask()
	sidecar := binary.Serve(t, account.Environ(), "--upstream", bedrock(t, account, model), "--upstream-aws-sign")
	p := claudeInAWS(t, "CLAUDE_CODE_USE_BEDROCK=1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH=1", "ANTHROPIC_BEDROCK_BASE_URL="+sidecar.URL)
	p.finish(a, with(a.start, prompt)...)
	p.wantCutTaskDone(sidecar.Log(), model)
}

func TestRunSignsAgainForClaudeCode(t *testing.T) {
	t.Parallel()
	account := fakeaws.Dummy()
	account.APIKey = "a-bedrock-key"
	mantle := account
	mantle.Service = "bedrock-mantle"
	for name, setUp := range map[string]func(t *testing.T, model http.Handler) *pod{
		"a profile in its settings": func(t *testing.T, model http.Handler) *pod {
			p := claudeInAWS(t)
			p.write(".aws/credentials", fmt.Sprintf("[work]\naws_access_key_id=%s\naws_secret_access_key=%s\naws_session_token=%s\n", account.KeyID, account.Secret, account.SessionToken))
			p.write(".claude/settings.json", fmt.Sprintf(`{"env":{"CLAUDE_CODE_USE_BEDROCK":"1","AWS_PROFILE":"work","AWS_REGION":%q,"ANTHROPIC_BEDROCK_BASE_URL":%q}}`,
				account.Region, bedrock(t, account, model)))
			return p
		},
		"a profile that gives each process its own session": func(t *testing.T, model http.Handler) *pod {
			p := claudeInAWS(t, "CLAUDE_CODE_USE_BEDROCK=1", "AWS_REGION="+account.Region, "ANTHROPIC_BEDROCK_BASE_URL="+bedrock(t, account, model))
			// Only the sidecar's session is one that the model lets in.
			p.write("session", fmt.Sprintf(`#!/bin/sh
id=OTHER; [ -n "$SIDECAR_URL" ] || id=%s
echo '{"Version":1,"AccessKeyId":"'$id'","SecretAccessKey":%q,"SessionToken":%q}'`, account.KeyID, account.Secret, account.SessionToken))
			p.write(".aws/config", "[default]\ncredential_process = sh "+filepath.Join(p.home, "session")+"\n")
			return p
		},
		"Mantle, with SIDECAR_UPSTREAM": func(t *testing.T, model http.Handler) *pod {
			return claudeInAWS(t, append(mantle.Environ(), "CLAUDE_CODE_USE_MANTLE=1", "SIDECAR_UPSTREAM="+bedrock(t, mantle, model))...)
		},
		"an API key": func(t *testing.T, model http.Handler) *pod {
			return claudeInAWS(t, "CLAUDE_CODE_USE_BEDROCK=1", "AWS_REGION="+account.Region, "AWS_BEARER_TOKEN_BEDROCK="+account.APIKey,
				"ANTHROPIC_BEDROCK_BASE_URL="+bedrock(t, account, model))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !strings.HasPrefix(name, "a profile") {
				slow(t)
			}
			a, log := claudeCode(), filepath.Join(t.TempDir(), "log")
			model := a.cutTask()
			p := setUp(t, model)
			p.finish(a, slices.Concat([]string{string(binary), "run", "--hold", "0s", "--log-file", log, "--"}, a.start, []string{prompt})...)
			logged, err := os.ReadFile(log)
			check(t, err)
			p.wantCutTaskDone(string(logged), model)
		})
	}
}
