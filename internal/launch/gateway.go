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

// Gateways gives a route to each server that the environment or an agent's own settings name. It implements [agents.Routes].
type Gateways struct {
	cfg  *config.Config
	base string // the sidecar's URL
	// paths maps each base URL variable to the path that it gets on the sidecar.
	paths map[string]string
	files []config.Route // the routes that the user gave
}

// NewGateways gives cfg a route for each provider, to the base URL that environ has for it or else to the provider itself.
func NewGateways(cfg *config.Config, environ agents.Env) *Gateways {
	g := &Gateways{cfg: cfg, files: slices.Clone(cfg.Routes), paths: map[string]string{}}
	for _, p := range providers {
		path := g.providerPath(p, environ)
		for _, variable := range p.variables {
			g.paths[variable] = path
		}
	}
	for _, r := range cfg.Proxy.Routes {
		if _, taken := routeNamed(cfg.Routes, r.Name); !taken && len(g.files) == 0 && cfg.Upstream.URL == "" {
			cfg.AddRoute(r.Name, r.Upstream.URL, "")
		}
	}
	maps.Copy(g.paths, g.routeBedrock(readAWS(environ), environ))
	cfg.AgentAWS = new(proxy.AWSCredentials) // the agent inherits the sidecar's chain
	return g
}

// chosen returns the route that the sidecar's own settings have for a name: the one upstream, that of the name, or that for every path.
// It stands even against a variable, since its key is for its own host alone.
func (g *Gateways) chosen(name string) (prefix, upstream string, ok bool) {
	if g.cfg.Upstream.URL != "" {
		return "", g.cfg.Upstream.URL, true
	}
	route, ok := routeNamed(g.files, name)
	if i := slices.IndexFunc(g.files, func(r config.Route) bool { return r.Prefix == "/" }); !ok && i >= 0 {
		route, ok = g.files[i], true
	}
	return strings.TrimSuffix(cmp.Or(route.Prefix, "/"+name), "/"), route.URL, ok
}

func routeNamed(routes []config.Route, name string) (config.Route, bool) {
	i := slices.IndexFunc(routes, func(r config.Route) bool { return r.Name == name })
	if i < 0 {
		return config.Route{}, false
	}
	return routes[i], true
}

func (g *Gateways) providerPath(p provider, environ agents.Env) string {
	name := string(p.api)
	prefix, upstream, chosen := g.chosen(name)
	if u, err := url.Parse(upstream); err == nil && strings.Contains(u.Path, "/v1") {
		return prefix
	} else if chosen {
		return prefix + p.version
	}
	for _, variable := range p.variables {
		if base := strings.TrimRight(strings.TrimSpace(environ.Get(variable)), "/"); base != "" {
			// The version stays in the request's path, where the proxy looks for the protocol.
			upstream = strings.TrimSuffix(base, p.version)
			g.cfg.AddRoute(name, upstream, variable)
			return prefix + base[len(upstream):]
		}
	}
	for _, r := range g.cfg.Proxy.Routes {
		if r.Name == name {
			g.cfg.AddRoute(name, r.Upstream.URL, "")
		}
	}
	return prefix + p.version
}

// Sidecar returns what to point an agent at, once the sidecar listens at base. Pointing it adds to the routes.
func (g *Gateways) Sidecar(base string, environ agents.Env) agents.Sidecar {
	g.base = base
	env := ownVariables(environ, base)
	for variable, path := range g.paths {
		env = env.With(variable, base+path)
	}
	for _, variable := range g.cfg.KeyVariables() {
		env = env.With(variable, "held-by-sidecar") // SDKs refuse to start with no key at all
	}
	return agents.Sidecar{Routes: g, URL: base, Bedrock: g.adoptAWS, Variables: env}
}

// Fixed implements [agents.Routes].
func (g *Gateways) Fixed(api agents.API) bool {
	_, _, chosen := g.chosen(string(api))
	return g.cfg.Upstream.URL != "" || api != agents.Other && chosen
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
