package launch

import (
	"slices"
	"strings"
	"testing"

	"agent-sidecar/internal/config"
)

func TestBaseURLsLeadToTheSamePlaceThroughTheSidecar(t *testing.T) {
	fileRoute := func(name, prefix, url string) []config.Route {
		return []config.Route{{Name: name, Prefix: prefix, Upstream: config.Upstream{URL: url}}}
	}
	for name, c := range map[string]struct {
		environ           []string
		upstream          string
		routes            []config.Route
		anthropic, openai string
	}{
		"the providers themselves": {anthropic: "https://api.anthropic.com", openai: "https://api.openai.com/v1"},
		"existing variables": {
			environ:   []string{"ANTHROPIC_BASE_URL=https://gw/claude/", "OPENAI_BASE_URL=https://gw/api/v1/"},
			anthropic: "https://gw/claude", openai: "https://gw/api/v1",
		},
		"the older variable, with no version": {
			environ:   []string{"OPENAI_API_BASE=https://gw/compat"},
			anthropic: "https://api.anthropic.com", openai: "https://gw/compat",
		},
		"one upstream":                  {upstream: "http://llm", environ: []string{"OPENAI_BASE_URL=https://gw"}, anthropic: "http://llm", openai: "http://llm/v1"},
		"one upstream with its version": {upstream: "http://llm/v1", anthropic: "http://llm/v1", openai: "http://llm/v1"},
		"a route of the file keeps its host": {
			routes: fileRoute("anthropic", "/a", "https://file"), environ: []string{"ANTHROPIC_BASE_URL=https://gw"},
			anthropic: "https://file", openai: "https://api.openai.com/v1",
		},
		"a route for every path": {routes: fileRoute("all", "/", "https://file"), anthropic: "https://file", openai: "https://file/v1"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := config.Default()
			cfg.Upstream.URL, cfg.Routes = c.upstream, c.routes
			env := NewGateways(&cfg, c.environ).Sidecar("http://127.0.0.1:1", c.environ).Variables
			options, err := cfg.ProxyOptions(nil)
			if err == nil {
				err = options.Validate()
			}
			if err != nil {
				t.Fatal(err)
			}
			for variable, want := range map[string]string{"ANTHROPIC_BASE_URL": c.anthropic, "OPENAI_BASE_URL": c.openai} {
				got := "nowhere"
				for _, r := range options.Routes {
					if rest, ok := strings.CutPrefix(config.Getenv(env, variable), "http://127.0.0.1:1"+strings.TrimSuffix(r.Prefix, "/")); ok {
						got = r.Upstream.URL + rest
					}
				}
				if got != want {
					t.Errorf("%s leads to %s, want %s", variable, got, want)
				}
			}
		})
	}
}

func TestEnvironmentHidesKeysAndBypassesAProxy(t *testing.T) {
	cfg, environ := config.Default(), []string{"KEY=secret", "HTTP_PROXY=http://corp", "no_proxy=.corp"}
	cfg.Routes = []config.Route{{Name: "anthropic", Upstream: config.Upstream{URL: "https://file", KeyEnv: "KEY"}}}
	got := NewGateways(&cfg, environ).Sidecar("http://127.0.0.1:1", environ).Variables
	for _, want := range []string{"KEY=held-by-sidecar", "NO_PROXY=.corp,127.0.0.1", "SIDECAR_URL=http://127.0.0.1:1", "no_proxy=.corp,127.0.0.1"} {
		if !slices.Contains(got, want) {
			t.Errorf("%q lacks %s", got, want)
		}
	}
}
