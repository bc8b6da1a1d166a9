package proxy_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

func notStreaming(p fakeagent.Protocol) string {
	return strings.Replace(p.Request("hi"), `"stream":true`, `"stream":false`, 1)
}

// listen returns when the headers came, the longest silence after them, and the body.
func (r *rig) listen(p fakeagent.Protocol, body string, header ...string) (headers, silence time.Duration, all string) {
	r.t.Helper()
	began := time.Now()
	resp, err := r.open(r.t.Context(), http.MethodPost, p.Path, body, header...)
	if err != nil {
		r.t.Fatal(err)
	}
	defer resp.Body.Close()
	headers = time.Since(began)
	for buf := make([]byte, 4096); err == nil; {
		var n int
		waiting := time.Now()
		n, err = resp.Body.Read(buf)
		silence, all = max(silence, time.Since(waiting)), all+string(buf[:n])
	}
	return headers, silence, all
}

// slowJSON sends a 200 at once, a space every second, and at last the body.
func slowJSON(seconds int, bodies ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		body := bodies[0]
		if len(bodies) > 1 {
			bodies = bodies[1:]
		}
		w.Header().Set("Content-Type", "application/json")
		for range seconds {
			_, _ = io.WriteString(w, " ")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(time.Second)
		}
		_, _ = io.WriteString(w, body)
	}
}

func TestAStatusBelongsToTheUpstream(t *testing.T) {
	p := fakeagent.Chat()
	story(t, "a slow refusal arrives as it was sent", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Refuse(400).After(32*time.Second))).ask(p)
		equal(t, "reply", []any{got.status, got.header.Get("Request-Id")}, []any{400, "req_1"})
	})
	story(t, "so do refusals with long waits between them", func(t *testing.T) {
		limited := fm.Refuse(429).Header("Retry-After", "11")
		r := newRig(t, fm.Script(limited, limited, limited, limited, fm.Say(sentence)))
		got := r.ask(p)
		equal(t, "reply", []any{got.status, got.header.Get("Retry-After")}, []any{429, "11"})
		whole(t, r.ask(p), sentence)
	})
	story(t, "a wait that would use up the client's time-out is left to the client", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Refuse(429).Header("Retry-After", "11"))).ask(p, "X-Stainless-Timeout", "20")
		equal(t, "reply", []any{got.status, got.decided()}, []any{429, "rate_limited:none/not_recoverable/client_timeout"})
	})
	story(t, "a healthy 200 goes on after 2 s, and the agent hears of life while reasoning is held", func(t *testing.T) {
		model := fm.Script(fm.Think(strings.Repeat("hm ", 25)).Paced(time.Second).Say(sentence))
		headers, silence, _ := newRig(t, model).listen(p, p.Request("hi"))
		equal(t, "headers and longest silence", []time.Duration{headers, silence}, []time.Duration{2 * time.Second, 2 * time.Second})
		equal(t, "sends", len(model.Requests()), 1)
	})
	story(t, "the same holds for an answer that is one JSON value, which can still be retried", func(t *testing.T) {
		headers, silence, body := newRig(t, slowJSON(25, `{"id":"cu`, `{"id":"whole"}`)).listen(p, notStreaming(p))
		equal(t, "answer", strings.TrimSpace(body), `{"id":"whole"}`)
		if headers != 2*time.Second || silence > 3*time.Second {
			t.Errorf("headers after %v, longest silence %v", headers, silence)
		}
	})
	story(t, "if that answer never comes whole, the connection breaks as it would directly", func(t *testing.T) {
		got := newRig(t, slowJSON(3, `{"id":"cu`)).do(http.MethodPost, p.Path, notStreaming(p))
		if got.broken == nil || !strings.Contains(got.body, "not whole JSON") {
			t.Errorf("the agent got %v: %s", got.broken, got.body)
		}
	})
	for name, model := range map[string]http.Handler{
		"late":             fm.Script(fm.Raw(`{"id":"whole"}`).Header("Content-Type", "application/json").After(40 * time.Second)),
		"slowly":           slowJSON(40, `{"id":"whole"}`),
		"under SSE's type": fm.Script(fm.Raw(`{"id":"whole"}`)),
	} {
		story(t, "a stream request may be answered with one JSON value, "+name, func(t *testing.T) {
			got := newRig(t, model).do(http.MethodPost, p.Path, p.Request("hi"))
			equal(t, "answer and decisions", strings.TrimSpace(got.body)+got.decided(), `{"id":"whole"}`)
		})
	}
}

func TestASlowCallIsNotADeadOne(t *testing.T) {
	p := fakeagent.Anthropic()
	for name, c := range map[string]struct {
		option time.Duration
		header []string
		want   time.Duration
	}{
		"an hour by default":             {0, nil, time.Hour},
		"what the client states":         {0, []string{"X-Stainless-Timeout", "7200"}, 2 * time.Hour},
		"or states as Google's SDKs do":  {0, []string{"X-Server-Timeout", "90"}, 90 * time.Second},
		"the option, before all of that": {time.Minute, []string{"X-Stainless-Timeout", "7200"}, time.Minute},
	} {
		set := func(o *proxy.Options) { o.ResponseTimeout = c.option }
		story(t, "pings get "+name, func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Fail(fm.Pings), fm.Say(sentence)), set).ask(p, c.header...)
			whole(t, got, sentence)
			equal(t, "the first attempt's length", got.attempts[0].End.Sub(got.attempts[0].Start), c.want)
		})
		story(t, "a non-streaming call gets "+name+", and is not sent again", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Say(sentence).After(3*time.Hour)), set).do(http.MethodPost, p.Path, notStreaming(p), c.header...)
			equal(t, "reply", []any{got.status, got.decided(), got.result.End.Sub(got.request.Start)}, []any{504, "stall:none/not_recoverable/timed_out", c.want})
			contains(t, "the remedy", got.body, "--response-timeout")
		})
	}
	story(t, "an SDK's short time-out for headers does not end a stream that pings", func(t *testing.T) {
		turn := fm.Turn{}.Pause(15 * time.Second).Ping().Pause(15 * time.Second).Ping().Say(sentence)
		equal(t, "decisions", newRig(t, fm.Script(turn)).ask(p, "X-Stainless-Lang", "js", "X-Stainless-Timeout", "20").decided(), "")
	})
	story(t, "a client that allows an hour may be sent nothing for minutes", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Turn{}.Pause(6*time.Minute).Say(sentence))).ask(p, "X-Stainless-Timeout", "3600")
		equal(t, "decisions", got.decided(), "")
	})
}

func TestTheAgentsRetriesAddToOurs(t *testing.T) {
	p := fakeagent.Anthropic()
	for name, turn := range map[string]fm.Turn{"thinking": fm.Think("Look.").Then(fm.Reset), "text": fm.Say(start).Then(fm.Reset)} {
		story(t, "when every stream is cut in "+name, func(t *testing.T) {
			model := fm.Script(turn)
			r := newRig(t, model)
			for range 3 {
				r.ask(p)
			}
			equal(t, "sends", len(model.Requests()), 6)
		})
	}
	story(t, "also after a wait of over a minute that the upstream asked for", func(t *testing.T) {
		model := fm.Script(fm.Refuse(429).Header("Retry-After", "90"))
		r := newRig(t, model)
		r.ask(p)
		time.Sleep(91 * time.Second)
		r.ask(p)
		equal(t, "sends", len(model.Requests()), 5)
	})
}
