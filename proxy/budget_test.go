package proxy_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

func TestWaits(t *testing.T) {
	p := fakeagent.Anthropic()
	story(t, "the wait that is reported is the one that is slept", func(t *testing.T) {
		model := fm.Script(fm.Refuse(503), fm.Refuse(429).Header("Retry-After", "7"), fm.Drop())
		got := newRig(t, model).ask(p)
		sent := model.Requests()
		for i, d := range got.decisions[:3] {
			equal(t, "wait", sent[i+1].Time.Sub(sent[i].Time), d.Wait)
		}
		equal(t, "the wait asked for", got.decisions[1].Wait, 7*time.Second)
		equal(t, "time lost", got.result.Recovering, sent[3].Time.Sub(sent[0].Time))
		equal(t, "status when the last failure had none", got.status, http.StatusBadGateway)
	})
	story(t, "a Retry-After past the timeout is relayed at once", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Refuse(429).Header("Retry-After", "600"))).ask(p)
		equal(t, "decisions", got.decided(), "rate_limited:none/retry_after_too_long")
		equal(t, "reply", []any{got.status, got.header.Get("Retry-After")}, []any{429, "600"})
	})
	story(t, "Claude Code is told in the stream, after which it tries without streaming", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Fail(fm.Reset))).ask(p, "X-Claude-Code-Session-Id", "s")
		equal(t, "status", got.status, http.StatusOK)
		explicit(t, got, "")
	})
	story(t, "a spent quota is final", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Refuse(429).Body(`{"error":{"type":"insufficient_quota"}}`))).ask(p)
		equal(t, "decisions", got.decided(), "quota:none/not_recoverable")
	})
	story(t, "an upstream that says not to retry is believed", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Refuse(500).Header("X-Should-Retry", "false"))).ask(p)
		equal(t, "decisions", got.decided(), "server_error:none/not_recoverable/upstream_forbids_retry")
	})
}

func TestOutage(t *testing.T) {
	p := fakeagent.Chat()
	story(t, "the agent's own retries add to ours, and outlast a minute of 529s", func(t *testing.T) {
		over := time.Now().Add(100 * time.Second)
		model := fm.Func(func(req fm.Request) fm.Turn {
			if req.Time.Before(over) {
				return fm.Refuse(529)
			}
			return fm.Say(sentence)
		})
		r := newRig(t, model)
		tries := 1
		for ; r.ask(p).status != http.StatusOK; tries++ {
			time.Sleep(20 * time.Second)
		}
		equal(t, "sends", len(model.Requests()), tries+3)
		equal(t, "marked as a re-send", r.last().request.Resend, true)
		equal(t, "marked once it has worked", r.ask(p).request.Resend, false)
	})
	story(t, "a re-send that yields content has a fresh budget", func(t *testing.T) {
		down := fm.Refuse(503)
		r := newRig(t, fm.Script(down, down, down, down, fm.Say(start).Then(fm.Reset), down, down, fm.Say(sentence).Resuming()))
		r.ask(p)
		whole(t, r.ask(p), sentence)
	})
	story(t, "another request, or the same one later, starts afresh", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Refuse(503)))
		r.ask(p)
		equal(t, "sends of another", len(r.post(p, p.Request("other")).attempts), 4)
		time.Sleep(time.Minute)
		equal(t, "sends of the same", len(r.ask(p).attempts), 4)
	})
}

func TestOffline(t *testing.T) {
	p := fakeagent.Anthropic()
	story(t, "a request parks until a dial works", func(t *testing.T) {
		model := fm.Script(fm.Say(sentence))
		r := newRig(t, model)
		r.ask(p)
		r.stopModel()
		time.AfterFunc(time.Minute, func() { r.serve("model", model) })
		time.Sleep(time.Second)
		got := r.ask(p)
		whole(t, got, sentence)
		equal(t, "wait", []any{got.decided(), got.decisions[0].WaitLabel(), got.decisions[0].Online}, []any{"dial:retry", "connectivity", false})
		equal(t, "parked for", got.waits[0].End.Sub(got.waits[0].Start).Round(time.Second), 59*time.Second)
	})
	story(t, "each attempt parks for no longer than the timeout", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Say(sentence)))
		r.ask(p)
		r.stopModel()
		time.Sleep(time.Second)
		got := r.ask(p)
		equal(t, "took", got.result.End.Sub(got.request.Start), 6*time.Minute)
		explicit(t, got, "")
		equal(t, "state", r.proxy.Status().Upstreams[0].State, "offline")
	})
	story(t, "a mistyped URL fails in seconds", func(t *testing.T) {
		got := newRig(t, fm.Script(), func(o *proxy.Options) { o.Routes[0].Upstream.URL = "http://modle" }).ask(p)
		if took := got.result.End.Sub(got.request.Start); took > 5*time.Second || got.status != http.StatusBadGateway {
			t.Errorf("status %d after %v", got.status, took)
		}
		contains(t, "body", got.body, "cannot connect")
	})
}

func TestFallbacks(t *testing.T) {
	p := fakeagent.Anthropic()
	spare := func(u proxy.Upstream) func(*proxy.Options) {
		return func(o *proxy.Options) {
			u.URL = "http://spare/base"
			o.Routes[0].Fallbacks = []proxy.Upstream{u}
		}
	}
	story(t, "recoveries move through them, and one's Retry-After does not hold up another", func(t *testing.T) {
		second := fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(sentence).Resuming())
		r := newRig(t, fm.Script(fm.Refuse(429).Header("Retry-After", "600")), spare(proxy.Upstream{}))
		r.serve("spare", second)
		got := r.ask(p)
		whole(t, got, sentence)
		equal(t, "upstreams", []string{got.attempts[0].Upstream, got.attempts[1].Upstream, got.attempts[2].Upstream}, []string{"model", "spare", "spare"})
		equal(t, "path", second.Requests()[1].Path, "/base/v1/messages")
	})
	for name, refusal := range map[string]fm.Turn{
		"a long wait":   fm.Refuse(429).Header("Retry-After", "60"),
		"a spent quota": fm.Refuse(429).Body(`{"error":{"type":"insufficient_quota"}}`),
	} {
		story(t, name+" sends requests to the fallback for a minute, while that works", func(t *testing.T) {
			r := newRig(t, fm.Script(refusal, fm.Say(sentence)), spare(proxy.Upstream{}))
			r.serve("spare", fm.Script(fm.Say(sentence), fm.Say(sentence), fm.Refuse(500)))
			hosts := func() (all string) {
				got := r.ask(p)
				whole(t, got, sentence)
				time.Sleep(time.Second)
				for _, a := range got.attempts {
					all += a.Upstream + " "
				}
				return all
			}
			equal(t, "upstreams", []string{hosts(), hosts(), hosts(), hosts()}, []string{"model spare ", "spare ", "spare model ", "model "})
		})
	}
	story(t, "a spent quota is what the agent hears when the fallback is of no use", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Refuse(402)), spare(proxy.Upstream{}))
		r.serve("spare", fm.Script(fm.Refuse(401)))
		got := r.ask(p)
		equal(t, "reply", []any{got.status, got.decided()}, []any{402, "quota:retry, quota:none/not_recoverable"})
	})
	story(t, "one that can be dialled means that the route is not offline", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Say(sentence)), spare(proxy.Upstream{}))
		r.serve("spare", fm.Script(fm.Say(sentence)))
		r.ask(p)
		r.stopModel()
		time.Sleep(time.Second)
		got := r.ask(p)
		whole(t, got, sentence)
		equal(t, "online", got.decisions[0].Online, true)
	})
	story(t, "one that is set up wrongly is passed over, and never blamed on the agent", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Refuse(529)), spare(proxy.Upstream{}))
		r.serve("spare", fm.Script(fm.Refuse(401)))
		got := r.ask(p)
		equal(t, "decisions", got.decided(), "overloaded:retry, key_refused:retry, overloaded:retry, overloaded:none/budget_exhausted")
		equal(t, "status", got.status, 529)
	})
	for name, c := range map[string]struct {
		fallback proxy.Upstream
		want     []string
	}{
		"no key goes to another host":       {proxy.Upstream{}, []string{"", "", "", "beta=true"}},
		"a fallback has its own key":        {proxy.Upstream{Key: "spare-key", KeyHeader: "Authorization"}, []string{"", "Bearer spare-key", "", "beta=true"}},
		"the agent's key can be passed too": {proxy.Upstream{ForwardCredentials: true}, []string{"agent-key", "", "agent-cookie", "key=agent-key&beta=true"}},
	} {
		story(t, name, func(t *testing.T) {
			first, second := fm.Script(fm.Refuse(503)), fm.Script(fm.Say(sentence))
			r := newRig(t, first, spare(c.fallback), func(o *proxy.Options) { o.Routes[0].Upstream.Key = "route-key\n" })
			r.serve("spare", second)
			r.do(http.MethodPost, p.Path+"?key=agent-key&beta=true", p.Request("hi"), "X-Api-Key", "agent-key", "Cookie", "agent-cookie")
			equal(t, "the first upstream's", []string{first.Requests()[0].Header.Get("X-Api-Key"), first.Requests()[0].Query}, []string{"route-key", "beta=true"})
			sent := second.Requests()[0]
			equal(t, "the fallback's", []string{sent.Header.Get("X-Api-Key"), sent.Header.Get("Authorization"), sent.Header.Get("Cookie"), sent.Query}, c.want)
		})
	}
	story(t, "a key file can be rotated", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "key")
		put := func(content string) {
			if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		put("\xEF\xBB\xBFold\r\n")
		model := fm.Script(fm.Say(sentence))
		r := newRig(t, model, func(o *proxy.Options) { o.Routes[0].Upstream.KeyFile = file })
		r.ask(p)
		put("new\n")
		r.ask(fakeagent.Chat())
		equal(t, "keys", []string{model.Requests()[0].Header.Get("X-Api-Key"), model.Requests()[1].Header.Get("Authorization")}, []string{"old", "Bearer new"})
		put("")
		contains(t, "the error", r.ask(p).body, "the key is empty")
	})
}

// grown returns the protocol's request with more messages after its question.
func (s subject) grown(question string, more ...string) string {
	body := s.Request(question)
	path := gjson.Get(body, "{messages,input,contents}.@keys.0").Str
	for i, text := range more {
		message := strings.Replace(gjson.Get(s.Request(text), path+".0").Raw, "user", []string{"assistant", "user"}[i%2], 1)
		body, _ = sjson.SetRaw(body, path+".-1", message)
	}
	return body
}

func (s subject) sharesABudget(t *testing.T) {
	const question = "Why is the invoice wrong?"
	cut := fm.Say(start).Then(fm.Reset)
	for name, retry := range map[string]func(try int) string{
		"as more messages":           func(try int) string { return s.grown(question, slices.Repeat([]string{start, "Go on."}, try)...) },
		"in place of the last try's": func(try int) string { return s.grown(question, fmt.Sprint(start, try), "Go on.") },
		"to its prompt":              func(try int) string { return s.grown(question + strings.Repeat("\nYou said: "+start, try)) },
	} {
		story(t, "an agent that adds what it got "+name+" has one recovery for each of three retries", func(t *testing.T) {
			model := fm.Script(cut)
			r := newRig(t, model)
			r.post(s.Protocol, s.grown(question))
			for try := 1; try < 6; try++ {
				time.Sleep(30 * time.Second)
				equal(t, "marked as a retry", r.post(s.Protocol, retry(try)).request.Resend, true)
			}
			equal(t, "sends for six tries", len(model.Requests()), 4+3*2+2)
			equal(t, "sends of another conversation", len(r.post(s.Protocol, s.grown("Why?", start, "Go on.")).attempts), 4)
		})
	}
	story(t, "once a retry has worked, the next request has a budget of its own", func(t *testing.T) {
		for _, retry := range []string{s.grown(question), s.grown(question) + " ", s.grown(question, start, "Go on.")} {
			r := newRig(t, fm.Script(cut, cut, cut, cut, fm.Say(sentence), cut))
			r.post(s.Protocol, s.grown(question))
			whole(t, r.post(s.Protocol, retry), sentence)
			equal(t, "sends", len(r.post(s.Protocol, s.grown(question, start, "Go on.", sentence, "Fix it.")).attempts), 4)
		}
	})
}

func TestClaudeCodesRetry(t *testing.T) {
	const marked = `,"cache_control":{"type":"ephemeral","ttl":"1h"}}]}`
	const last = `,{"role":"system","content":"The date is today."}]}`
	story(t, "is known though its cache marker and system message have moved, and ends as it would directly", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Say(start).Then(fm.Reset)))
		ask := func(messages string) reply {
			return r.post(fakeagent.Anthropic(), `{"stream":true,"messages":[`+messages+marked+last, "X-Claude-Code-Session-Id", "s")
		}
		explicit(t, ask(`{"role":"user","content":[{"type":"text","text":"Why?"`), start)
		got := ask(`{"role":"user","content":"Why?"},{"role":"user","content":[{"type":"text","text":"Go on."`)
		equal(t, "sends, and a broken connection", []any{len(got.attempts), got.broken != nil}, []any{2, true})
	})
}
