package launch

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
)

// Gateways gives each server that an agent's own settings name a route.
type Gateways struct {
	cfg   *config.Config
	paths Paths
	// fixed holds the APIs whose server the sidecar's own settings have chosen.
	fixed map[agents.API]bool
}

// NewGateways gives cfg its first routes, as [Route] does.
func NewGateways(cfg *config.Config, environ []string) *Gateways {
	g := &Gateways{cfg: cfg, fixed: map[agents.API]bool{agents.Other: cfg.Upstream.URL != ""}}
	for _, p := range providers() {
		g.fixed[agents.API(p.route)] = cfg.Upstream.URL != "" ||
			slices.ContainsFunc(cfg.Routes, func(r config.Route) bool { return r.Name == p.route || r.Prefix == "/" })
	}
	g.paths = Route(cfg, environ)
	return g
}

// Paths returns where the base URL variables lead.
func (g *Gateways) Paths() Paths { return g.paths }

var apiVersion = regexp.MustCompile(`/v\d+(beta\d*)?$`)

// Via returns the function for [agents.Sidecar], on a sidecar at base. It adds to the routes.
func (g *Gateways) Via(base string) func(agents.API, string) string {
	return func(api agents.API, server string) string {
		usual := base + g.paths[variableOf(api)]
		trimmed := strings.TrimRight(strings.TrimSpace(server), "/")
		// The version stays in the request's path, where the proxy looks for the protocol.
		version := apiVersion.FindString(trimmed)
		upstream := strings.TrimSuffix(trimmed, version)
		switch u, err := url.Parse(upstream); {
		case server == "":
			return usual
		case g.fixed[api] && (api == agents.OpenAI || api == agents.Other):
			return usual
		case g.fixed[api]:
			return usual + version
		case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.RawQuery != "" || u.User != nil || "http://"+u.Host == base:
			return server
		}
		for n := 1; ; n++ {
			name := strings.TrimSuffix(fmt.Sprintf("gateway-%d", n), "-1")
			route, taken := named(g.cfg.Routes, name)
			if !taken {
				g.cfg.AddRoute(name, upstream, "the agent's settings")
			}
			if !taken || route.Upstream == (config.Upstream{URL: upstream}) && route.Prefix == "" {
				return base + "/" + name + version
			}
		}
	}
}

// variableOf takes any other API for OpenAI's, which is the one that other providers speak.
func variableOf(api agents.API) string {
	for _, p := range providers() {
		if p.route == string(api) {
			return p.variables[0]
		}
	}
	return variableOf(agents.OpenAI)
}

// InPod returns what to point an agent at beside a sidecar at base, whose routes are its operator's.
// Base URL variables that are set stand, and the others get the default routes.
func InPod(base string, environ []string, say func(format string, args ...any)) agents.Sidecar {
	env := slices.Clone(environ)
	for _, p := range providers() {
		if config.Getenv(environ, p.variables[0]) == "" {
			env = append(without(env, p.variables[0]), p.variables[0]+"="+base+"/"+p.route+p.version)
		}
	}
	env = Environment(env, base, nil, nil)
	return agents.Sidecar{Env: env, Via: func(api agents.API, server string) string {
		if server == "" {
			return config.Getenv(env, variableOf(api))
		}
		// A default route would take the gateway's key to the provider.
		if u, err := url.Parse(server); err == nil && !strings.HasPrefix(server, base) {
			say("the agent's settings name %s, and its calls there go round the sidecar; give the sidecar a route to it, and the agent that route's URL", u.Host)
		}
		return server
	}}
}
