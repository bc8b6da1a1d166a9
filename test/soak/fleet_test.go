//go:build linux

package soak_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeaws"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// route has an upstream for each scheme; the second is a fallback.
type route struct {
	name     string
	schemes  []string
	restarts bool
	// signs marks a route whose upstream checks the signature of every call to Bedrock.
	signs bool
}

func routes() []route {
	return []route{
		{name: "steady-http", schemes: []string{"http"}},
		{name: "steady-h2c", schemes: []string{"h2c"}, signs: true},
		{name: "http", schemes: []string{"http"}, restarts: true, signs: true},
		{name: "h2c", schemes: []string{"h2c"}, restarts: true},
		{name: "pair", schemes: []string{"h2c", "http"}, restarts: true},
	}
}

// fleet is the upstreams of all routes.
type fleet struct {
	t        *testing.T
	handlers []http.Handler  // of the servers
	routes   strings.Builder // as YAML
	servers  []*fakemodel.Server
	restless []int // the servers that restart, in turn
	pools    int   // how many take first sends over HTTP/1.1

	restarting sync.Mutex
	restarts   int
}

func startFleet(t *testing.T, model http.Handler) *fleet {
	f := &fleet{t: t}
	for _, r := range routes() {
		fmt.Fprintf(&f.routes, "  - name: %s\n    aws_sign: %t\n", r.name, r.signs)
		handler := model
		if r.signs {
			guarded := http.NewServeMux()
			guarded.Handle("/", model)
			guarded.Handle("/model/", fakeaws.Dummy().Guard(model))
			handler = guarded
		}
		for i, scheme := range r.schemes {
			server := sidecartest.Upstream(t, handler)
			fmt.Fprintf(&f.routes, []string{"    url: %s://%s\n", "    fallbacks: [{url: '%s://%s'}]\n"}[i], scheme, server.Address())
			if r.restarts {
				f.restless = append(f.restless, len(f.servers))
			}
			if i == 0 && scheme == "http" {
				f.pools++
			}
			f.servers, f.handlers = append(f.servers, server), append(f.handlers, handler)
		}
	}
	return f
}

func (f *fleet) config() string {
	path := filepath.Join(f.t.TempDir(), "sidecar.yaml")
	if err := os.WriteFile(path, []byte("routes:\n"+f.routes.String()), 0o600); err != nil {
		f.t.Fatal(err)
	}
	return path
}

// restartNext has the next upstream crash and come back, unless one is down already.
func (f *fleet) restartNext() {
	if f.restarting.TryLock() {
		defer f.restarting.Unlock()
		// Both shorter and longer than the first backoff.
		f.restart(f.restless[f.restarts%len(f.restless)], time.Duration(f.restarts%3)*300*time.Millisecond)
		f.restarts++
	}
}

// dropConnections empties the sidecar's pools.
func (f *fleet) dropConnections() {
	for i := range f.servers {
		f.restart(i, 0)
	}
}

func (f *fleet) restart(i int, down time.Duration) {
	f.servers[i].Close()
	time.Sleep(down)
	// Some connection may have been given the port meanwhile.
	for deadline := time.Now().Add(sidecartest.Patience); ; time.Sleep(50 * time.Millisecond) {
		server, err := fakemodel.ServeAt(f.servers[i].Address(), f.handlers[i])
		if err == nil {
			f.servers[i] = server
			f.t.Cleanup(server.Close)
			return
		}
		if time.Now().After(deadline) {
			f.t.Errorf("restart an upstream: %v", err)
			return
		}
	}
}
