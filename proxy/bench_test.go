package proxy_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/fakewarp"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/proxy"
)

// sink is an agent that takes everything at once.
type sink struct{ header http.Header }

func (s sink) Header() http.Header       { return s.header }
func (sink) Write(p []byte) (int, error) { return len(p), nil }
func (sink) WriteHeader(int)             {}
func (sink) Flush()                      {}

// relayer returns a function that relays one request, to an upstream that has a stream ready for each send.
func relayer(t testing.TB, p fakeagent.Protocol, body string, streams ...string) func() {
	var sends atomic.Int64
	upstream := sidecartest.Upstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, streams[int(sends.Add(1)-1)%len(streams)])
	}))
	opts := proxy.DefaultOptions()
	opts.Routes = []proxy.Route{{Name: "test", Prefix: "/", Upstream: proxy.Upstream{URL: upstream.URL}}}
	handler, err := proxy.New(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(handler.Close)
	return func() {
		handler.ServeHTTP(sink{http.Header{}}, httptest.NewRequest(http.MethodPost, p.Path, strings.NewReader(body)))
		if s := handler.Status().Upstreams[0]; s.State != "ok" || int(s.Failures) >= len(streams) {
			t.Fatal(s.LastError)
		}
	}
}

func allProtocols() []fakeagent.Protocol {
	return []fakeagent.Protocol{fakeagent.Anthropic(), fakeagent.Chat(), fakeagent.Responses(), fakeagent.Gemini(), fakewarp.MultiAgent()}
}

const benchEvents = 2000

func manyWords(p fakeagent.Protocol) string {
	return subject{Protocol: p}.raw(fm.Say(strings.Repeat(" word", benchEvents)))
}

// What there is belongs to the request, not to its events.
func TestAnUnbrokenStreamHardlyAllocates(t *testing.T) {
	for _, p := range allProtocols() {
		if allocs := testing.AllocsPerRun(3, relayer(t, p, p.Request("hi"), manyWords(p))); allocs > benchEvents/2 {
			t.Errorf("%s: %v allocations for a request of %d events", p.Name, allocs, benchEvents)
		}
	}
}

// BenchmarkEvent leaves out the system calls, which are most of a real event's cost.
func BenchmarkEvent(b *testing.B) {
	for _, p := range allProtocols() {
		b.Run(p.Name, func(b *testing.B) {
			relay := relayer(b, p, p.Request("hi"), manyWords(p))
			b.ReportAllocs()
			for b.Loop() {
				relay()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/benchEvents, "ns/event")
		})
	}
}
