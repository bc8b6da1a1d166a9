package proxy_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/fakewarp"
	"agent-sidecar/proxy"
)

func under(prefix, url string) func(*proxy.Options) {
	return func(o *proxy.Options) { o.Routes[0].Prefix, o.Routes[0].Upstream.URL = prefix, url }
}

func TestMessagesWithoutAVersion(t *testing.T) {
	p := fakeagent.Anthropic()
	p.Path = "/claude/messages"
	for base, want := range map[string]string{"": "/v1/messages", "/v1": "/v1/messages", "/anthropic/": "/anthropic/v1/messages"} {
		story(t, "reach an upstream under "+base, func(t *testing.T) {
			model := fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(sentence).Resuming())
			whole(t, newRig(t, model, under("/claude", "http://model"+base)).ask(p, "Anthropic-Version", "2023-06-01"), sentence)
			equal(t, "path", model.Requests()[1].Path, want)
		})
	}
	story(t, "of another API are left alone", func(t *testing.T) {
		model := fm.Script(fm.Refuse(202))
		got := newRig(t, model, under("/claude", "http://model")).do(http.MethodPost, p.Path+"?sessionId=1", "{}")
		equal(t, "path and operation", model.Requests()[0].Path+got.request.Operation, "/messages")
	})
}

func TestAddressesFromAnUpstreamLeadBackThroughTheRoute(t *testing.T) {
	story(t, "Gemini's upload URL", func(t *testing.T) {
		model := fm.Script(fm.Refuse(204).Header("X-Goog-Upload-URL", "http://model:80/upload/v1beta/files?upload_id=a%2Fb"))
		got := newRig(t, model, under("/gemini", "http://model")).do(http.MethodPost, "/gemini/upload/v1beta/files", "{}")
		equal(t, "URL", got.header.Get("X-Goog-Upload-URL"), "http://sidecar/gemini/upload/v1beta/files?upload_id=a%2Fb")
	})
	for endpoint, want := range map[string]string{
		"/base/messages?s=1":             "/tools/messages?s=1",
		"http://model/base/messages?s=1": "http://sidecar/tools/messages?s=1",
		"messages?s=1":                   "messages?s=1",
		"http://other/base/messages":     "http://other/base/messages",
	} {
		story(t, "MCP's endpoint "+endpoint, func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Raw("event: endpoint\ndata: "+endpoint+"\n\n")), under("/tools", "http://model/base")).do(http.MethodGet, "/tools/sse", "")
			equal(t, "event", got.body, "event: endpoint\ndata: "+want+"\n\n")
		})
	}
}

func TestMCPReconnectsAsItsServerAsks(t *testing.T) {
	story(t, "after its retry time, and in the session that the cut response began", func(t *testing.T) {
		model := fm.Script(
			fm.Raw("id: 1\nretry: 5000\ndata:\n\n").Header("Mcp-Session-Id", "new").Then(fm.Reset),
			fm.Raw("id: 2\ndata: {\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}\n\n"))
		got := newRig(t, model).do(http.MethodPost, "/mcp", `{"jsonrpc":"2.0","id":1,"method":"initialize"}`)
		contains(t, "stream", got.body, `"result"`)
		sent := model.Requests()
		equal(t, "wait and session", []any{sent[1].Time.Sub(sent[0].Time), sent[1].Header.Get("Mcp-Session-Id")}, []any{5 * time.Second, "new"})
	})
}

func TestLargeUploadsStreamThrough(t *testing.T) {
	const size = 300 << 10
	small := func(o *proxy.Options) { o.MaxRequestBytes, o.MaxBufferedBytes = 10<<10, 100<<10 }
	for name, length := range map[string]int64{"with a length": size, "without one": -1} {
		story(t, name+", and are sent once", func(t *testing.T) {
			sends := 0
			r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				sends++
				n, _ := io.Copy(io.Discard, req.Body)
				w.WriteHeader(http.StatusServiceUnavailable)
				fmt.Fprint(w, req.ContentLength, " ", n)
			}), small)
			req, _ := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://sidecar/v1/files", strings.NewReader(strings.Repeat("x", size)))
			req.ContentLength = length
			resp, err := r.client.Do(req)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			body, _ := io.ReadAll(resp.Body)
			equal(t, "what arrived, and how often", []any{string(body), sends}, []any{fmt.Sprint(length, " ", size), 1})
		})
	}
}

func TestAStoredPromptMayHaveServerTools(t *testing.T) {
	p := fakeagent.Responses()
	created := func(tools string) fm.Turn {
		return fm.Raw(`data: {"type":"response.created","response":{"id":"r","tools":` + tools + "}}\n\n")
	}
	for name, c := range map[string]struct {
		first fm.Turn
		want  string
	}{
		"that the response lists":   {created(`[{"type":"mcp"}]`), "truncated:none/not_recoverable/server_tool"},
		"unless it lists none":      {created(`[{"type":"function"}]`), "truncated:retry"},
		"when no response has come": {fm.Drop(), "reset:none/not_recoverable/server_tool"},
	} {
		story(t, name, func(t *testing.T) {
			equal(t, "decisions", newRig(t, fm.Script(c.first, fm.Say(sentence))).post(p, with(p, `"prompt":{"id":"pmpt_1"}`)).decided(), c.want)
		})
	}
}

func TestToolResultsReachTheGate(t *testing.T) {
	for _, c := range []struct {
		fakeagent.Protocol
		body string
		want proxy.ToolResult
	}{
		{fakeagent.Anthropic(), `{"messages":[{"role":"user","content":[{"type":"tool_result","tool_use_id":"old"}]},{"role":"assistant"},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":"no","is_error":true}]},{"role":"system","content":"x"}]}`,
			proxy.ToolResult{ID: "a", Content: `"no"`, Failed: true}},
		{fakeagent.Chat(), `{"messages":[{"role":"tool","tool_call_id":"old"},{"role":"assistant"},{"role":"tool","tool_call_id":"a","content":"ok"}]}`,
			proxy.ToolResult{ID: "a", Content: `"ok"`}},
		{fakeagent.Responses(), `{"input":[{"type":"function_call_output","call_id":"old"},{"type":"function_call","call_id":"a"},{"type":"function_call_output","call_id":"a","output":"ok"}]}`,
			proxy.ToolResult{ID: "a", Content: `"ok"`}},
		{fakeagent.Gemini(), `{"contents":[{"role":"model"},{"role":"user","parts":[{"functionResponse":{"name":"write","response":{"error":"no"}}}]}]}`,
			proxy.ToolResult{Name: "write", Content: `{"error":"no"}`, Failed: true}},
	} {
		story(t, c.Name, func(t *testing.T) {
			var got []proxy.ToolResult
			g := &gate{entered: func(a proxy.Arrival) { got = a.Results() }}
			newRig(t, fm.Script(fm.Say("ok")), func(o *proxy.Options) { o.Gate = g }).do(http.MethodPost, c.Path, c.body)
			equal(t, "results", got, []proxy.ToolResult{c.want})
		})
	}
}

func TestARequestSaysWhetherItHasToolsAndBeginsATurn(t *testing.T) {
	const tricky = `"text":"\\\"},{\"role\":\"assistant\"}, \\"`
	warp := fakewarp.MultiAgent()
	for _, c := range []struct {
		fakeagent.Protocol
		body            string
		tools, prompted bool
	}{
		{fakeagent.Anthropic(), `{"tools":[],"messages":[{"role":"assistant"},{"role":"user","content":[{` + tricky + `}]} ,{"role":"system"}]}`, false, true},
		{fakeagent.Anthropic(), `{"tools":[{}],"messages":[{"role":"assistant"},{"role":"user","content":[{"type":"tool_result"},{` + tricky + `}]}]}`, true, false},
		{fakeagent.Chat(), `{"functions":[{}],"messages":[{"role":"tool"},{"role":"assistant"},{"role":"user"}]}`, true, true},
		{fakeagent.Chat(), `{"messages":[{"role":"assistant"},{"role":"tool"},{"role":"user"}]}`, false, false},
		{fakeagent.Chat(), `{"messages":[{"role":"user"},{"role":"assistant"}]}`, false, false},
		{fakeagent.Responses(), `{"input":"Why, then?"}`, false, true},
		{fakeagent.Responses(), `{"input":[{"type":"additional_tools","tools":[{}]},{"type":"message","role":"user"}]}`, true, true},
		{fakeagent.Responses(), `{"tools":[{}],"input":[{"type":"function_call_output","call_id":"a"}]}`, true, false},
		{fakeagent.Gemini(), `{"contents":{"parts":[{"text":"Why?"}]}}`, false, true},
		{fakeagent.Gemini(), `{"tools":[{}],"contents":[{"role":"model"},{"role":"user","parts":[{"function_response":{}}]}]}`, true, false},
		{fakeagent.Invoke(), fakeagent.Invoke().Request("Why?"), false, true},
		{fakeagent.Converse(), `{"toolConfig":{"tools":[{}]},"messages":[{"role":"user","content":[{"toolResult":{}}]}]}`, true, false},
		{fakeagent.Converse(), fakeagent.Converse().Request("Why?"), false, true},
		{warp, warp.Request("Why?"), true, true},
		{warp, new(fakewarp.Warp).Resume(), true, false},
	} {
		story(t, c.Name, func(t *testing.T) {
			g := &gate{}
			got := newRig(t, fm.Script(fm.Say("ok")), func(o *proxy.Options) { o.Gate = g }).do(http.MethodPost, c.Path, c.body).request
			equal(t, c.body, []bool{got.DeclaresTools, got.Prompted, g.texts == 0}, []bool{c.tools, c.prompted, c.tools})
		})
	}
}

func TestUsageCountsAllThatIsBilled(t *testing.T) {
	chat := func(usage string) string {
		return `{"choices":[{"message":{"content":"ok"},"finish_reason":"stop"}],"usage":{"prompt_tokens":10,"completion_tokens":5,` + usage + `}}`
	}
	for name, c := range map[string]struct {
		fakeagent.Protocol
		answer string
		want   proxy.Usage
	}{
		"reasoning inside the completion": {fakeagent.Chat(), chat(`"total_tokens":15,"completion_tokens_details":{"reasoning_tokens":3},"cost":0.25`),
			proxy.Usage{Input: 10, Output: 5, Reasoning: 3, CostUSD: 0.25, Priced: true}},
		"reasoning beside it": {fakeagent.Chat(), chat(`"total_tokens":18,"completion_tokens_details":{"reasoning_tokens":3},"cost_in_usd_ticks":5000000000`),
			proxy.Usage{Input: 10, Output: 8, Reasoning: 3, CostUSD: 0.5, Priced: true}},
		"a compaction, and an hour's cache": {fakeagent.Anthropic(), `{"usage":{"input_tokens":10,"output_tokens":5,"cache_creation_input_tokens":4,"cache_creation":{"ephemeral_1h_input_tokens":3},
			"iterations":[{"type":"compaction","input_tokens":100,"output_tokens":20},{"type":"message","input_tokens":10,"output_tokens":5}]}}`,
			proxy.Usage{Input: 114, Output: 25, CacheWrite: 4, CacheWriteLong: 3}},
		"what a server's tool read": {fakeagent.Gemini(), `{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":10,"toolUsePromptTokenCount":7,"candidatesTokenCount":5,"thoughtsTokenCount":2}}`,
			proxy.Usage{Input: 17, Output: 7, Reasoning: 2}},
	} {
		story(t, name, func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Raw(c.answer).Header("Content-Type", "application/json"))).do(http.MethodPost, c.Path, "{}")
			equal(t, "usage", []proxy.Usage{got.attempts[0].Usage, got.result.Usage}, []proxy.Usage{c.want, c.want})
		})
	}
	story(t, "a stream that reports none is estimated", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Raw(says("12345678", `"stop"`)+done))).post(fakeagent.Chat(), `{"stream":true}`)
		equal(t, "usage", got.attempts[0].Usage, proxy.Usage{Input: 4, Output: 2, Estimated: true})
	})
}
