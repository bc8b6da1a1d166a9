package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"agent-sidecar/proxy"
)

// Upstream is a server as the file describes it: its key is named, not held.
type Upstream struct {
	URL                        string
	KeyEnv, KeyFile, KeyHeader string
	CAFile                     string
	ForwardCredentials         bool
	AWSSign                    bool
	AWSRegion, AWSProfile      string
}

// Route is a [proxy.Route] as the file describes it.
type Route struct {
	Upstream
	// AWSFollow is no setting: it marks a route that stands in for a client's own choice of host.
	AWSFollow bool
	// Header is none either: the agent would have sent it to this server.
	Header http.Header

	Name, Prefix      string
	Fallbacks         []Upstream
	Protocol          proxy.Protocol
	Prefill           proxy.Prefill
	NoContinuation    bool
	RepeatServerTools bool
	KeyScope          string
	// added marks a route that came from an agent's settings, which must not attract a key by its name.
	added     bool
	TrustDone bool
}

// ProxyOptions returns the proxy's options, with keys taken from environ.
func (c *Config) ProxyOptions(environ []string) (proxy.Options, error) {
	options := c.Proxy
	routes := c.Routes
	if c.Upstream.URL != "" {
		only := c.Upstream
		only.Name, only.Prefix = "default", "/"
		routes = []Route{only}
	}
	if len(routes) > 0 {
		options.Routes = nil
	}
	options.Routes = slices.Clone(options.Routes)
	var errs []error
	for i := range options.Routes {
		c.holdKey(&options.Routes[i], Route{}, environ)
		errs = append(errs, c.followAgent(&options.Routes[i], environ))
	}
	resolve := func(key string, u Upstream) proxy.Upstream {
		secret := strings.TrimSpace(Getenv(environ, u.KeyEnv))
		switch {
		case u.KeyEnv == "":
			secret = ""
		case u.KeyFile != "":
			errs = append(errs, c.Invalid(key+".key_env", errors.New("give key_env or key_file, not both")))
		case secret == "":
			errs = append(errs, c.Invalid(key+".key_env", errors.New("the variable that it names is empty or not set")))
		}
		if u.AWSSign && u.AWSRegion == "" && proxy.AWSRegionOf(u.URL) == "" {
			u.AWSRegion = cmp.Or(Getenv(environ, "AWS_REGION"), Getenv(environ, "AWS_DEFAULT_REGION"))
		}
		return proxy.Upstream{
			URL: u.URL, Key: secret, KeyFile: u.KeyFile, KeyHeader: u.KeyHeader, CAFile: u.CAFile, ForwardCredentials: u.ForwardCredentials,
			AWSSign: u.AWSSign, AWSRegion: u.AWSRegion, AWSProfile: u.AWSProfile,
		}
	}
	for i, r := range routes {
		key := fmt.Sprintf("routes.%d", i)
		route := proxy.Route{
			Name: r.Name, Prefix: r.Prefix, Upstream: resolve(key, r.Upstream),
			Protocol: r.Protocol, Prefill: r.Prefill, NoContinuation: r.NoContinuation, RepeatServerTools: r.RepeatServerTools, TrustDone: r.TrustDone,
			AWSResign: c.AgentAWS, AWSFollow: r.AWSFollow, Header: r.Header, Egress: c.AgentEgress,
		}
		if route.Prefix == "" {
			route.Prefix = "/" + r.Name
		}
		for j, fallback := range r.Fallbacks {
			route.Fallbacks = append(route.Fallbacks, resolve(fmt.Sprintf("%s.fallbacks.%d", key, j), fallback))
		}
		c.holdKey(&route, r, environ)
		options.Routes = append(options.Routes, route)
	}
	return options, errors.Join(errs...)
}

// KeyVariables returns the names of the variables that hold routes' keys.
func (c *Config) KeyVariables() []string {
	names := slices.Clone(c.routeKeys)
	for _, r := range c.Routes {
		for _, u := range append([]Upstream{r.Upstream}, r.Fallbacks...) {
			if u.KeyEnv != "" {
				names = append(names, u.KeyEnv)
			}
		}
	}
	return names
}

// AddRoute adds a route under /name. Its faults are blamed on origin, if there is one.
func (c *Config) AddRoute(name, url, origin string) {
	if origin != "" && c.origins != nil {
		c.origins[fmt.Sprintf("routes.%d", len(c.Routes))] = origin
	}
	c.Routes = append(c.Routes, Route{Name: name, Upstream: Upstream{URL: url}, added: true})
}
