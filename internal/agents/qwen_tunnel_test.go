package agents

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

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
	if err != nil || !strings.HasPrefix(tunnel, "http://me:secret@127.0.0.1:") {
		t.Fatal(tunnel, err)
	}
	for target, want := range map[string]string{sidecar.Listener.Addr().String(): "the sidecar got GET ", "model.test:443": "the proxy got CONNECT mine"} {
		conn, err := net.Dial("tcp", hostOf(tunnel))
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
