package config

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"

	"agent-sidecar/internal/testkit/manual"
	"agent-sidecar/proxy"
)

// load reads file as c.yaml, and words as variables and then flags.
func load(t *testing.T, file string, words ...string) (Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("c.yaml", []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	loader := Bind(flags, Default())
	if err := flags.Parse(words); err != nil {
		t.Fatal(err)
	}
	return loader.Load(append(flags.Args(), "SIDECAR_CONFIG=c.yaml"))
}

func mustLoad(t *testing.T, file string, words ...string) Config {
	t.Helper()
	c, err := load(t, file, words...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func diff(want, got Config) string {
	return cmp.Diff(want, got, cmpopts.IgnoreUnexported(Config{}, Route{}, proxy.Options{}), cmpopts.EquateEmpty())
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	got := mustLoad(t, `
hold: 1s
stall_timeout: 1s
keep_alive: 1s
store:
state_dir: ~/state
exclude: [from-file]
max_request_bytes: 1.5MiB
prepare_command: [sh, -c, "a | b"]
step_checkpoints: no
`, "SIDECAR_HOLD=2s", "SIDECAR_STALL_TIMEOUT=2s", "SIDECAR_KEEP_ALIVE=", "SIDECAR_INCLUDE=a, b",
		"--hold=3s", "--exclude=x,y", "--exclude=z", "--exclude-gitignored")
	want := Default()
	want.Proxy.Hold, want.Proxy.StallTimeout, want.Proxy.KeepAlive = 3*time.Second, 2*time.Second, time.Second
	want.Proxy.MaxRequestBytes, want.StateDir = 3<<19, "/home/me/state"
	want.Include, want.Exclude, want.ExcludeGitignored = []string{"a", "b"}, []string{"x,y", "z"}, true
	want.PrepareCommand, want.StepCheckpoints = []string{"sh", "-c", "a | b"}, false
	if d := diff(want, got); d != "" {
		t.Error(d)
	}
}

func TestFaultsNameTheirPlace(t *testing.T) {
	for _, c := range []struct{ file, word, want string }{
		{"\nstall_timout: 1s", "", `c.yaml:2: unknown key "stall_timout"; did you mean "stall_timeout"?`},
		{"run-id: x", "", `did you mean "run_id"?`},
		{"hold: 30", "", `c.yaml:1: hold: "30" is not a length of time`},
		{"hold: -1s", "", `is not a length of time`},
		{"hold: 1s\nhold: 2s", "", "c.yaml:2: hold: already set on line 1"},
		{"hold: [1s]", "", "c.yaml:1: hold: want a single value"},
		{"hold:1s", "", "c.yaml:1: want \"key: value\" lines"},
		{"max_hold_bytes: 1,5GiB", "", `"1,5GiB" is not a size`},
		{"max_hold_bytes: 9EiB", "", `is not a size`},
		{"drill_share: 5%", "", "write 0.05 for 5%"},
		{"listen: 7461", "", "write host:port"},
		{"exclude:\n  - *.log", "", "c.yaml:2: not valid YAML"},
		{"exclude:\n  - !keep", "", "a value that starts with ! must be quoted"},
		{"routes:\n\t- name: a", "", "indent with spaces"},
		{"hold:\u00a01s\nstore: x", "", "a no-break space"},
		{"```yaml\nhold: 1s\n```", "", "Markdown code block"},
		{"hold: 1s\n---\nhold: 2s", "", "c.yaml:2: a second YAML document"},
		{"routes:\n  anthropic: https://a", "", "c.yaml:2: routes: want a list"},
		{"routes:\n- name: a\n  fallbacks:\n  - url: x\n    prefill: vllm", "", `c.yaml:5: routes.0.fallbacks.0: unknown key "prefill"`},
		{"routes:\n- api_key: sk-secret", "", "give a route key_env or key_file"},
		{"routes:\n- key_env: sk-secret", "", "c.yaml:2: routes.0.key_env: want the name of an environment variable"},
		{"prepare_command: pg_dump > x", "", "runs without a shell"},
		{strings.Repeat("#", maxFileBytes+1), "", "over the limit of 1MiB"},
		{"", "SIDECAR_LOG_LEVEL=loud", `SIDECAR_LOG_LEVEL: "loud" is not one of debug, info, warn, error`},
		{"", "--keep-last=all", `--keep-last: "all" is not a whole number`},
		{"", "--config=missing.yaml", "missing.yaml: no such file"},
	} {
		_, err := load(t, c.file, c.word)
		if !errors.As(err, new(*Error)) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.60q %s:\n got %v\nwant %s", c.file, c.word, err, c.want)
		}
	}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "hold: 1s\nworkspace: /café\nexclude:\n  - a\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := mustLoad(t, clean)
	for _, file := range []string{"\ufeff" + clean, strings.ReplaceAll(clean, "\n", " \r\n"), "---\n" + clean + "---\n", string(wide)} {
		if d := diff(want, mustLoad(t, file)); d != "" {
			t.Errorf("%q: %s", file, d)
		}
	}
}

func TestRoutes(t *testing.T) {
	c := mustLoad(t, `
routes:
  - name: main
    url: &main https://a.example
    key_env: MAIN_KEY
    continuation: false
    prefill: vllm
    fallbacks:
      - *main
      - {url: "https://b.example", key_file: /key, forward_credentials: true}
`)
	got, err := c.ProxyOptions([]string{"MAIN_KEY=k\n"})
	want := []proxy.Route{{
		Name: "main", Prefix: "/main", Upstream: proxy.Upstream{URL: "https://a.example", Key: "k"}, NoContinuation: true, Prefill: proxy.PrefillVLLM,
		Fallbacks: []proxy.Upstream{{URL: "https://a.example"}, {URL: "https://b.example", KeyFile: "/key", ForwardCredentials: true}},
	}}
	if d := cmp.Diff(want, got.Routes); d != "" || err != nil {
		t.Error(d, err)
	}
	if _, err := c.ProxyOptions(nil); err == nil || !strings.HasPrefix(err.Error(), "c.yaml:5: routes.0.key_env:") {
		t.Errorf("without the variable: %v", err)
	}
}

func TestOnlyNearMissesAmongVariablesGetAWarning(t *testing.T) {
	c := mustLoad(t, "", "SIDECAR_RUNID=x", "SIDECAR_PORT=tcp://10.0.0.1:80", "SIDECAR_SERVICE_HOST=10.0.0.1", "SIDECAR_URL=x", "SIDECAR_RESTORED=true")
	if len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], "did you mean SIDECAR_RUN_ID?") {
		t.Errorf("got %q", c.Warnings)
	}
}

func TestFitMemory(t *testing.T) {
	for _, c := range []struct {
		file              string
		limit             uint64
		buffered, request int64
	}{
		{"", 8 << 30, 512 << 20, 64 << 20},
		{"", 100 << 20, 40 << 20, 40 << 20},
		{"max_request_bytes: 50MiB", 100 << 20, 50 << 20, 50 << 20},
		{"max_buffered_bytes: 1GiB", 100 << 20, 1 << 30, 64 << 20},
	} {
		cfg := mustLoad(t, c.file)
		cfg.FitMemory(c.limit)
		if p := cfg.Proxy; p.MaxBufferedBytes != c.buffered || p.MaxRequestBytes != c.request {
			t.Errorf("%+v: got %d and %d", c, p.MaxBufferedBytes, p.MaxRequestBytes)
		}
	}
}

func repoFile(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("..", "..", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestSampleHasEveryKeyAndTheDefaults(t *testing.T) {
	sample := repoFile(t, "configs/sidecar.yaml")
	c := mustLoad(t, sample)
	options, err := c.ProxyOptions(nil)
	c.Routes, c.Proxy = nil, options
	if d := diff(Default(), c); d != "" || err != nil {
		t.Error(d, err)
	}

	var uncommented []string
	for line := range strings.Lines(sample) {
		key, _, _ := strings.Cut(strings.TrimPrefix(line, "# "), ":")
		if _, ok := find(c.settings(), key); ok || strings.HasPrefix(line, " ") {
			code := strings.TrimLeft(line, " ")
			line = line[:len(line)-len(code)] + strings.TrimPrefix(code, "# ")
		}
		uncommented = append(uncommented, line)
	}
	c = mustLoad(t, strings.Join(uncommented, ""))
	for _, key := range keys(c.settings()) {
		if !c.IsSet(key) {
			t.Errorf("the sample lacks %s", key)
		}
	}
}

func TestManualListsEverySetting(t *testing.T) {
	c := Default()
	table := "| Key | Default | Meaning |\n|---|---|---|\n"
	for _, s := range c.settings() {
		table += manual.Row(manual.Code(s.key), manual.Code(s.value.String()), manual.Meaning(s.help))
	}
	manual.Read(t, "docs/reference/configuration.md").WantGenerated(t, table)
}

func TestManualListsEveryKeyOfARoute(t *testing.T) {
	want := []string{"fallbacks"}
	for _, s := range slices.Concat(new(Route).settings(), new(Upstream).fallbackSettings()) {
		want = append(want, s.key)
		if preset := s.value.String(); !slices.Contains([]string{"", "false", "auto"}, preset) != (s.key == "continuation") {
			t.Errorf("the manual does not give the default of %s, %q", s.key, preset)
		}
	}
	var got []string
	_, routes, _ := strings.Cut(repoFile(t, "docs/reference/configuration.md"), "\n## Routes\n")
	routes, _, _ = strings.Cut(routes, "\n## ")
	for line := range strings.Lines(routes) {
		if cells := strings.Split(line, "|"); len(cells) == 4 && strings.HasPrefix(cells[1], " `") {
			got = append(got, strings.Split(strings.Trim(cells[1], " `"), "`, `")...)
		}
	}
	slices.Sort(want)
	slices.Sort(got)
	if d := cmp.Diff(slices.Compact(want), got); d != "" {
		t.Error(d)
	}
}

func FuzzFile(f *testing.F) {
	f.Add(repoFile(f, "configs/sidecar.yaml"))
	f.Add("routes: &r\n- fallbacks: *r\n")
	f.Add("? [a]\n: !x\nexclude: &e [*e]\n")
	f.Fuzz(func(t *testing.T, file string) {
		c := Default()
		c.origins = map[string]string{}
		if err := c.parseFile("c.yaml", []byte(file)); err != nil {
			if !errors.As(err, new(*Error)) || !strings.HasPrefix(err.Error(), "c.yaml:") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		// What config check prints can be typed back in.
		for _, s := range c.settings() {
			if _, isList := s.value.(listValue); !isList {
				if shown := s.value.String(); s.value.Set(shown) != nil {
					t.Errorf("%s does not accept its own %q", s.key, shown)
				}
			}
		}
	})
}

func TestADefaultRouteLeadsToTheAgentsOwnServer(t *testing.T) {
	const own, key = "SIDECAR_AGENT_ANTHROPIC_BASE_URL=", " SIDECAR_ROUTE_KEY_ANTHROPIC=held"
	for environ, want := range map[string]string{
		own + "https://gateway/claude/":          "https://gateway/claude",
		own + "http://localhost:7461/anthropic":  "https://api.anthropic.com",
		own + "https://api.anthropic.com/" + key: "https://api.anthropic.com",
		own + "https://gateway" + key:            "may be that server's key or the provider's",
		own + "https://$(HOST)":                  "is not a URL",
	} {
		options, err := new(Default()).ProxyOptions(strings.Fields(environ))
		if got := options.Routes[0].Upstream.URL; err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %s, %v", environ, got, err)
		}
	}
}
