package launch

import (
	"cmp"
	"net/url"
	"strings"

	"agent-sidecar/internal/agents"
)

// podRoutes are those of a sidecar in another container, which its operator has chosen. They implement [agents.Routes].
type podRoutes struct {
	base string
	env  agents.Env
	// origins maps each route's prefix to its server's origin.
	origins map[string]string
	say     func(format string, args ...any)
	warned  map[string]bool
}

// InPod returns what to point an agent at beside a sidecar at base.
// Base URL variables that are set stand, and the others get the default routes.
func InPod(base string, origins map[string]string, environ agents.Env, say func(format string, args ...any)) agents.Sidecar {
	env := ownVariables(environ, base)
	for _, p := range providers {
		env = env.With(p.variables[0], cmp.Or(environ.Get(p.variables[0]), base+"/"+string(p.api)+p.version))
	}
	return agents.Sidecar{Routes: podRoutes{base, env, origins, say, map[string]bool{}}, URL: base, Shared: true, Variables: env}
}

func (r podRoutes) Via(api agents.API, server string) string {
	if server == "" {
		return r.env.Get(variableOf(api))
	}
	// A default route would take the gateway's key to the provider.
	if u, err := url.Parse(server); err == nil && !strings.HasPrefix(server+"/", r.base+"/") && !r.warned[u.Host] {
		r.warned[u.Host] = true
		r.say("the agent's settings name %s, and its calls there go round the sidecar; give the sidecar a route to it, and the agent that route's URL", u.Host)
	}
	return server
}

func (r podRoutes) Upstream(address string) string {
	origin, _ := byLongestPrefix(r.origins, r.base, address)
	return origin
}

func (podRoutes) Fixed(agents.API) bool         { return false }
func (podRoutes) AddHeader(_, _, _ string) bool { return false }
func (podRoutes) UseProxy(_, _ string)          {}
