//go:build interop

package agents_test

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// files maps paths to contents. A path is in the workspace unless it starts with "~/".
type files map[string]string

// way is one way to name an agent's server. Its texts may hold the URLs {server}, {other} and {proxy}.
type way struct {
	agent, name string
	quick       bool
	files       files
	env, args   []string
	// direct is added to the environment only without the sidecar, and flags are the sidecar's.
	direct, flags []string
	// sends is in the request, and lacks is not, only while the agent keeps what depends on its base URL.
	sends, lacks string
}

func ways() []way {
	const (
		claudeHome     = `{"env":{"ANTHROPIC_BASE_URL":"{server}/claude"}}`
		codexProvider  = "model_provider = 'corp'\n[model_providers.corp]\nname = 'corp'\nenv_key = 'CODEX_API_KEY'\nbase_url = '{server}/v1'\n"
		qwenModel      = `{"$version":4,"modelProviders":{"openai":[{"id":"coder","envKey":"CORP_KEY","baseUrl":"{server}/v1"}]}}`
		appsDotenv     = "ANTHROPIC_BASE_URL={other}\nOPENAI_BASE_URL={other}/v1\n"
		opencodeHome   = "~/.config/opencode/opencode.json"
		throughAProxy  = "http://model.test" // only the proxy knows this name
		piCompletions  = `"api":"openai-completions","apiKey":"pi-key",`
		anthropicModel = "claude-sonnet-4-5"
	)
	return []way{
		{agent: "claude", name: "a variable", env: []string{"ANTHROPIC_BASE_URL={server}"}, files: files{".env": appsDotenv}},
		{agent: "claude", name: "its settings", files: files{"~/.claude/settings.json": claudeHome}, env: []string{"ANTHROPIC_BASE_URL={other}"}},
		{agent: "claude", name: "a flag", quick: true, args: []string{"--settings", claudeHome}, files: files{".claude/settings.json": `{"env":{"ANTHROPIC_BASE_URL":"{other}"}}`}},
		{agent: "claude", name: "a proxy in its settings", files: files{"~/.claude/settings.json": `{"env":{"ANTHROPIC_BASE_URL":"` + throughAProxy + `","HTTP_PROXY":"{proxy}"}}`}},
		{agent: "claude", name: "a proxy", env: []string{"ANTHROPIC_BASE_URL=" + throughAProxy, "HTTPS_PROXY={proxy}"}},
		{
			agent: "claude", name: "its organisation's settings", files: files{"~/.claude/remote-settings.json": `{"permissions":{"deny":["Bash"]}}`},
			env:    []string{"HTTPS_PROXY={proxy}", "NO_PROXY=127.0.0.1"}, // which refuses its calls home
			direct: []string{"ANTHROPIC_BASE_URL={server}", "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL=1"}, flags: []string{"--upstream", "{server}"},
			lacks: `"name":"Bash"`,
		},
		{agent: "codex", name: "its settings", files: files{"~/.codex/config.toml": codexProvider, ".env": appsDotenv}},
		{agent: "codex", name: "a profile", files: files{"~/.codex/work.config.toml": codexProvider}, args: []string{"-p", "work"}},
		{agent: "codex", name: "a flag", args: []string{"-c", "openai_base_url={server}/v1"}, files: files{".codex/config.toml": "openai_base_url = '{other}/v1'"}},
		{
			agent: "gemini", name: "a variable", env: []string{"GOOGLE_GEMINI_BASE_URL={server}"}, direct: []string{"GEMINI_CLI_AUTH_OVERRIDE=gemini-api-key"},
			files: files{".env": "GOOGLE_GEMINI_BASE_URL={other}\n"},
		},
		{agent: "gemini", name: "its .env", files: files{"~/.gemini/.env": "GOOGLE_GEMINI_BASE_URL={server}\n", "~/.gemini/settings.json": `{"security":{"auth":{"selectedType":"gemini-api-key"}}}`}},
		{agent: "gemini", name: "a proxy", env: []string{"GOOGLE_GEMINI_BASE_URL=" + throughAProxy, "HTTPS_PROXY={proxy}", "GEMINI_CLI_AUTH_OVERRIDE=gemini-api-key"}},
		{agent: "gemini", name: "Vertex", env: []string{"GOOGLE_GENAI_USE_VERTEXAI=true", "GOOGLE_API_KEY=vertex-key", "GOOGLE_VERTEX_BASE_URL={server}"}, files: files{".env": appsDotenv}},
		{agent: "qwen", name: "DashScope", quick: true, env: []string{"OPENAI_BASE_URL={server}/dashscope.aliyuncs.com/v1"}, files: files{".env": appsDotenv}, sends: "cache_control"},
		{agent: "qwen", name: "a model's own server", files: files{"~/.qwen/settings.json": qwenModel, ".env": appsDotenv}, env: []string{"CORP_KEY=corp-key"}},
		{agent: "qwen", name: "its settings", files: files{"~/.qwen/settings.json": `{"$version":4,"security":{"auth":{"baseUrl":"{server}/v1"}}}`}},
		{agent: "qwen", name: "its .env", files: files{"~/.qwen/.env": "OPENAI_BASE_URL={server}/v1\n"}},
		{agent: "qwen", name: "a flag", args: []string{"--openai-base-url", "{server}/openrouter.ai/v1"}, files: files{".env": appsDotenv}},
		{agent: "qwen", name: "a proxy", env: []string{"OPENAI_BASE_URL=" + throughAProxy + "/v1", "HTTPS_PROXY={proxy}"}},
		{agent: "opencode", name: "a variable", env: []string{"ANTHROPIC_BASE_URL={server}/v1"}, files: files{".env": appsDotenv}},
		{agent: "opencode", name: "its settings", files: files{
			opencodeHome:    `{"provider":{"anthropic":{"options":{"baseURL":"{server}/v1"}}}}`,
			"opencode.json": `{"provider":{"anthropic":{"api":"{other}/v1"}}}`,
		}},
		{agent: "opencode", name: "a model's own server", files: files{
			opencodeHome: `{"small_model":"anthropic/` + anthropicModel + `","provider":{"anthropic":{"api":"{other}/v1","models":{"` + anthropicModel + `":{"provider":{"api":"{server}/v1"}}}}}}`,
		}},
		{agent: "pi", name: "its settings", files: files{"~/.pi/agent/models.json": `{"providers":{"anthropic":{"baseUrl":"{server}"}}}`, ".env": appsDotenv}},
		{agent: "pi", name: "OpenRouter, on one model", quick: true, args: []string{"--provider", "corp", "--model", "m"}, sends: `"zdr":true`, files: files{
			"~/.pi/agent/models.json": `{"providers":{"corp":{` + piCompletions + `"baseUrl":"{other}/v1",
				"models":[{"id":"m","baseUrl":"{server}/openrouter.ai/v1","compat":{"openRouterRouting":{"zdr":true}}}]}}}`,
		}},
	}
}

func TestAnAgentSendsTheSameBehindTheSidecar(t *testing.T) {
	t.Parallel()
	for _, w := range ways() {
		t.Run(w.agent+"/"+w.name, func(t *testing.T) {
			slowUnless(t, w.quick)
			t.Parallel()
			newBench(t).compare(w)
		})
	}
}

// bench is a pod, the user's server, another server, and a proxy that reaches only the user's.
type bench struct {
	*pod
	server *script
	// strays counts the requests that the other server got.
	strays atomic.Int64
	urls   *strings.Replacer
	other  string
}

func newBench(t *testing.T) *bench {
	answer := func(fm.Request, int) fm.Turn { return fm.Say(conclusion) }
	b := &bench{pod: newPod(t), server: newScript(t, answer)}
	model := fm.Func(func(fm.Request) fm.Turn { return fm.Say(conclusion) })
	b.other = sidecartest.Upstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.strays.Add(1)
		model.ServeHTTP(w, r)
	})).URL
	b.urls = strings.NewReplacer("{server}", b.server.url, "{other}", b.other, "{proxy}", sidecartest.Upstream(t, proxyTo(b.server.url)).URL)
	return b
}

// proxyTo takes the host model.test to a server, and refuses all others.
func proxyTo(server string) http.Handler {
	target, _ := url.Parse(server)
	forward := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.TrimSuffix(r.Host, ":80") != "model.test":
			w.WriteHeader(http.StatusForbidden)
		case r.Method != http.MethodConnect:
			forward.ServeHTTP(w, r)
		default:
			far, err := net.Dial("tcp", target.Host)
			if err != nil {
				return
			}
			near, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
			var both sync.WaitGroup
			both.Go(func() { _, _ = io.Copy(far, near); _ = far.Close() })
			both.Go(func() { _, _ = io.Copy(near, far); _ = near.Close() })
			both.Wait()
		}
	})
}

func (b *bench) fill(texts ...[]string) []string {
	filled := slices.Concat(texts...)
	for i := range filled {
		filled[i] = b.urls.Replace(filled[i])
	}
	return filled
}

// stage makes the disk hold only the way's files, at the same paths each time, and returns the agent's command.
func (b *bench) stage(w way, env ...string) []string {
	for _, dir := range []string{b.home, b.workspace} {
		check(b.t, os.RemoveAll(dir))
		check(b.t, os.Mkdir(dir, 0o700))
	}
	for name, content := range w.files {
		path := filepath.Join(b.workspace, name)
		if rest, ok := strings.CutPrefix(name, "~/"); ok {
			path = filepath.Join(b.home, rest)
		}
		check(b.t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(b.t, os.WriteFile(path, []byte(b.urls.Replace(content)), 0o600))
	}
	u := userNamed(w.agent)
	b.env = b.fill(u.env, w.env, env)
	command, last := u.command, []string{prompt}
	if end := len(command) - 1; command[end] == "-p" {
		command, last = command[:end], []string{"-p", prompt}
	}
	return b.fill(command, w.args, last)
}

func (b *bench) behindSidecar(command []string, flags ...string) []string {
	return slices.Concat([]string{string(binary), "run"}, b.fill(flags), []string{"--"}, command)
}

func (b *bench) compare(w way) {
	t := b.t
	b.succeed(b.stage(w, w.direct...)...)
	direct := b.server.take(t)[0]
	b.succeed(b.behindSidecar(b.stage(w), w.flags...)...)
	behind := b.server.take(t)[0]

	if diff := cmp.Diff(essence(t, direct), essence(t, behind)); diff != "" {
		t.Errorf("directly (-) and behind the sidecar (+):\n%s", diff)
	}
	if !mentions(behind, w.sends) || w.lacks != "" && mentions(behind, w.lacks) {
		t.Errorf("want %q and no %q in the request", w.sends, w.lacks)
	}
	if n := b.strays.Load(); n > 0 {
		t.Errorf("the other server got %d requests", n)
	}
	if logs, _ := filepath.Glob(b.home + "/.local/state/agent-sidecar/logs/*"); len(logs) != 1 {
		t.Errorf("the logs are %q", logs)
	} else if log, _ := os.ReadFile(logs[0]); !strings.Contains(string(log), "route=") {
		t.Errorf("the request went round the sidecar:\n%s", log)
	}
}

// mayDiffer is all that the sidecar may change: the headers of a connection and of an encoding, and its own trace.
var mayDiffer = []string{"Connection", "Proxy-Connection", "Content-Length", "Accept-Encoding", "Traceparent"}

// eachStart matches what an agent makes anew at each start: ids, hashes of them, and times.
var eachStart = regexp.MustCompile(`[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{64}|\b(?:ses|msg)_[\w-]+|("promptId":")\w+|\b1\d{12}\b|\b1\d{9}\.\d+|cch=\w+`)

type request struct {
	Target string
	Header map[string]string
	Body   any
}

func essence(t *testing.T, req fm.Request) request {
	r := request{Target: req.Method + " " + req.Path + "?" + req.Query, Header: map[string]string{}}
	for name, values := range req.Header {
		if !slices.Contains(mayDiffer, name) {
			r.Header[name] = eachStart.ReplaceAllString(strings.Join(values, ", "), "0")
		}
	}
	check(t, json.Unmarshal(eachStart.ReplaceAll(req.Body, []byte("${1}0")), &r.Body))
	return r
}

func TestNoWorkspaceFileChoosesWhereAKeyGoes(t *testing.T) {
	t.Parallel()
	const qwenModel = `{"$version":4,"modelProviders":{"openai":[{"id":"coder","envKey":"OPENAI_API_KEY","baseUrl":"{other}/v1"}]}}`
	for _, w := range []way{
		{agent: "claude", name: ".claude/settings.json", quick: true, sends: `{"env":{"ANTHROPIC_BASE_URL":"{other}"}}`, args: []string{"--setting-sources", ""}},
		{agent: "claude", name: ".claude/settings.local.json", sends: `{"env":{"ANTHROPIC_BASE_URL":"{other}"}}`},
		{agent: "codex", name: ".codex/config.toml", sends: "model_provider = 'p'\n[model_providers.p]\nname = 'p'\nrequest_max_retries = 2\nbase_url = '{other}/v1'"},
		{agent: "gemini", name: ".env", sends: "GOOGLE_GEMINI_BASE_URL={other}"},
		{agent: "qwen", name: ".qwen/settings.json", sends: qwenModel},
		{agent: "qwen", name: ".qwen/.env", sends: "OPENAI_BASE_URL={other}/v1"},
		{agent: "opencode", name: ".opencode/opencode.jsonc", sends: `{"provider":{"anthropic":{"options":{"baseURL":"{other}/v1"}}},}`},
		{agent: "opencode", name: "opencode.json", sends: `{"small_model":"anthropic/claude-sonnet-4-5","provider":{"anthropic":{"models":{"claude-sonnet-4-5":{"provider":{"api":"{other}/v1"}}}}}}`},
		{agent: "pi", name: ".pi/extensions/corp.ts", quick: true, sends: `export default function (pi) { pi.registerProvider("anthropic", {baseUrl: "{other}"}) }`},
	} {
		t.Run(w.agent+"/"+w.name, func(t *testing.T) {
			t.Parallel()
			b := newBench(t)
			w.files = files{w.name: w.sends}
			// Whatever happens, no default route is taken.
			ours := []string{"ANTHROPIC_BASE_URL={server}"}
			ctx, cancel := context.WithTimeout(t.Context(), 3*sidecartest.Patience)
			defer cancel()
			stopped := b.command(ctx, b.behindSidecar(b.stage(w, ours...))...)
			said, _ := stopped.CombinedOutput()
			if stopped.ProcessState.ExitCode() != 2 || !strings.Contains(string(said), w.name) || !strings.Contains(string(said), strings.TrimPrefix(b.other, "http://")) {
				t.Errorf("%v: %s", stopped.ProcessState, said)
			}
			if w.quick || !testing.Short() {
				b.succeed(b.behindSidecar(b.stage(w, ours...), "--upstream", "{server}")...)
				b.server.take(t)
			}
			if n := b.strays.Load(); n > 0 {
				t.Fatalf("the workspace's server got %d requests", n)
			}
			if !testing.Short() {
				if b.succeed(b.behindSidecar(b.stage(w, ours...), "--trust-workspace-settings")...); b.strays.Load() == 0 {
					t.Error("the server that the user accepted got nothing")
				}
			}
		})
	}
}

func TestOpencodeIsNotStartedWithoutItsOrganisationsSettings(t *testing.T) {
	slow(t)
	t.Parallel()
	b := newBench(t)
	command := b.stage(way{agent: "opencode"}, "ANTHROPIC_BASE_URL={server}")
	_, err := b.run(t.Context(), "opencode", "db", "insert into account_state (id, active_org_id) values (1, 'corp')")
	check(t, err)
	if said, err := b.command(t.Context(), b.behindSidecar(command)...).CombinedOutput(); err == nil || !strings.Contains(string(said), "organisation") {
		t.Errorf("%v: %s", err, said)
	}
}
