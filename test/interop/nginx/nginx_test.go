//go:build interop

// Package nginx_test puts a real nginx, found on PATH, between the sidecar and the
// model, over TLS and HTTP/2. It takes a little over a minute, mostly asleep.
package nginx_test

import (
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/sidecartest"
)

var binary sidecartest.Binary

func TestMain(m *testing.M) { os.Exit(sidecartest.Main(m, &binary)) }

// Two stories sleep for a minute, so all run at once, however low -parallel is.
func TestNginx(t *testing.T) {
	var stories sync.WaitGroup
	defer stories.Wait()
	for name, story := range map[string]func(*testing.T){
		"a reload lets streams finish":               reloadIsHarmless,
		"a reload that ends streams is recovered":    hastyReloadIsRecovered,
		"a kill is recovered":                        killIsRecovered,
		"busy agents notice no reload and no kill":   busyAgentsNoticeNothing,
		"a private CA is not trusted unless named":   unknownCAIsRefused,
		"parked requests survive an outage of 60 s":  outageIsSurvived,
		"slow senders are cut off within the minute": slowSendersAreCutOff,
	} {
		stories.Go(func() { t.Run(name, story) })
	}
}

func reloadIsHarmless(t *testing.T) {
	r := newRig(t, directives{})
	r.halfAnswered(1)
	r.nginx.reload()
	r.ask(fakeagent.Anthropic(), false, 1)
	r.goOn()
	r.agents.Wait()

	sends := r.model.Requests()
	if old, fresh := sends[0].Header.Get("X-Front-Worker"), sends[len(sends)-1].Header.Get("X-Front-Worker"); old == fresh {
		t.Errorf("worker %s served both before and after the reload", old)
	}
	r.logged("recovery=resume", 0)
}

func hastyReloadIsRecovered(t *testing.T) {
	r := newRig(t, directives{main: "worker_shutdown_timeout 200ms;"})
	r.halfAnswered(2)
	r.nginx.reload()
	r.agents.Wait()
	r.logged("recovery=resume attempt=1/3", len(protocols()))
	r.logged(`"msg":"request recovered"`, len(protocols()))
}

func killIsRecovered(t *testing.T) {
	r := newRig(t, directives{})
	r.halfAnswered(2)
	r.nginx.kill()
	r.nginx.start()
	r.agents.Wait()
	r.logged("recovery=resume attempt=1/3", len(protocols()))
	r.logged(`"msg":"request recovered"`, len(protocols()))
}

func busyAgentsNoticeNothing(t *testing.T) {
	// nginx also retires a connection by GOAWAY after so many requests.
	r := newRig(t, directives{server: "keepalive_requests 50;"})
	stop := r.keepAsking()
	defer stop()
	progress := func() {
		goal := r.asked.Load() + 100
		waitUntil(t, "the agents have got on", func() bool { return r.asked.Load() > goal || t.Failed() })
	}
	for range 3 {
		progress()
		r.nginx.reload()
		progress()
		r.nginx.kill()
		r.nginx.start()
	}
	progress()
	stop()
	r.agents.Wait()
	t.Logf("%d requests, %d recoveries", r.asked.Load(), strings.Count(r.sidecar.Log(), "; recovering:"))
}

func unknownCAIsRefused(t *testing.T) {
	r := newRig(t, directives{})
	wary := binary.Serve(t, nil, "--upstream", r.nginx.url())
	p := fakeagent.Anthropic()
	code, body, err := post(wary.URL+p.Path, p.Request("Hello."), http.Header{})
	if err != nil || code != http.StatusBadGateway || !strings.Contains(body, "certificate") || len(r.model.Requests()) > 0 {
		t.Errorf("got %d %s, %v", code, body, err)
	}
	wary.WaitLog("reason=not_recoverable attempt=0/3")
}

func outageIsSurvived(t *testing.T) {
	r := newRig(t, directives{})
	r.halfAnswered(2)
	r.nginx.kill()
	for _, p := range protocols() {
		r.agents.Go(func() {
			// No upstream has given these a 200, so they cannot be sent a keep-alive.
			if answer := r.ask(p, false, 1); answer.KeepAlives != 0 {
				t.Errorf("the %s agent got a status before the upstream gave one", p.Name)
			}
		})
	}
	all := 2 * len(protocols())
	r.waitAll("parked", all)
	time.Sleep(time.Minute)
	r.waitAll("parked", all)

	r.nginx.start()
	r.agents.Wait()
	r.logged(`"msg":"request recovered"`, all)
	r.logged("not recovering", 0)
}
