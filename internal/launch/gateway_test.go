package launch

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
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

func TestAPodsSidecarIsAskedWhereAURLLeads(t *testing.T) {
	sidecar := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"routes":{"/":"https://all","/anthropic":"https://one"}}`)
	}))
	defer sidecar.Close()
	routes := InPod(sidecar.URL, nil, t.Errorf)
	if one, all := routes.Upstream(routes.Via(agents.Anthropic, "")), routes.Upstream(routes.Via(agents.OpenAI, "")); one != "https://one" || all != "https://all" {
		t.Errorf("got %q and %q", one, all)
	}
}

func TestATunnelTakesOnlyTheSidecarsCallsPastTheProxy(t *testing.T) {
	serve := func(name string) *httptest.Server {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Connection", "close")
			fmt.Fprint(w, name, " got ", r.Method, " ", r.Header.Get("Proxy-Authorization"))
		}))
		t.Cleanup(server.Close)
		return server
	}
	sidecar, proxy := serve("the sidecar"), serve("the proxy")
	tunnel, err := openTunnel(sidecar.URL, "me:secret@"+proxy.Listener.Addr().String())
	if err != nil || !strings.HasPrefix(tunnel.url(), "http://me:secret@127.0.0.1:") {
		t.Fatal(tunnel, err)
	}
	defer tunnel.Close()
	for target, want := range map[string]string{sidecar.Listener.Addr().String(): "the sidecar got GET ", "model.test:443": "the proxy got CONNECT mine"} {
		conn, err := net.Dial("tcp", tunnel.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nProxy-Authorization: mine\r\n\r\nGET / HTTP/1.1\r\nHost: x\r\n\r\n", target)
		if got, _ := io.ReadAll(bufio.NewReader(conn)); !strings.Contains(string(got), want) {
			t.Errorf("for %s: %s", target, got)
		}
		_ = conn.Close()
	}
}
