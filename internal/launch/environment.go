// Package launch prepares an agent's start: its routes, its environment and its conversation.
package launch

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
)

// urlVariable tells the agent and its hooks where the sidecar is.
const urlVariable = "SIDECAR_URL"

// HooksPath is where the sidecar takes hooks' payloads.
const HooksPath = "/_sidecar/agent-state"

// provider is a family of SDKs that read their base URL from the environment.
type provider struct {
	route     string
	variables []string // the first that is set wins
	// version is the end of the base URL, where the SDKs do not add it themselves.
	version string
}

func providers() []provider {
	return []provider{
		{"anthropic", []string{"ANTHROPIC_BASE_URL"}, ""},
		{"openai", []string{"OPENAI_BASE_URL", "OPENAI_API_BASE"}, "/v1"},
		{"gemini", []string{"GOOGLE_GEMINI_BASE_URL"}, ""},
	}
}

// Paths maps each base URL variable to the path that it gets on the sidecar.
type Paths map[string]string

// Route gives cfg a route for each provider, to the base URL that environ has for it or else to the provider itself.
func Route(cfg *config.Config, environ []string) Paths {
	paths := Paths{}
	unconfigured := len(cfg.Routes) == 0 && cfg.Upstream.URL == ""
	for _, p := range providers() {
		path := p.path(cfg, environ)
		for _, variable := range p.variables {
			paths[variable] = path
		}
	}
	for _, r := range cfg.Proxy.Routes {
		if _, ok := routeNamed(cfg.Routes, r.Name); unconfigured && !ok {
			cfg.AddRoute(r.Name, r.Upstream.URL, "")
		}
	}
	return paths
}

func (p provider) path(cfg *config.Config, environ []string) string {
	if cfg.Upstream.URL != "" {
		return p.versionFor(cfg.Upstream.URL)
	}
	// The file's route stands even against a variable, since its key is for its own host alone.
	route, ok := routeFor(cfg.Routes, p.route)
	prefix := "/" + p.route
	if ok {
		if route.Prefix != "" {
			prefix = strings.TrimSuffix(route.Prefix, "/")
		}
		return prefix + p.versionFor(route.URL)
	}

	for _, variable := range p.variables {
		if base := strings.TrimRight(strings.TrimSpace(config.Getenv(environ, variable)), "/"); base != "" {
			// The version stays in the request's path, where the proxy looks for the protocol.
			upstream, _ := strings.CutSuffix(base, p.version)
			cfg.AddRoute(p.route, upstream, variable)
			return prefix + base[len(upstream):]
		}
	}
	for _, r := range cfg.Proxy.Routes {
		if r.Name == p.route {
			cfg.AddRoute(p.route, r.Upstream.URL, "")
		}
	}
	return prefix + p.version
}

// versionFor returns the version, unless the upstream's path has one already.
func (p provider) versionFor(upstream string) string {
	if u, err := url.Parse(upstream); err == nil && strings.Contains(u.Path, "/v1") {
		return ""
	}
	return p.version
}

// routeFor returns the route of that name, or else the one that takes every path.
func routeFor(routes []config.Route, name string) (config.Route, bool) {
	route, ok := routeNamed(routes, name)
	if i := slices.IndexFunc(routes, func(r config.Route) bool { return r.Prefix == "/" }); !ok && i >= 0 {
		return routes[i], true
	}
	return route, ok
}

func routeNamed(routes []config.Route, name string) (config.Route, bool) {
	i := slices.IndexFunc(routes, func(r config.Route) bool { return r.Name == name })
	if i < 0 {
		return config.Route{}, false
	}
	return routes[i], true
}

// Environment returns the agent's variables: environ, pointed at the sidecar at
// base, and without the keys that the sidecar adds itself.
func Environment(environ []string, base string, paths Paths, keyVariables []string) []string {
	env := slices.Clone(environ)
	set := func(name, value string) {
		env = append(without(env, name), name+"="+value)
	}
	set(urlVariable, base)
	for variable, path := range paths {
		set(variable, base+path)
	}
	for _, variable := range keyVariables {
		// SDKs refuse to start with no key at all.
		set(variable, "held-by-sidecar")
	}
	proxied := slices.ContainsFunc([]string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"},
		func(name string) bool { return config.Getenv(environ, name) != "" })
	if proxied {
		for name, other := range map[string]string{"NO_PROXY": "no_proxy", "no_proxy": "NO_PROXY"} {
			set(name, agents.NoProxy(cmp.Or(config.Getenv(environ, name), config.Getenv(environ, other)), base))
		}
	}
	return env
}

// WithoutOuterSidecar removes what an enclosing `sidecar run` set, which an inner one would take for its own settings.
func WithoutOuterSidecar(environ []string) []string {
	if config.Getenv(environ, urlVariable) == "" {
		return environ
	}
	return without(slices.Clone(environ), "SIDECAR_ADMIN_LISTEN", "SIDECAR_RUN_ID", "SIDECAR_DECLARATIONS_FILE")
}

func without(env []string, names ...string) []string {
	return slices.DeleteFunc(env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name)
	})
}
