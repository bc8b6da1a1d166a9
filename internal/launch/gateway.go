package launch

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
	"agent-sidecar/proxy"
)

// Gateways gives each server that an agent's own settings name a route. It implements [agents.Routes].
type Gateways struct {
	cfg   *config.Config
	base  string // the sidecar's URL
	paths Paths
	files []config.Route // the routes that the user gave
}

// NewGateways gives cfg its first routes, as [Route] does, and those for Bedrock.
func NewGateways(cfg *config.Config, environ []string) *Gateways {
	g := &Gateways{cfg: cfg, files: slices.Clone(cfg.Routes)}
	g.paths = Route(cfg, environ)
	maps.Copy(g.paths, g.routeBedrock(environ))
	cfg.AgentAWS = new(proxy.AWSCredentials) // the agent inherits the sidecar's chain
	return g
}

// Paths returns where the base URL variables lead.
func (g *Gateways) Paths() Paths { return g.paths }

// Sidecar returns what to point an agent at, once the sidecar listens at base. Pointing it adds to the routes.
func (g *Gateways) Sidecar(base string, environ []string) agents.Sidecar {
	g.base = base
	return agents.Sidecar{Routes: g, URL: base, Bedrock: g.Bedrock(base), Env: Environment(environ, base, g.paths, g.cfg.KeyVariables())}
}

// Fixed implements [agents.Routes].
func (g *Gateways) Fixed(api agents.API) bool {
	_, routed := routeFor(g.files, string(api))
	return g.cfg.Upstream.URL != "" || api != agents.Other && routed
}

// Via implements [agents.Routes].
func (g *Gateways) Via(api agents.API, server string) string {
	usual := g.base + g.paths[variableOf(api)]
	// The version stays in the request's path, where the proxy looks for the protocol.
	upstream, version := agents.SplitVersion(server)
	switch u, err := url.Parse(upstream); {
	case server == "", g.Fixed(api) && (api == agents.OpenAI || api == agents.Other):
		return usual
	case g.Fixed(api):
		return usual + version
	case err != nil || !routable(u) || "http://"+u.Host == g.base:
		return server
	}
	return g.base + g.route("gateway", upstream, false) + version
}

// Upstream implements [agents.Routes].
func (g *Gateways) Upstream(address string) string {
	if route, rest := g.find(address); route != nil {
		return strings.TrimRight(route.URL, "/") + rest
	}
	return ""
}

// AddHeader implements [agents.Routes].
func (g *Gateways) AddHeader(address, name, value string) bool {
	route, _ := g.find(address)
	if route != nil {
		route.Header = http.Header{name: {value}}
	}
	return route != nil
}

// UseProxy implements [agents.Routes].
func (g *Gateways) UseProxy(proxy, noProxy string) {
	g.cfg.AgentEgress = (&httpproxy.Config{HTTPProxy: proxy, HTTPSProxy: proxy, NoProxy: noProxy}).ProxyFunc()
}

// find returns the route that a URL on the sidecar takes, and the rest of its path.
func (g *Gateways) find(address string) (*config.Route, string) {
	routes := map[string]*config.Route{}
	for i, r := range g.cfg.Routes {
		routes[cmp.Or(r.Prefix, "/"+r.Name)] = &g.cfg.Routes[i]
	}
	if g.cfg.Upstream.URL != "" {
		routes = map[string]*config.Route{"/": &g.cfg.Upstream}
	}
	return byLongestPrefix(routes, g.base, address)
}

func byLongestPrefix[T any](routes map[string]T, base, address string) (found T, rest string) {
	longest := -1
	for prefix, route := range routes {
		if tail, ok := strings.CutPrefix(address+"/", base+strings.TrimSuffix(prefix, "/")+"/"); ok && len(prefix) > longest {
			found, rest, longest = route, strings.TrimSuffix("/"+tail, "/"), len(prefix)
		}
	}
	return found, rest
}

func routable(u *url.URL) bool {
	return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" && u.RawQuery == "" && u.Fragment == "" && u.User == nil
}

// route returns the prefix of a plain route to the upstream. If there is none it adds one, with a number after a name that is taken.
func (g *Gateways) route(kind, upstream string, follow bool) string {
	for n := 1; ; n++ {
		name := strings.TrimSuffix(fmt.Sprintf("%s-%d", kind, n), "-1")
		route, taken := routeNamed(g.cfg.Routes, name)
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
