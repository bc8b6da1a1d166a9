package probe

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

const (
	answer    = "An index keeps the keys in order, so a read can skip most rows. Each write must then update it too."
	arguments = `{"path":"note.txt","content":"Friday at ten."}`
)

func options(t *testing.T, protocol proxy.Protocol, model http.Handler) Options {
	t.Helper()
	server, err := fakemodel.Serve(model)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return Options{
		Proxy: proxy.DefaultOptions(), Route: proxy.Route{Name: "test", Upstream: proxy.Upstream{URL: server.URL}},
		Protocol: protocol, Model: "small", Key: "secret", Prices: new(price.List),
		Tasks: []Task{Prose, Tool}, Cuts: 8, MaxTokens: 500, Progress: func(Trial) {},
	}
}

func obedient(r fakemodel.Request) fakemodel.Turn {
	if gjson.GetBytes(r.Body, "tools").Exists() {
		return fakemodel.Say(answer).Call("write_file", arguments).Resuming()
	}
	return fakemodel.Say(answer).Resuming()
}

func TestAnObedientModelRecoversInEveryProtocol(t *testing.T) {
	t.Parallel()
	for protocol, api := range protocols {
		t.Run(string(protocol), func(t *testing.T) {
			t.Parallel()
			model := fakemodel.Func(obedient)
			o := options(t, protocol, model)
			o.Extra = `{"temperature": 0.25}`
			report, err := Run(t.Context(), o)
			if err != nil || len(report.Trials) != o.Cuts {
				t.Fatalf("%d trials, %v", len(report.Trials), err)
			}
			for _, trial := range report.Trials {
				if trial.Before+trial.After != answer || trial.Damage != "" || trial.Task == Tool && trial.Arguments != arguments {
					t.Errorf("%+v", trial)
				}
			}
			total := report.Summary[2]
			if total.Outcomes[Exact] == 0 || total.Outcomes[Failed]+total.Outcomes[AskedAgain] > 0 || total.Cut.Tokens <= total.Whole.Tokens {
				t.Errorf("%+v", total)
			}
			first := model.Requests()[0]
			if !strings.HasSuffix(first.Header.Get(api.keyHeader), "secret") || gjson.GetBytes(first.Body, "temperature").Num != 0.25 {
				t.Errorf("sent %v %s", first.Header, first.Body)
			}
		})
	}
}

func TestEachCutHasABudgetOfItsOwn(t *testing.T) {
	t.Parallel()
	o := options(t, proxy.ProtocolChat, fakemodel.Func(func(r fakemodel.Request) fakemodel.Turn {
		if _, quoted := r.Said(); quoted != "" {
			return fakemodel.Say("Let us talk of something else.")
		}
		return fakemodel.Say(answer)
	}))
	o.Tasks, o.Cuts, o.Proxy.MaxRecoveryAttempts = []Task{Prose}, 3*len(prompts[Prose]), 1
	report, err := Run(t.Context(), o)
	if err != nil || report.Summary[0].Outcomes[Failed] <= len(prompts[Prose]) {
		t.Fatalf("%+v, %v", report.Summary, err)
	}
	for _, trial := range report.Trials {
		if len(trial.Recoveries) != 1 {
			t.Errorf("%+v", trial)
		}
	}
}

func TestARefusalStopsTheProbeWithTheServersWords(t *testing.T) {
	t.Parallel()
	model := fakemodel.Script(fakemodel.Refuse(401).Body(`{"error":{"message":"no such key\u001b[2J"}}`))
	_, err := Run(t.Context(), options(t, proxy.ProtocolChat, model))
	if err == nil || !strings.Contains(err.Error(), "401: no such key") || strings.Contains(err.Error(), "\x1b") || len(model.Requests()) != 1 {
		t.Errorf("%d requests, %q", len(model.Requests()), err)
	}
}

func TestAURLMayHaveTheVersion(t *testing.T) {
	t.Parallel()
	for suffix, want := range map[string]string{"/api": "/api/v1/chat/completions", "/api/v1/": "/api/v1/chat/completions", "/v1beta/openai": "/v1beta/openai/chat/completions"} {
		model := fakemodel.Func(obedient)
		o := options(t, proxy.ProtocolChat, model)
		o.Route.Upstream.URL, o.Cuts = o.Route.Upstream.URL+suffix, 1
		if _, err := Run(t.Context(), o); err != nil || model.Requests()[0].Path != want {
			t.Errorf("%s: asked %s, %v", suffix, model.Requests()[0].Path, err)
		}
	}
}

func TestDamageIsReported(t *testing.T) {
	t.Parallel()
	o := options(t, proxy.ProtocolChat, fakemodel.Func(func(fakemodel.Request) fakemodel.Turn {
		return fakemodel.Say(answer).Call("write_file", `{"path":`).Resuming()
	}))
	o.Tasks, o.Cuts = []Task{Tool}, 4
	report, err := Run(t.Context(), o)
	if text := report.Text(false); err != nil || report.Damaged() == 0 || !strings.Contains(text, "DAMAGED") {
		t.Errorf("%v\n%s", err, text)
	}
}

func TestTextThatTheModelNeverSentIsDamage(t *testing.T) {
	sent := []Recovery{{Text: "the keys in order.\n<answer_complete/>", Delivered: true}}
	for after, damaged := range map[string]bool{" in order.": false, " in": true, " order in order.": true, ".\n<answer_complete/>": true} {
		if got := (Trial{After: after, Recoveries: sent}).damage(proxy.Result{}); damaged != (got != "") {
			t.Errorf("after the cut came %q: %q", after, got)
		}
	}
}

func TestAnEventWithoutItsBlankLineWasNeverDelivered(t *testing.T) {
	const event = `data: {"choices":[{"delta":{"content":"a"}}]}`
	for _, end := range []string{"\n", "\r\n"} {
		if text, _ := protocols[proxy.ProtocolChat].read([]byte(event + end + end + event + end)); text != "a" {
			t.Errorf("with %q: %q", end, text)
		}
	}
}
