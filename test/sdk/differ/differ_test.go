// Package differ_test checks that no client is worse off with the sidecar. It plays each fault
// script twice to the same official SDK, directly and through the sidecar at its default settings.
package differ_test

import (
	"context"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"agent-sidecar/proxy"
	"agent-sidecar/test/sdk/clients"
)

var (
	seeds     = flag.Int("seeds", 250, "how many seeded scripts each Go SDK plays")
	firstSeed = flag.Int("first-seed", 1, "the seed of the first")
)

// scripts returns the named scripts, and some seeded ones with no wait over longest.
func scripts(seeded int, longest time.Duration) []script {
	all := namedScripts()
	for i := range seeded {
		all = append(all, seededScript(*firstSeed+i, longest))
	}
	return all
}

// The Go SDKs run on a fake clock, so scripts that last hours take no time.
func TestGoSDKsAreNoWorseOff(t *testing.T) {
	t.Parallel()
	log.SetOutput(io.Discard) // Google's SDK logs each broken stream
	for api, sdk := range clients.Go {
		t.Run(api, func(t *testing.T) {
			for _, s := range scripts(*seeds, time.Hour) {
				t.Run(s.name, func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						if worse := inMemory(t, api, sdk).compare(s); worse != "" {
							t.Error(worse)
						}
					})
				})
			}
		})
	}
}

// inMemory puts a model and a proxy on a network of pipes, where the fake clock can run.
func inMemory(t *testing.T, api string, sdk clients.SDK) trial {
	hosts := map[string]*bufconn.Listener{"model:80": bufconn.Listen(32 << 10), "sidecar:80": bufconn.Listen(32 << 10)}
	dial := func(ctx context.Context, _, address string) (net.Conn, error) { return hosts[address].DialContext(ctx) }

	opts := proxy.DefaultOptions()
	opts.Routes = []proxy.Route{{Name: "model", Prefix: "/", Upstream: proxy.Upstream{URL: "http://model"}}}
	opts.Dial = dial
	sidecar, err := proxy.New(opts)
	if err != nil {
		t.Fatal(err)
	}
	upstream, model := newUpstream()
	t.Cleanup(func() { time.Sleep(time.Hour) }) // lets what was left waiting end
	for address, handler := range map[string]http.Handler{"model:80": model, "sidecar:80": sidecar} {
		server := &http.Server{Handler: handler}
		go func() { _ = server.Serve(hosts[address]) }()
		t.Cleanup(func() { _ = server.Close() })
	}
	t.Cleanup(sidecar.Close)

	client := &http.Client{Transport: &http.Transport{DialContext: dial}}
	return trial{api: api, upstream: upstream, direct: "http://model", sidecar: "http://sidecar", ask: func(c clients.Call) clients.Result {
		// Without a time-out these SDKs wait for ever. A deadline would be stated to the server.
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		defer time.AfterFunc(24*time.Hour, cancel).Stop()
		return sdk(ctx, client, c)
	}}
}
