package launch

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
)

// podRoutes are those of a sidecar in another container, which its operator has chosen. They implement [agents.Routes].
type podRoutes struct {
	base string
	env  []string
	say  func(format string, args ...any)
	// origins maps each route's prefix to its server's origin.
	origins func() map[string]string
	warned  map[string]bool
}

// InPod returns what to point an agent at beside a sidecar at base.
// Base URL variables that are set stand, and the others get the default routes.
func InPod(base string, environ []string, say func(format string, args ...any)) agents.Sidecar {
	env := slices.Clone(environ)
	for _, p := range providers() {
		if config.Getenv(environ, p.variables[0]) == "" {
			env = append(without(env, p.variables[0]), p.variables[0]+"="+base+"/"+p.route+p.version)
		}
	}
	env = Environment(env, base, nil, nil)
	origins := sync.OnceValue(func() map[string]string {
		var reply struct{ Routes map[string]string }
		client := http.Client{Transport: new(http.Transport), Timeout: 5 * time.Second}
		defer client.CloseIdleConnections()
		// Without an answer they are unknown.
		if resp, err := client.Post(base+"/_sidecar/routes", "", nil); err == nil {
			defer resp.Body.Close()
			_ = json.NewDecoder(resp.Body).Decode(&reply)
		}
		return reply.Routes
	})
	routes := podRoutes{base: base, env: env, say: say, origins: origins, warned: map[string]bool{}}
	return agents.Sidecar{Routes: routes, URL: base, Shared: true, Env: env}
}

func (r podRoutes) Via(api agents.API, server string) string {
	if server == "" {
		return config.Getenv(r.env, variableOf(api))
	}
	// A default route would take the gateway's key to the provider.
	if u, err := url.Parse(server); err == nil && !strings.HasPrefix(server+"/", r.base+"/") && !r.warned[u.Host] {
		r.warned[u.Host] = true
		r.say("the agent's settings name %s, and its calls there go round the sidecar; give the sidecar a route to it, and the agent that route's URL", u.Host)
	}
	return server
}

func (r podRoutes) Upstream(address string) string {
	origin, _ := byLongestPrefix(r.origins(), r.base, address)
	return origin
}

func (podRoutes) Fixed(agents.API) bool         { return false }
func (podRoutes) AddHeader(_, _, _ string) bool { return false }
func (podRoutes) UseProxy(_, _ string)          {}
