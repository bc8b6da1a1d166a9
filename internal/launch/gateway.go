package launch

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
	"agent-sidecar/proxy"
)

// Gateways gives each server that an agent's own settings name a route.
type Gateways struct {
	cfg   *config.Config
	paths Paths
	files []config.Route // the routes that the user gave
	// fixed holds the APIs whose server the sidecar's own settings have chosen.
	fixed map[agents.API]bool
}

// NewGateways gives cfg its first routes, as [Route] does, and those for Bedrock.
func NewGateways(cfg *config.Config, environ []string) *Gateways {
	g := &Gateways{cfg: cfg, files: slices.Clone(cfg.Routes), fixed: map[agents.API]bool{agents.Other: cfg.Upstream.URL != ""}}
	for _, p := range providers() {
		g.fixed[agents.API(p.route)] = cfg.Upstream.URL != "" ||
			slices.ContainsFunc(cfg.Routes, func(r config.Route) bool { return r.Name == p.route || r.Prefix == "/" })
	}
	g.paths = Route(cfg, environ)
	maps.Copy(g.paths, g.routeBedrock(environ))
	cfg.AgentAWS = new(proxy.AWSCredentials) // the agent inherits the sidecar's chain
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
		case err != nil || !routable(u) || "http://"+u.Host == base:
			return server
		}
		return base + g.route("gateway", upstream, false) + version
	}
}

func routable(u *url.URL) bool {
	return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" && u.RawQuery == "" && u.Fragment == "" && u.User == nil
}

// route returns the prefix of a plain route to the upstream. If there is none it adds one, with a number after a name that is taken.
func (g *Gateways) route(kind, upstream string, follow bool) string {
	for n := 1; ; n++ {
		name := strings.TrimSuffix(fmt.Sprintf("%s-%d", kind, n), "-1")
		route, taken := named(g.cfg.Routes, name)
		switch {
		case taken && route.Upstream == (config.Upstream{URL: upstream}) && route.Prefix == "" && route.AWSFollow == follow:
			return "/" + name
		case !taken && !slices.ContainsFunc(g.files, func(r config.Route) bool { return strings.TrimSuffix(r.Prefix, "/") == "/"+name }):
			g.cfg.AddRoute(name, upstream, "the agent's settings")
			g.cfg.Routes[len(g.cfg.Routes)-1].AWSFollow = follow
			return "/" + name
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
