package launch

import (
	"testing"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
)

func TestGatewaysTellWhereAURLLeads(t *testing.T) {
	cfg := config.Default()
	routes := NewGateways(&cfg, []string{"OPENAI_BASE_URL=https://gw/api/v1"}).Sidecar("http://sc", nil)
	for address, want := range map[string]string{
		routes.Via(agents.Anthropic, ""):           "https://api.anthropic.com",
		routes.Via(agents.OpenAI, ""):              "https://gw/api/v1",
		routes.Via(agents.Other, "https://own/v2"): "https://own/v2",
		"http://sc/anthropic-2":                    "",
		"http://sc.example/anthropic":              "",
	} {
		if got := routes.Upstream(address); got != want {
			t.Errorf("%s leads to %q, want %q", address, got, want)
		}
	}
}

func TestAPodsRoutesTellWhereAURLLeads(t *testing.T) {
	routes := InPod("http://sc", map[string]string{"/": "https://all", "/anthropic": "https://one"}, nil, t.Errorf)
	if one, all := routes.Upstream(routes.Via(agents.Anthropic, "")), routes.Upstream(routes.Via(agents.OpenAI, "")); one != "https://one" || all != "https://all" {
		t.Errorf("got %q and %q", one, all)
	}
}
