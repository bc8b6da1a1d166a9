package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"agent-sidecar/proxy"
)

const (
	keyForAny    = "any"
	keyForModels = "model"

	// routeKeyPrefix, with a route's name, gives it a key without a configuration file.
	routeKeyPrefix = envPrefix + "ROUTE_KEY_"
)

func routeKeyName(route string) string {
	return routeKeyPrefix + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(route))
}

func (c *Config) findRouteKeys(environ []string) {
	for _, entry := range environ {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, routeKeyPrefix) && value != "" {
			c.routeKeys = append(c.routeKeys, name)
		}
	}
}

// holdKey sets a route's key from its variable, unless the file gave it one, and how far that key may go.
func (c *Config) holdKey(route *proxy.Route, from Route, environ []string) {
	route.KeyForAnyRequest = cmp.Or(from.KeyScope, c.KeyScope) == keyForAny
	if up := &route.Upstream; up.Key == "" && up.KeyFile == "" && !from.added {
		up.Key = strings.TrimSpace(Getenv(environ, routeKeyName(route.Name)))
	}
}

// WarnOfUnusedKeys adds a warning for each SIDECAR_ROUTE_KEY_* variable that none of the routes took.
func (c *Config) WarnOfUnusedKeys(routes []proxy.Route, environ []string) {
	for _, name := range c.routeKeys {
		if !slices.ContainsFunc(routes, func(r proxy.Route) bool {
			return routeKeyName(r.Name) == name && r.Upstream.Key == strings.TrimSpace(Getenv(environ, name))
		}) {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%q is ignored: no route of that name needs a key; that of --upstream is %s", name, routeKeyName("default")))
		}
	}
}
