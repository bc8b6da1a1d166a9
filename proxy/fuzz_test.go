package proxy_test

import (
	"net/http"
	"testing"
	"testing/synctest"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

// fuzzRelay sends any request, and answers it with any two streams. The loop
// survives a panic, so the test looks for one in the record.
func fuzzRelay(f *testing.F, path, request string, streams ...string) {
	for _, stream := range streams {
		f.Add(request, stream[:len(stream)*2/3], stream)
		f.Add(request[:len(request)/2], stream[:len(stream)/2], stream[len(stream)/2:])
	}
	f.Fuzz(func(t *testing.T, request, first, second string) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, fm.Script(fm.Raw(first), fm.Raw(second)), func(o *proxy.Options) { o.Routes[0].Prefill = proxy.PrefillLlamaCpp })
			got := r.do(http.MethodPost, path, request)
			if got.result.Stack != "" || got.result.Outcome == "" || len(got.attempts) > 4 {
				t.Errorf("%d sends, then %+v\n%s", len(got.attempts), got.result.Failure, got.result.Stack)
			}
		})
	})
}

func fuzzModel(f *testing.F, p fakeagent.Protocol) {
	s := subject{Protocol: p}
	fuzzRelay(f, p.Path, p.Request("hi"),
		s.raw(fm.Say(sentence)), s.raw(fm.Think("Look.").Say(start).Call("write", arguments)), s.raw(fm.Say(start).Then(fm.Overload)))
}

func FuzzAnthropic(f *testing.F) { fuzzModel(f, fakeagent.Anthropic()) }

func FuzzChat(f *testing.F) { fuzzModel(f, fakeagent.Chat()) }

func FuzzEventSource(f *testing.F) {
	fuzzRelay(f, "/mcp", `[{"jsonrpc":"2.0","id":1,"method":"ping"}]`,
		"id: 1\nretry: 9\ndata:\n\n: hi\nid: 2\ndata: {\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}\n\n")
}
