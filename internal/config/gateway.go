package config

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"agent-sidecar/proxy"
)

// followAgent leads a default route to the server that the agent had before a manifest
// pointed it here. Otherwise its gateway's key would go to the provider.
func (c *Config) followAgent(route *proxy.Route, environ []string) error {
	variable, known := map[string]string{"anthropic": "ANTHROPIC", "openai": "OPENAI", "gemini": "GOOGLE_GEMINI"}[route.Name]
	variable = envPrefix + "AGENT_" + variable + "_BASE_URL"
	own := strings.TrimRight(strings.TrimSpace(Getenv(environ, variable)), "/")
	if !known || own == "" {
		return nil
	}
	switch u, err := url.Parse(own); {
	case err != nil || u.Host == "" || strings.Contains(own, "$("):
		return &Error{Origin: variable, Err: errors.New("the agent's own base URL is not a URL")}
	case "https://"+u.Host == route.Upstream.URL, "http://"+strings.Replace(u.Host, "localhost", "127.0.0.1", 1) == LocalURL(c.Listen):
		return nil
	case route.Upstream.Key != "":
		return &Error{Origin: variable, Err: fmt.Errorf("the agent's own base URL is on %s, and %s may be that server's key or the provider's; "+
			"name its server with routes or SIDECAR_UPSTREAM, or take the base URL from the agent", u.Host, routeKeyName(route.Name))}
	}
	if route.Upstream.URL = own; route.Name == "openai" {
		route.Prefix += "/v1" // OpenAI's base URLs include their version, if they have one.
	}
	return nil
}
