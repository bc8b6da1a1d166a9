package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		name, method, path string
		header             []string
		status             int
	}{
		{"a web page", "POST", "/test/v1/messages", []string{"Origin", "https://page.example"}, 403},
		{"a web page at the control routes", "POST", "/_sidecar/shutdown", []string{"Sec-Fetch-Site", "cross-site"}, 403},
		{"CONNECT", "CONNECT", "/test/", nil, 405},
		{"a way out of the base path", "GET", "/test/%2e%2e/admin", nil, 400},
		{"a path with no route", "POST", "/testing/v1/messages", nil, 404},
		{"a WebSocket of a client that falls back", "GET", "/test/v1/responses", []string{"Connection", "Upgrade", "Upgrade", "websocket", "Originator", "codex_exec"}, 426},
	} {
		story(t, c.name, func(t *testing.T) {
			model := fm.Script(fm.Say(sentence))
			r := newRig(t, model, func(o *proxy.Options) { o.Routes[0].Prefix, o.Control = "/test", model })
			equal(t, "status and sends", []int{r.do(c.method, c.path, "", c.header...).status, len(model.Requests())}, []int{c.status, 0})
		})
	}
}

func TestWebSockets(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, rw, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.CopyN(conn, rw, 5)
	})
	upgrade := []string{"Connection", "Upgrade", "Upgrade", "websocket"}
	for path, reported := range map[string]bool{"/graphql": false, "/v1/responses": true} {
		story(t, "pass through at "+path, func(t *testing.T) {
			r := newRig(t, echo)
			resp, err := r.open(t.Context(), http.MethodGet, path, "", upgrade...)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			_, _ = io.WriteString(resp.Body.(io.Writer), "hello")
			got := make([]byte, 5)
			_, _ = io.ReadFull(resp.Body, got)
			equal(t, "echo", string(got), "hello")
			equal(t, "reported as unseen model calls", r.last() != nil && r.last().request.WebSocket, reported)
		})
	}
	story(t, "a handshake that the upstream refuses is reported as failed", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Refuse(http.StatusUnauthorized))).do(http.MethodGet, "/v1/responses", "", upgrade...)
		equal(t, "reply and record", []any{got.status, got.result.Status, got.result.Outcome}, []any{401, 401, proxy.OutcomeFailed})
	})
	story(t, "can be refused on a model's path", func(t *testing.T) {
		got := newRig(t, echo, func(o *proxy.Options) { o.RefuseUncounted = true }).do(http.MethodGet, "/v1/responses", "", upgrade...)
		equal(t, "status", got.status, http.StatusUpgradeRequired)
		contains(t, "body", got.body, "run limit")
	})
}

func TestLimits(t *testing.T) {
	p := fakeagent.Anthropic()
	limits := func(o *proxy.Options) {
		o.MaxRequestBytes, o.MaxEventBytes, o.MaxBufferedBytes = 100<<10, 100<<10, 1<<20
	}
	story(t, "all that is under them is recoverable", func(t *testing.T) {
		word := strings.Repeat("x", 99<<10)
		whole(t, newRig(t, fm.Script(fm.Say(word).Then(fm.Reset), fm.Say(word+" more").Resuming()), limits).post(p, p.Request(word)), word+" more")
	})
	for name, body := range map[string][]string{
		"a request":            {p.Request(strings.Repeat("x", 100<<10))},
		"a compressed request": {compress("gzip", p.Request(strings.Repeat("x", 10<<20))), "Content-Encoding", "gzip"},
	} {
		story(t, name, func(t *testing.T) {
			got := newRig(t, fm.Script(), limits).post(p, body[0], body[1:]...)
			equal(t, "status", got.status, http.StatusRequestEntityTooLarge)
			contains(t, "body", got.body, `"request_too_large","message":"agent-sidecar: the request is over the limit of 100 KiB (max_request_bytes)"`)
		})
	}
	story(t, "an event", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Say(strings.Repeat("x", 101<<10))), limits).ask(p)
		equal(t, "decisions", got.decided(), "limit:none/not_recoverable")
		contains(t, "error", got.err.Error(), "max_event_bytes")
	})
	story(t, "all buffered bytes together", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Say(start).Pause(time.Minute)), limits)
		large := p
		large.Request = func(string) string { return p.Request(strings.Repeat("x", 90<<10)) }
		for range 11 {
			r.watch(large)()
		}
		got := r.ask(large)
		equal(t, "status", got.status, http.StatusServiceUnavailable)
		contains(t, "body", got.body, "max_buffered_bytes")
		time.Sleep(2 * time.Minute)
		whole(t, r.ask(large), start)
	})
	story(t, "a hold that fills them is released, not failed", func(t *testing.T) {
		whole(t, newRig(t, fm.Script(fm.Think(strings.Repeat("thought ", 5000)).Say(start)), limits).ask(p), start)
	})
	// Under a hold, the write that is stuck comes after the upstream has finished.
	for _, hold := range []time.Duration{0, time.Minute} {
		story(t, "an agent that never reads is let go, with a hold of "+hold.String(), func(t *testing.T) {
			r := newRig(t, fm.Script(fm.Say(strings.Repeat("word ", 5000))), func(o *proxy.Options) { o.Hold = hold })
			resp, err := r.open(t.Context(), http.MethodPost, p.Path, p.Request("hi"))
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			time.Sleep(11 * time.Minute)
			equal(t, "outcome", r.last().result.Outcome, proxy.OutcomeCancelled)
			equal(t, "turn over", r.last().result.TurnOver, false)
		})
	}
}

func TestAnAgentsTimeToReadCountsFromTheWriteThatSticks(t *testing.T) {
	story(t, "it stops reading after eight minutes", func(t *testing.T) {
		p := fakeagent.Chat()
		r := newRig(t, fm.Script(fm.Say(strings.Repeat("word ", 5000)).Paced(time.Second/4)))
		resp, err := r.open(t.Context(), http.MethodPost, p.Path, p.Request("hi"))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		for buf, start := make([]byte, 4<<10), time.Now(); time.Since(start) < 8*time.Minute && err == nil; {
			_, err = resp.Body.Read(buf)
		}
		time.Sleep(9 * time.Minute)
		equal(t, "requests in flight", len(r.proxy.Status().Requests), 1)
		time.Sleep(5 * time.Minute)
		equal(t, "requests in flight later", len(r.proxy.Status().Requests), 0)
	})
}

func TestAGatewayMayPassOnAnotherProtocolsFinishReason(t *testing.T) {
	for reason, want := range map[string][]bool{"end_turn": {true, false}, "max_tokens": {false, true}} {
		story(t, reason, func(t *testing.T) {
			r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				_, _ = io.WriteString(w, `{"choices":[{"message":{"content":"Hello"},"finish_reason":"`+reason+`"}]}`)
			}))
			got := r.do(http.MethodPost, fakeagent.Chat().Path, `{"messages":[]}`).result
			equal(t, "turn over, and cut short", []bool{got.TurnOver, got.CutShort}, want)
		})
	}
}

func TestAWriterThatCannotFlushIsNoHangUp(t *testing.T) {
	story(t, "the answer is whole", func(t *testing.T) {
		p, w := fakeagent.Chat(), httptest.NewRecorder()
		r := newRig(t, fm.Script(fm.Say(sentence).Paced(time.Second)))
		r.proxy.ServeHTTP(struct{ http.ResponseWriter }{w}, httptest.NewRequest(http.MethodPost, p.Path, strings.NewReader(p.Request("hi"))))
		answer, err := p.Read(w.Body.String())
		if err != nil {
			t.Fatal(err)
		}
		equal(t, "text", answer.Text, sentence)
		equal(t, "outcome", r.last().result.Outcome, proxy.OutcomeComplete)
	})
}

type panicky struct{ gate }

func (g *panicky) Enter(proxy.Arrival) (proxy.Step, error) { return g, nil }

func (*panicky) ReleaseText(context.Context) error               { return nil }
func (*panicky) Release(context.Context, []proxy.ToolCall) error { panic("a secret prompt") }

func TestPanicCostsOneRequest(t *testing.T) {
	for name, turn := range map[string]fm.Turn{
		"before headers": fm.Call("write", arguments),
		"after headers":  fm.Say(start).Call("write", arguments),
		"on the timer":   fm.Call("write", "{1, 2, 3, 4, 5, 6, 7, 8, 9}").Paced(time.Minute),
	} {
		story(t, name, func(t *testing.T) {
			r := newRig(t, fm.Script(turn, fm.Say(sentence)), func(o *proxy.Options) { o.Gate = &panicky{} })
			got := r.ask(fakeagent.Chat())
			if got.status != http.StatusInternalServerError && got.broken == nil {
				t.Errorf("the agent was not told: %d %s", got.status, got.body)
			}
			equal(t, "cause", got.result.Failure.Cause, recovery.CausePanic)
			contains(t, "stack", got.result.Stack, "panicky")
			if strings.Contains(got.result.Failure.Message+got.result.Stack, "secret") {
				t.Error("the panic's value was reported")
			}
			whole(t, r.ask(fakeagent.Chat()), sentence)
		})
	}
}

func TestClose(t *testing.T) {
	p := fakeagent.Anthropic()
	story(t, "streams end in the protocol's error, and later requests are refused", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Say(start).Then(fm.Stall)))
		seen := r.watch(p)
		seen()
		status := r.proxy.Status()
		equal(t, "in flight", []any{status.Requests[0].State, status.Requests[0].Model, status.BufferedBytes > 0}, []any{"streaming", "claude-opus-5", true})
		r.proxy.Close()
		_, err := p.Read(seen())
		contains(t, "error", err.Error(), "shutting down")
		equal(t, "status", r.ask(p).status, http.StatusServiceUnavailable)
	})
	story(t, "a gate can refuse for good", func(t *testing.T) {
		spent := fmt.Errorf("%w (--max-run-cost)", recovery.Failure{Status: 402, Cause: recovery.CauseLimit, Message: "spent"})
		got := newRig(t, fm.Script(), func(o *proxy.Options) { o.Gate = &gate{refusal: spent} }).ask(p)
		equal(t, "reply", []any{got.status, got.header.Get("X-Should-Retry"), got.result.Failure.Cause}, []any{402, "false", recovery.CauseLimit})
		contains(t, "body", got.body, "spent (--max-run-cost)")
	})
	story(t, "a gate can refuse", func(t *testing.T) {
		got := newRig(t, fm.Script(), func(o *proxy.Options) { o.Gate = &gate{refusal: errors.New("fenced")} }).ask(p)
		equal(t, "reply", []any{got.status, got.result.Outcome}, []any{503, proxy.OutcomeRefused})
	})
}

func TestRecords(t *testing.T) {
	p := fakeagent.Anthropic()
	story(t, "hold nothing private, even when the upstream quotes it", func(t *testing.T) {
		quoting := `{"type":"error","error":{"type":"api_error","message":"cannot take plutonium or Totals with swordfish, marlin or tuna"}}`
		model := fm.Script(fm.Say(start).Emit("event: error\ndata: "+quoting+"\n\n"), fm.Refuse(500).Body(quoting))
		r := newRig(t, model, func(o *proxy.Options) { o.Routes[0].Upstream.Key = "tuna" })
		got := r.do(http.MethodPost, p.Path+"?q=marlin", p.Request("plutonium"), "Authorization", "Bearer swordfish")
		contains(t, "the agent's own copy", got.body, quoting)
		all := fmt.Sprintf("%+v %+v %+v", got.request, got.decisions, r.proxy.Status())
		contains(t, "records", all, "the upstream answered 500 api_error: cannot take […] or […] with […] or […]")
		for _, private := range []string{"plutonium", "Totals", "swordfish", "marlin", "tuna"} {
			if strings.Contains(all, private) {
				t.Errorf("%s is in %s", private, all)
			}
		}
	})
	for whole, want := range map[bool]string{false: "Failed to parse input at pos 0", true: "Failed to parse input at pos 0: unseen output, […]"} {
		story(t, fmt.Sprint("hold all of an upstream's message: ", whole), func(t *testing.T) {
			model := fm.Script(fm.Refuse(400).Body(`{"error":{"status":"FAILED_PRECONDITION","message":"Failed to parse input at pos 0: unseen output, swordfish"}}`))
			got := newRig(t, model, func(o *proxy.Options) { o.LogUpstreamErrors = whole }).ask(p, "Authorization", "Bearer swordfish")
			equal(t, "message", got.result.Failure.Message, "the upstream answered 400 FAILED_PRECONDITION: "+want)
		})
	}
	story(t, "tell conversations, threads and side requests apart", func(t *testing.T) {
		var mentions []bool
		g := &gate{entered: func(a proxy.Arrival) { mentions = append(mentions, a.Mentions("call_1")) }}
		r := newRig(t, fm.Script(fm.Say("ok")), func(o *proxy.Options) { o.Gate = g })
		first := r.post(p, `{"messages":[{"role":"user","content":[{"type":"text","text":"hi","cache_control":{}}]}]}`, "X-Claude-Code-Session-Id", "s").request
		next := r.post(p, `{"messages":[{"role":"user","content":"hi"},{"role":"user","content":"call_1"}]}`, "X-Claude-Code-Agent-Id", "sub").request
		title := r.post(p, `{"output_config":{"format":{}},"tools":[],"messages":[{"role":"user","content":"title"}]}`).request
		count := r.do(http.MethodPost, p.Path+"/count_tokens", "{}").request
		equal(t, "ids", []string{first.Conversation, next.Subagent, count.Operation}, []string{"s", "sub", "count_tokens"})
		equal(t, "same thread", []bool{first.Thread == next.Thread, first.Thread == title.Thread}, []bool{true, false})
		equal(t, "side", []bool{first.Side, title.Side, count.Side}, []bool{false, true, true})
		equal(t, "mentions", mentions, []bool{false, true, false, false})
	})
	for path, want := range map[string]string{
		"/openai/deployments/gpt-x/chat/completions?api-version=1":                         "chat gpt-x",
		"/api/v1/chat/completions":                                                         "chat ",
		"/v1/projects/p/locations/l/publishers/anthropic/models/claude-x:streamRawPredict": "anthropic claude-x",
		"/anthropic/v1/messages":                                                           "anthropic ",
		"/v1/threads/t/messages":                                                           "http ",
	} {
		story(t, "name the protocol at "+path, func(t *testing.T) {
			req := newRig(t, fm.Script(fm.Say("ok"))).do(http.MethodPost, path, "{}").request
			equal(t, "protocol and model", string(req.Protocol)+" "+req.Model, want)
		})
	}
	story(t, "a route can name the protocol", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(sentence).Resuming()), func(o *proxy.Options) { o.Routes[0].Protocol = proxy.ProtocolChat })
		odd := fakeagent.Chat()
		odd.Path = "/generate"
		whole(t, r.ask(odd), sentence)
	})
}

func TestValidateNamesTheOption(t *testing.T) {
	for key, change := range map[string]func(*proxy.Options){
		"recovery_timeout":          func(o *proxy.Options) { o.RecoveryTimeout = 2 * time.Second },
		"max_event_bytes":           func(o *proxy.Options) { o.MaxEventBytes = 0 },
		"drill_share":               func(o *proxy.Options) { o.DrillShare = 5 },
		"routes.1.prefix":           func(o *proxy.Options) { o.Routes[1].Prefix = "/anthropic/" },
		"routes.0.prefill":          func(o *proxy.Options) { o.Routes[0].Prefill = "vlm" },
		"routes.2.upstream.url":     func(o *proxy.Options) { o.Routes[2].Upstream.URL = "localhost:8000" },
		"routes.0.upstream.key":     func(o *proxy.Options) { o.Routes[0].Upstream.Key = "two\nlines" },
		"routes.0.upstream.ca_file": func(o *proxy.Options) { o.Routes[0].Upstream.CAFile = "options.go" },
		"routes.0.fallbacks.0.url":  func(o *proxy.Options) { o.Routes[0].Fallbacks = []proxy.Upstream{{URL: "https://user:secret@host"}} },
	} {
		opts := proxy.DefaultOptions()
		change(&opts)
		if bad, ok := errors.AsType[*proxy.OptionError](opts.Validate()); !ok || bad.Key != key || strings.Contains(bad.Error(), "secret") {
			t.Errorf("%s: got %v", key, bad)
		}
	}
}
