package proxy_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

func TestFeesAndTermsAreRead(t *testing.T) {
	for name, c := range map[string]struct {
		fakeagent.Protocol
		request, answer string
		usage           proxy.Usage
		terms           proxy.Terms
	}{
		"searches, fast mode and a region": {fakeagent.Anthropic(), `{}`,
			`{"usage":{"input_tokens":10,"output_tokens":5,"server_tool_use":{"web_search_requests":3,"web_fetch_requests":1},"speed":"fast","inference_geo":"us"}}`,
			proxy.Usage{Input: 10, Output: 5, Searches: 3}, proxy.Terms{Tier: "fast", InRegion: true}},
		"a tier that the answer does not mention": {fakeagent.Anthropic(), `{"speed":"fast"}`, `{"usage":{"input_tokens":10,"output_tokens":5}}`,
			proxy.Usage{Input: 10, Output: 5}, proxy.Terms{Tier: "fast"}},
		"a tier that was not granted": {fakeagent.Chat(), `{"service_tier":"priority"}`,
			`{"choices":[{"message":{"content":"ok"},"finish_reason":"stop"}],"service_tier":"default","usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":915}}`,
			proxy.Usage{Input: 10, Output: 905}, proxy.Terms{}},
		"OpenAI's own tools": {fakeagent.Responses(), `{}`, `{"status":"completed","service_tier":"priority","usage":{"input_tokens":10,"output_tokens":5},"output":[
			{"type":"web_search_call","id":"a","action":{"type":"search"}},{"type":"web_search_call","id":"b","action":{"type":"open_page"}},{"type":"file_search_call","id":"c"},
			{"type":"code_interpreter_call","id":"d"},{"type":"code_interpreter_call","id":"e"},{"type":"image_generation_call","id":"f"}]}`,
			proxy.Usage{Input: 10, Output: 5, Searches: 1, FileSearches: 1, Containers: 1, Images: 1}, proxy.Terms{Tier: "priority"}},
		"grounding, and an image": {fakeagent.Gemini(), `{}`, `{"modelVersion":"gemini-3-pro","candidates":[{"finishReason":"STOP","groundingMetadata":{"webSearchQueries":["a","","b"]}}],
			"usageMetadata":{"promptTokenCount":10,"candidatesTokenCount":5,"totalTokenCount":20,"candidatesTokensDetails":[{"modality":"IMAGE","tokenCount":4}],"trafficType":"ON_DEMAND_FLEX"}}`,
			proxy.Usage{Input: 10, Output: 10, ImageOutput: 4, Searches: 2}, proxy.Terms{Tier: "flex"}},
	} {
		story(t, name, func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Raw(c.answer).Header("Content-Type", "application/json"))).do(http.MethodPost, c.Path, c.request)
			equal(t, "usage", got.attempts[0].Usage, c.usage)
			equal(t, "terms", got.attempts[0].Terms, c.terms)
		})
	}
}

func TestAnImageIsNotEstimatedByItsSize(t *testing.T) {
	image := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("pixels?>", 3<<17)))
	for _, part := range []string{
		`{"type":"image","source":{"type":"base64","data": "` + image + `"}}`,
		`{"type":"image_url","image_url":{"url":"data:image/png;base64,` + image + `"}}`,
		`{"image":{"source":{"bytes":"` + image + `"}}}`,
	} {
		if got := proxy.EstimateTokens(part + "," + part); got < 3200 || got > 3300 {
			t.Errorf("two of %.60s: %d tokens", part, got)
		}
	}
	if got := proxy.EstimateTokens(`{"text":"` + image + `"}`); got < 1<<20 {
		t.Errorf("base64 that the model reads as text: %d tokens", got)
	}
}

func asksUsage(o *proxy.Options) { o.AskUsage = true }

// chatServer reports usage if it is asked to. With a refusal, it answers that to the option.
func chatServer(refusal string, bodies *[]string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		*bodies = append(*bodies, string(body))
		stream := says("ok", `"stop"`)
		if gjson.GetBytes(body, "stream_options.include_usage").Bool() {
			if refusal != "" {
				http.Error(w, refusal, http.StatusBadRequest)
				return
			}
			stream += `data: {"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":9000}}` + "\n\n"
		}
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, stream+done)
	}
}

func TestUsageIsAskedForAndKeptFromTheAgent(t *testing.T) {
	for options, shown := range map[string]bool{
		``: false, `,"stream_options":null`: false, `,"stream_options":{"include_usage":false,"other":1}`: false, `,"stream_options":{"include_usage":true}`: true,
	} {
		story(t, options, func(t *testing.T) {
			var bodies []string
			got := newRig(t, chatServer("", &bodies), asksUsage).do(http.MethodPost, fakeagent.Chat().Path, `{"messages":[],"stream":true`+options+"}\n")
			equal(t, "usage", got.attempts[0].Usage, proxy.Usage{Input: 7, Output: 9000})
			equal(t, "the agent got the chunk", strings.Contains(got.body, "usage"), shown)
			equal(t, "options in "+bodies[0], []int{strings.Count(bodies[0], "stream_options"), strings.Count(bodies[0], "other")}, []int{1, strings.Count(options, "other")})
		})
	}
}

func TestAServerThatRefusesTheOptionIsAskedWithoutIt(t *testing.T) {
	for _, refusal := range []string{`{"error":{"message":"unknown field","param":"stream_options"}}`, "bad request"} {
		story(t, refusal, func(t *testing.T) {
			const request = `{"messages":[],"stream":true}`
			var bodies []string
			r := newRig(t, chatServer(refusal, &bodies), asksUsage)
			for range 2 {
				got := r.do(http.MethodPost, fakeagent.Chat().Path, request)
				equal(t, "outcome", got.result.Outcome, proxy.OutcomeComplete)
				equal(t, "attempts", len(got.attempts), 1)
			}
			equal(t, "the sends after the refusal", bodies[1:], []string{request, request})
		})
	}
	story(t, "a gateway's refusal for one model leaves the others asked", func(t *testing.T) {
		var bodies []string
		r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			chatServer(req.Header.Get("Refusal"), &bodies)(w, req)
		}), asksUsage)
		for _, model := range []string{"new", "old", "new", "old"} {
			got := r.do(http.MethodPost, fakeagent.Chat().Path, `{"messages":[],"stream":true,"model":"`+model+`"}`, "Refusal", map[string]string{"old": "no stream_options"}[model])
			equal(t, model+" is estimated", got.attempts[0].Usage.Estimated, model == "old")
		}
		equal(t, "sends", len(bodies), 5)
	})
	story(t, "an error about something else is the agent's", func(t *testing.T) {
		var bodies []string
		got := newRig(t, chatServer(`{"error":{"message":"too long","param":"messages"}}`, &bodies), asksUsage).do(http.MethodPost, fakeagent.Chat().Path, `{"messages":[],"stream":true}`)
		contains(t, "the answer", got.body, "too long")
		equal(t, "sends", len(bodies), 1)
	})
}

func TestWhatCannotBeCountedIsRefused(t *testing.T) {
	for _, c := range []struct {
		path, body string
		refused    bool
	}{
		{"/v1beta/interactions", `{}`, true},
		{"/v1beta/models/gemini-3-pro:streamGenerateContent", `{}`, true},
		{"/v1internal:generateContent", `{}`, true},
		{"/v1/completions", `{}`, true},
		{"/v1/images/generations", `{}`, true},
		{"/v1/messages/batches", `{}`, true},
		{"/model/meta.llama3-70b-instruct-v1:0/invoke", `{}`, true},
		{"/v1/responses", `{"background":true}`, true},
		{"/v9/novel", `{"model":"m","input":"hi"}`, true},
		{"/v1/moderations", `{"model":"m","input":"hi"}`, false},
		{"/v1/responses/resp_1/cancel", `{}`, false},
		{"/v1/files", `{}`, false},
		{"/mcp", `{"jsonrpc":"2.0","method":"tools/call"}`, false},
	} {
		story(t, c.path, func(t *testing.T) {
			sent := false
			upstream := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { sent = true })
			got := newRig(t, upstream, func(o *proxy.Options) { o.RefuseUncounted = true }).do(http.MethodPost, c.path, c.body)
			equal(t, "refused, and kept back", []bool{got.result.Status == http.StatusPaymentRequired, !sent}, []bool{c.refused, c.refused})
		})
	}
}
