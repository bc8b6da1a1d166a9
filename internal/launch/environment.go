// Package launch prepares an agent's start: its routes, its environment and its conversation.
package launch

import (
	"cmp"
	"slices"

	"agent-sidecar/internal/agents"
)

// urlVariable tells the agent and its hooks where the sidecar is.
const urlVariable = "SIDECAR_URL"

// provider is a family of SDKs that read their base URL from the environment.
type provider struct {
	api       agents.API
	variables []string // the first that is set wins
	// version is the end of the base URL, where the SDKs do not add it themselves.
	version string
}

var providers = []provider{
	{agents.Anthropic, []string{"ANTHROPIC_BASE_URL"}, ""},
	{agents.OpenAI, []string{"OPENAI_BASE_URL", "OPENAI_API_BASE"}, "/v1"},
	{agents.Gemini, []string{"GOOGLE_GEMINI_BASE_URL"}, ""},
}

// variableOf takes any other API for OpenAI's, which is the one that other providers speak.
func variableOf(api agents.API) string {
	i := slices.IndexFunc(providers, func(p provider) bool { return p.api == cmp.Or(api, agents.OpenAI) })
	return providers[i].variables[0]
}

// ownVariables tell an agent where the sidecar is, and keep its calls there from going to a proxy.
func ownVariables(environ agents.Env, base string) agents.Env {
	env := agents.Env{urlVariable + "=" + base}
	if slices.ContainsFunc([]string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"},
		func(name string) bool { return environ.Get(name) != "" }) {
		for name, other := range map[string]string{"NO_PROXY": "no_proxy", "no_proxy": "NO_PROXY"} {
			env = env.With(name, agents.NoProxy(cmp.Or(environ.Get(name), environ.Get(other)), base))
		}
	}
	return env
}

// WithoutOuterSidecar removes what an enclosing `sidecar run` set, which an inner one would take for its own settings.
func WithoutOuterSidecar(environ agents.Env) agents.Env {
	if environ.Get(urlVariable) == "" {
		return environ
	}
	return environ.Without("SIDECAR_ADMIN_LISTEN", "SIDECAR_RUN_ID", "SIDECAR_DECLARATIONS_FILE")
}
