package run

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// A chat is a conversation, with its prompt.
type chat struct {
	request proxy.Request
	prompt  proxy.Prompt
	results []proxy.ToolResult
}

func newChat() *chat {
	return &chat{
		request: proxy.Request{Conversation: "main", Model: model, Protocol: proxy.ProtocolAnthropic, Operation: "chat", DeclaresTools: true},
		prompt: proxy.Prompt{
			Tools: []string{`{"name":"Bash"}`, `{"name":"Read"}`}, System: `[{"type":"text","text":"Be brief."}]`, Settings: map[string]string{"max_tokens": "5"},
			Messages: []string{message("user", "Fix it."), message("assistant", "Which?"), `{"role":"user","content":[{"type":"text","text":"That.","cache_control":{}}]}`},
		},
	}
}

func message(role, text string) string { return fmt.Sprintf(`{"role":%q,"content":%q}`, role, text) }

// goOn adds an answer and a prompt, and moves the cache marker as agents do.
func (c *chat) goOn() {
	c.prompt.Messages = slices.Concat(c.prompt.Messages[:2], []string{message("user", "That."), message("assistant", "Done."),
		`{"role":"user","content":[{"type":"text","text":"More.","cache_control":{}}]}`})
}

func (p *pod) begin(c *chat) *Call {
	c.request.Start = time.Now()
	call := p.Requests(observer{pod: p}).Begin(c.request).(*Call)
	call.Arrived(proxy.Arrival{
		Request: c.request, Results: func() []proxy.ToolResult { return c.results }, Prompt: func() proxy.Prompt { return c.prompt },
		Mentions: func(id string) bool { return strings.Contains(strings.Join(c.prompt.Messages, ""), id) },
	})
	return call
}

func (p *pod) send(c *chat, read, written int64, calls ...proxy.ToolCall) {
	call := p.begin(c)
	call.Attempted(proxy.Attempt{Start: time.Now(), End: time.Now(), Usage: proxy.Usage{Input: read + written, CacheRead: read, CacheWrite: written}})
	if len(calls) > 0 {
		p.must(call.Release(p.t.Context(), p, calls))
	}
	call.Ended(proxy.Result{End: time.Now()})
}

func TestACacheBreakHasItsCause(t *testing.T) {
	for _, c := range []struct {
		want   string
		change func(*chat)
	}{
		{"unknown: the prompt was unchanged", func(c *chat) { c.prompt.Settings = map[string]string{"max_tokens": "6"} }},
		{"expired: the call before it began 6m", func(*chat) { time.Sleep(6 * time.Minute) }},
		{"tools: Read changed, Grep was added", func(c *chat) {
			c.prompt.Tools = []string{`{"name":"Bash"}`, `{"name":"Read","x":1}`, `{"name":"Grep"}`}
		}},
		{"tools: their order changed, from Read on", func(c *chat) { c.prompt.Tools = []string{`{"name":"Read"}`, `{"name":"Bash"}`} }},
		{"system: block 1", func(c *chat) { c.prompt.System = `"It is noon."` }},
		{"settings: thinking was added", func(c *chat) { c.prompt.Settings = map[string]string{"thinking": "{}"} }},
		{"model: claude-sonnet-4-5 became claude-sonnet-4-6", func(c *chat) { c.request.Model = "claude-sonnet-4-6" }},
		{"history: message 2 (assistant) changed", func(c *chat) { c.prompt.Messages[1] = message("assistant", "What?") }},
		{"history: message 1 (user) was removed", func(c *chat) { c.prompt.Messages = c.prompt.Messages[2:] }},
		// A compaction, a subagent with an id and one without.
		{"", func(c *chat) { c.prompt.Messages = []string{message("user", "So far..."), c.prompt.Messages[1]} }},
		{"", func(c *chat) { c.request.Subagent, c.prompt.System = "a1", `"Search."` }},
		{"", func(c *chat) { c.prompt.Messages, c.prompt.System = c.prompt.Messages[:1], `"Search."` }},
	} {
		inBubble(t, Options{}, func(p *pod) {
			talk := newChat()
			p.send(talk, 0, 10_000)
			talk.goOn()
			c.change(talk)
			p.send(talk, 0, 10_500)
			stored, told := p.history().Calls[1].CacheBreak, p.ended.CacheBreak
			switch {
			case c.want == "" && (stored != nil || told != nil):
				p.t.Errorf("%v is a break: %+v", talk.prompt, stored)
			case c.want == "":
			case stored == nil || told == nil || *told != stored.CacheBreak || !strings.HasPrefix(stored.Cause+": "+stored.Detail, c.want):
				p.t.Errorf("stored %+v and told of %+v, want %s", stored, told, c.want)
			case stored.Tokens != 10_000 || math.Abs(stored.USD-0.0345) > 1e-9:
				p.t.Errorf("%s: %+v, want 10,000 tokens at $3.75 less $0.30", c.want, stored)
			}
			if text := p.text(); strings.Contains(text, "Be brief") || strings.Contains(text, "Fix it") {
				p.t.Errorf("the journal holds content: %s", text)
			}
		})
	}
}

func TestOnlyTheProvidersCountsMakeABreak(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		talk := newChat()
		p.send(talk, 0, 10_000)
		talk.goOn()
		talk.prompt.System = `"Changed."`
		p.send(talk, 10_000, 500)
		// The next pod has none of the earlier prompts, but the journal does.
		p = p.next(Options{})
		talk.prompt.Tools = talk.prompt.Tools[:1]
		p.send(talk, 0, 10_400)
		if calls := p.history().Calls; calls[1].CacheBreak != nil || calls[2].CacheBreak == nil || calls[2].CacheBreak.Detail != "Read was removed" {
			p.t.Errorf("got %+v and %+v", calls[1].CacheBreak, calls[2].CacheBreak)
		}
	})
}

// OpenAI's caches report no writes, and its servers may hold the history.
func TestABreakWhereTheProviderManagesTheCache(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		talk := newChat()
		talk.request.Protocol, talk.request.Model = proxy.ProtocolResponses, "gpt-5"
		for i, c := range []struct {
			tool string
			read int64
			want string
		}{{"a", 0, ""}, {"a", 0, ""}, {"b", 0, "b was added, a was removed"}, {"b", 18_500, ""}, {"b", 0, "the prompt was unchanged"}} {
			talk.prompt = proxy.Prompt{Partial: i > 0, Messages: []string{`{"type":"additional_tools","tools":[{"name":"` + c.tool + `"}]}`, message("user", fmt.Sprint(i))}}
			call := p.begin(talk)
			call.Attempted(proxy.Attempt{Start: time.Now(), End: time.Now(), Usage: proxy.Usage{Input: 20_000, CacheRead: c.read}})
			if got := cmp.Or(p.history().Calls[i].CacheBreak, new(CacheBreak)); got.Detail != c.want {
				p.t.Errorf("call %d: got %+v, want %q", i+1, got, c.want)
			}
		}
	})
}

func TestAResultIsPaidForInEveryCallThatHoldsIt(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		talk, cached := newChat(), int64(0)
		for step := 1; step <= 40; step++ {
			id, result := fmt.Sprintf("call_%d_", step), `"ok"`
			input := proxy.EstimateTokens(strings.Join(talk.prompt.Messages, ""))
			p.send(talk, cached, input-cached, proxy.ToolCall{ID: id, Name: "Read", Arguments: fmt.Sprint(step)})
			if cached = input; step == 3 {
				result = `"` + strings.Repeat("a log ", 200_000/6) + `"`
			}
			talk.results = []proxy.ToolResult{{ID: id, Content: result}}
			talk.prompt.Messages = append(talk.prompt.Messages, message("assistant", id), `{"role":"tool","id":"`+id+`","content":`+result+`}`)
			if step == 33 {
				talk.prompt.Messages[8] = message("tool", "cleared")
				cached = 0
			}
		}
		// It is written once at $3.75, and read 29 times at $0.30.
		if got := p.history().ResultCosts[2]; got.Step != 3 || got.Calls != 30 || math.Abs(got.USD/(0.05*(3.75+29*0.3))-1) > 0.02 {
			p.t.Errorf("got %+v", got)
		}
		for _, call := range p.history().Calls[1:] {
			if o := call.Attempts[0].Outline; len(o.Messages) > 5 || len(o.Tools) > 1 {
				p.t.Fatalf("call %d stores more than what is new: %+v", call.Call, o)
			}
		}
	})
}

func TestASendThatAPodDiedInIsEstimated(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		send := proxy.Attempt{Start: time.Now(), End: time.Now(), Usage: proxy.Usage{Input: 100_000, Estimated: true}}
		ended := p.begin(newChat())
		ended.Sending(send)
		ended.Attempted(proxy.Attempt{End: time.Now()})
		time.Sleep(time.Second)
		p.begin(newChat()).Sending(send)
		p = p.next(Options{}).next(Options{})
		h := p.history()
		if got := p.Totals(); !got.Estimated || math.Abs(got.Priced-0.315) > 1e-9 || h.Totals.Priced != got.Priced || h.Calls[1].Bill.Priced != got.Priced {
			p.t.Errorf("the next pods count %+v, and the history %+v", got, h.Totals)
		}
	})
}

func TestAnUnknownModelCountsAtItsMakersDearest(t *testing.T) {
	inBubble(t, Options{Limits: Limits{Cost: 2}}, func(p *pod) {
		next := proxy.Request{Model: "claude-next", Protocol: proxy.ProtocolAnthropic}
		for range 2 {
			p.must(p.bill(next, using(proxy.Usage{Input: 1e5})))
		}
		wantRefusal(p.t, p.bill(next), `$3.00 (with "claude-next" at its maker's dearest price`)
		p.wantAlarms(telemetry.AlarmPriceEstimated, telemetry.AlarmLimitNear, telemetry.AlarmLimitReached)
	})
}

func TestAnAdvisorIsPricedAsItsOwnModel(t *testing.T) {
	inBubble(t, Options{}, func(p *pod) {
		advisor := proxy.Share{Model: "claude-opus-4-7", Usage: proxy.Usage{Input: 1e5}}
		p.must(p.bill(proxy.Request{}, proxy.Attempt{Usage: proxy.Usage{Input: 2.5e5}, Shares: []proxy.Share{advisor}}))
		if m := p.Totals().Models; math.Abs(m[model].Priced-0.45)+math.Abs(m[advisor.Model].Priced-0.5) > 1e-9 {
			p.t.Errorf("got %+v", m)
		}
	})
}

func TestTimesInAResultDoNotMakeItAnother(t *testing.T) {
	long := strings.Repeat(`a line\n`, 10_000)
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{`FAIL\tshop\t0.012s`, `FAIL\tshop\t1.4s`, true},
		{`1 failed in 0.53s (0:00:01)`, `1 failed in 12.07s (0:00:12)`, true},
		{`Time: 990 ms`, `Time: 1.02 s`, true},
		{`real\t0m1.003s`, `real\t1m12.5s`, true},
		{`# duration_ms 41.2`, `# duration_ms 7`, true},
		{`\"elapsed\": 3`, `\"elapsed\": 41`, true},
		{`2026-12-01T03:00:01.5Z error`, `2026-12-01T03:04:59.25Z error`, true},
		{`<Cart at 0x7f3a9c0b12d0>`, `<Cart at 0x7fe1002bb9a0>`, true},
		{`9s\n` + long + `in 0.5s`, `10s\n` + long + `in 11.25s`, true},
		{long + `a` + long, long + `b` + long, false},
		{`3 failed in 0.5s`, `2 failed in 0.5s`, false},
		{`cart.go:12:3: undefined`, `cart.go:14:3: undefined`, false},
		{`41% done, 5 shards`, `41% done, 6 shards`, false},
		{`status 0x01`, `status 0x02`, false},
	} {
		hash := func(result string) Result {
			return hashKey(nil).describeResults([]*proxy.ToolResult{{ID: "1", Content: `"` + result + `"`}})[0]
		}
		if (hash(c.a) == hash(c.b)) != c.same {
			t.Errorf("%.60q and %.60q become %.60q and %.60q", c.a, c.b, withoutTimes(c.a), withoutTimes(c.b))
		}
	}
}

func TestAPartIsKnownAgainOnlyUnderItsKey(t *testing.T) {
	prompt := proxy.Prompt{Messages: []string{`{"role":"user","content":[{"type":"text","text":"Hi","cache_control":{}}]}`}}
	var known knownParts
	for _, key := range []hashKey{hashKey("a"), hashKey("a"), hashKey("b")} {
		if got, want := key.outline(prompt, nil, &known), key.outline(prompt, nil, new(knownParts)); !reflect.DeepEqual(got, want) {
			t.Errorf("under the key %s: %+v, but afresh %+v", key, got, want)
		}
	}
}

func BenchmarkOutline(b *testing.B) {
	c := newChat()
	for i := range 200 {
		c.prompt.Messages = append(c.prompt.Messages, fmt.Sprintf(`{"role":"user","content":[{"type":"tool_result","tool_use_id":"%d","content":%q}]}`, i, strings.Repeat("a line of \"code\"\n", 100)))
	}
	body := strings.Join(c.prompt.Messages, ",")
	b.Run("before the send", func(b *testing.B) {
		for b.Loop() {
			proxy.EstimateTokens(body)
		}
	})
	b.Run("a result's times", func(b *testing.B) {
		log := strings.Repeat(`2026-12-01 03:00:01 ok  \tshop/cart\t0.012s, 14 passed\n`, 400<<10/55)
		for b.Loop() {
			timeless(log)
		}
	})
	b.Run("after it", func(b *testing.B) {
		var known knownParts
		for b.Loop() {
			hashKey("key").outline(c.prompt, nil, &known)
		}
	})
}
