package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

func TestGeminiConforms(t *testing.T) { conform(t, subject{Protocol: fakeagent.Gemini()}) }

// geminiEvent returns an event of one candidate. Fields, if any, begin with a comma.
func geminiEvent(parts, fields string) string {
	return `data: {"candidates":[{"content":{"role":"model","parts":[` + parts + `]}` + fields + "}]}\n\n"
}

func geminiText(text, fields string) string {
	return geminiEvent(fmt.Sprintf(`{"text":%q}`, text), fields)
}

// geminiRequest returns a request with more fields.
func geminiRequest(fields string) string {
	return `{"contents":[{"role":"user","parts":[{"text":"Why?"}]}],` + fields + `}`
}

const geminiStop = `,"finishReason":"STOP"`

func TestGeminiPaths(t *testing.T) {
	const vertex = "/v1/projects/p/locations/global/publishers/google/models/"
	for path, want := range map[string]string{
		"/v1beta/models/gemini-3-pro:streamGenerateContent?alt=sse&key=k": "gemini generate_content gemini-3-pro stream",
		"/v1/models/gemini-3-pro%3AstreamGenerateContent?%24alt=sse":      "gemini generate_content gemini-3-pro stream",
		vertex + "gemini-3-pro:streamGenerateContent?alt=sse":             "gemini generate_content gemini-3-pro stream",
		"/v1/projects/p/locations/us/endpoints/42:generateContent":        "gemini generate_content 42",
		"/v1beta/tunedModels/mine:generateContent":                        "gemini generate_content mine",
		"/v1beta/models/gemini-3-pro:countTokens":                         "gemini count_tokens gemini-3-pro side",
		"/v1beta/models/gemini-embedding-2:embedContent":                  "gemini embeddings gemini-embedding-2 side",
		"/v1beta/models/gemini-embedding-2:batchEmbedContents":            "gemini embeddings gemini-embedding-2 side",
		vertex + "text-embedding-005:predict":                             "gemini embeddings text-embedding-005 side",
		vertex + "imagen-4:predict":                                       "http side",
		"/v1beta/models/gemini-3-pro:streamGenerateContent":               "http side",
		"/v1internal:streamGenerateContent?alt=sse":                       "http side",
		"/v1beta/cachedContents":                                          "http side",
	} {
		story(t, path, func(t *testing.T) {
			for _, named := range []proxy.Protocol{"", proxy.ProtocolGemini} {
				req := newRig(t, fm.Script(fm.Refuse(404)), func(o *proxy.Options) { o.Routes[0].Protocol = named }).do(http.MethodPost, path, "{}").request
				got := fmt.Sprintln(req.Protocol, req.Operation, req.Model, map[bool]string{true: "stream"}[req.Stream], map[bool]string{true: "side"}[req.Side])
				equal(t, "the request", strings.Join(strings.Fields(got), " "), want)
			}
		})
	}
}

func TestGeminiWithoutEvents(t *testing.T) {
	const model = "/v1beta/models/gemini-3-pro:"
	body := fakeagent.Gemini().Request("Why?")
	story(t, "a whole answer is retried until it is all there, and its calls are gated", func(t *testing.T) {
		turn, g := fm.Say(sentence).Call("write", arguments), &gate{}
		got := newRig(t, fm.Script(turn.Then(fm.EOF), turn), func(o *proxy.Options) { o.Gate = g }).do(http.MethodPost, model+"generateContent", body)
		equal(t, "decisions", got.decided(), "truncated:retry")
		equal(t, "text", gjson.Get(got.body, "candidates.0.content.parts.0.text").Str, sentence)
		equal(t, "released", g.released, []proxy.ToolCall{{ID: "call_2_1", Name: "write", Arguments: arguments}})
	})
	for _, method := range []string{"countTokens", "embedContent"} {
		story(t, method+" is retried", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Drop(), fm.Say(""))).do(http.MethodPost, model+method, geminiRequest(`"tools":[{"mcpServers":[{}]}]`))
			equal(t, "reply", []any{got.status, got.decided()}, []any{200, "reset:retry"})
		})
	}
	story(t, "a JSON array is passed through, and a break in it stays a break", func(t *testing.T) {
		upstream := fm.Script(fm.Say(sentence).Then(fm.Reset))
		got := newRig(t, upstream).do(http.MethodPost, model+"streamGenerateContent", body)
		if got.broken == nil || !strings.HasPrefix(got.body, "[{") || len(upstream.Requests()) != 1 {
			t.Errorf("%d sends, %v\n%s", len(upstream.Requests()), got.broken, got.body)
		}
	})
}

func TestGeminiStream(t *testing.T) {
	gemini := fakeagent.Gemini()
	story(t, "the agent gets only data lines and pairs of line feeds", func(t *testing.T) {
		stream := geminiText(start, "") + ": ping\r\n\r\n\r\nid: 1\nevent: message\ndata: {\"candidates\":\ndata: [{\"finishReason\":\"STOP\"}]}\n\n"
		got := newRig(t, fm.Script(fm.Raw(stream))).ask(gemini)
		equal(t, "stream", got.body, geminiText(start, "")+"\n\n\n\ndata: {\"candidates\":[{\"finishReason\":\"STOP\"}]}\n\n")
	})
	story(t, "a signature and usage after the finish reason are passed on and counted once", func(t *testing.T) {
		usage := func(n string) string {
			return `data: {"usageMetadata":{"promptTokenCount":9,"cachedContentTokenCount":4,"thoughtsTokenCount":2,"candidatesTokenCount":` + n + "}}\n\n"
		}
		stream := usage("1") + geminiText(start, geminiStop) + geminiEvent(`{"text":"","thoughtSignature":"c2ln"}`, "") + usage("3")
		got := newRig(t, fm.Script(fm.Raw(stream).Then(fm.Reset))).ask(gemini)
		whole(t, got, start)
		equal(t, "stream", got.body, stream)
		equal(t, "usage", got.result.Usage, proxy.Usage{Input: 9, CacheRead: 4, Output: 5, Reasoning: 2})
	})
	for ending, over := range map[string]bool{
		`{"promptFeedback":{"blockReason":"SAFETY"}}`:                                 true,
		`{"candidates":[{"finishReason":"RECITATION"}]}`:                              true,
		`{"candidates":[{"finishReason":"MALFORMED_FUNCTION_CALL"}]}`:                 false,
		`{"candidates":[{"finishReason":"CONTINUATION","continuationToken":"AA=="}]}`: false,
	} {
		story(t, ending+" is a real ending", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Raw("data: "+ending+"\n\n"))).ask(gemini)
			equal(t, "reply", []any{got.body, got.decided(), got.result.TurnOver}, []any{"data: " + ending + "\n\n", "", over})
		})
	}
	for name, ending := range map[string]string{"at the end": "\n", "before a blank line": "\n\n"} {
		story(t, "an error as bare JSON "+name+" is recovered after its delay", func(t *testing.T) {
			bare := "{\n  \"error\": {\n    \"code\": 429,\n    \"details\": [{\"retryDelay\": \"7s\"}]\n  }\n}" + ending
			got := newRig(t, fm.Script(fm.Raw(geminiText(start, "")+bare), fm.Say(sentence).Resuming())).ask(gemini)
			whole(t, got, sentence)
			equal(t, "decision", []any{got.decided(), got.decisions[0].Wait}, []any{"rate_limited:resume", 7 * time.Second})
		})
	}
	story(t, "a spent daily quota is final", func(t *testing.T) {
		spent := fm.Refuse(429).Body(`{"error":{"code":429,"details":[{"violations":[{"quotaId":"GenerateRequestsPerDayPerProject"}]}]}}`)
		equal(t, "decisions", newRig(t, fm.Script(spent)).ask(gemini).decided(), "quota:none/not_recoverable")
	})
	story(t, "streamed arguments are one call, held to the end", func(t *testing.T) {
		first := geminiEvent(`{"functionCall":{"name":"write","willContinue":true},"thoughtSignature":"c2ln"}`, "")
		all := first + geminiEvent(`{"functionCall":{"partialArgs":[{"jsonPath":"$.path","stringValue":"a.go"}]}}`, geminiStop)
		got := newRig(t, fm.Script(fm.Raw(first), fm.Raw(all))).ask(gemini)
		equal(t, "reply", []any{got.body, got.decided(), got.result.ToolCalls}, []any{all, "truncated:retry", []proxy.ToolCall{{Name: "write"}}})
	})
	story(t, "several candidates are whole only when each has finished", func(t *testing.T) {
		one := geminiEvent(`{"text":"Hm.","thought":true}`, `,"index":1`+geminiStop)
		r := newRig(t, fm.Script(fm.Raw(one), fm.Raw(one+geminiText("b", geminiStop))))
		got := r.do(http.MethodPost, gemini.Path, geminiRequest(`"generationConfig":{"candidateCount":2}`))
		equal(t, "reply", []string{got.body, got.decided()}, []string{one + geminiText("b", geminiStop), "truncated:retry"})
	})
	story(t, "a key in the query reaches the upstream on every attempt, and no record", func(t *testing.T) {
		keyed := gemini
		keyed.Path += "&key=secretword"
		model := fm.Script(fm.Drop(), fm.Say(start).Then(fm.Reset), fm.Refuse(500).Body("no such key secretword at "+keyed.Path))
		got := newRig(t, model).ask(keyed)
		equal(t, "query", model.Requests()[3].Query, "alt=sse&key=secretword")
		equal(t, "recorded", strings.Contains(fmt.Sprintf("%+v", *got.record), "secretword"), false)
		contains(t, "the message", got.result.Failure.Message, "no such key")
	})
}

func TestGeminiContinuation(t *testing.T) {
	gemini := fakeagent.Gemini()
	cut := fm.Raw(geminiText(start, ""))
	story(t, "it is a model turn and a user turn, with a lower limit, in the request's own spelling", func(t *testing.T) {
		model := fm.Script(fm.Say(strings.Repeat("word ", 70)+sentence).Then(fm.Reset), fm.Refuse(400))
		newRig(t, model).post(gemini, `{"contents":{"parts":{"text":"Why?"}},"generation_config":{"max_output_tokens":1000},"system_instruction":{"parts":[]}}`)
		sent := gjson.ParseBytes(model.Requests()[1].Body)
		equal(t, "roles", sent.Get("contents.#.role").Raw, `["user","model","user"]`)
		equal(t, "the rest", sent.Get("system_instruction").Raw, `{"parts":[]}`)
		if limit := sent.Get("generation_config.max_output_tokens").Int(); limit >= 1000 || limit < 900 {
			t.Errorf("the limit is %d", limit)
		}
	})
	story(t, "the agent's own last model turn is extended", func(t *testing.T) {
		model := fm.Script(cut, fm.Refuse(400))
		newRig(t, model).post(gemini, `{"contents":[{"role":"user","parts":[{"text":"Why?"}]},{"role":"model","parts":[{"text":"Well: "}]}]}`)
		said, _ := model.Requests()[1].Said()
		equal(t, "turns and text", []any{len(model.Requests()[1].Messages), said}, []any{3, "Well: " + start})
	})
	story(t, "its thoughts and the signatures of its text are dropped, and a call keeps its own", func(t *testing.T) {
		const call = `{"functionCall":{"name":"write","args":{}},"thoughtSignature":"Y2FsbA=="}`
		rest := geminiEvent(`{"text":"Hm.","thought":true},{"text":"Totals "},{"text":"round twice.","thoughtSignature":"dGV4dA=="},`+call, "") +
			geminiEvent(`{"text":"","thoughtSignature":"ZW5k"}`, geminiStop)
		got := newRig(t, fm.Script(cut, fm.Raw(rest))).ask(gemini)
		equal(t, "stream", got.body, geminiText(start, "")+geminiEvent(`{"text":" twice."},`+call, "")+geminiText("", geminiStop))
	})
	story(t, "its citations point into the whole text", func(t *testing.T) {
		long := strings.Repeat("Some words come first. ", 9) + sentence
		model := fm.Func(func(req fm.Request) fm.Turn {
			_, repeat := req.Said()
			if repeat == "" {
				return fm.Raw(geminiText(long, ""))
			}
			span := fmt.Sprintf(`"startIndex":%d,"endIndex":%d`, len(repeat)+1, len(repeat)+7)
			return fm.Raw(geminiText(repeat+" Cited.", geminiStop+`,"groundingMetadata":{"groundingSupports":[{"segment":{`+span+`}}]},"citationMetadata":{"citationSources":[{`+span+`}]}`))
		})
		got := newRig(t, model).ask(gemini)
		whole(t, got, long+" Cited.")
		equal(t, "spans", strings.Count(got.body, fmt.Sprintf(`"startIndex":%d,"endIndex":%d`, len(long)+1, len(got.Text))), 2)
	})
	story(t, "its tokens are of no use with the agent's request, and are not passed on", func(t *testing.T) {
		rest := geminiText(sentence, `,"continuationToken":"AA=="`) + geminiText("", `,"finishReason":"CONTINUATION","continuationToken":"AQ=="`)
		got := newRig(t, fm.Script(cut, fm.Raw(rest))).ask(gemini)
		whole(t, got, sentence)
		equal(t, "ending", []any{got.Finish, strings.Contains(got.body, "Token")}, []any{"MAX_TOKENS", false})
	})
	for fields, obstacle := range map[string]string{
		`"generationConfig":{"candidateCount":2}`:      "several_choices",
		`"generationConfig":{"responseLogprobs":true}`: "logprobs",
		`"tools":[{"mcpServers":[{"name":"deploy"}]}]`: "server_tool",
		`"broken":`: "unreadable_request",
	} {
		story(t, fields+" is retried when refused, and not continued", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Refuse(503), cut)).post(gemini, geminiRequest(fields))
			equal(t, "decisions", got.decided(), "overloaded:retry, truncated:none/resume_not_allowed/"+obstacle)
			contains(t, "the agent's error", got.err.Error(), "UNAVAILABLE: agent-sidecar: the stream ended")
		})
	}
	story(t, "a sandbox's work goes back to the model, and reaches the agent once", func(t *testing.T) {
		code := geminiEvent(`{"executableCode":{"code":"1+1"}}`, "")
		model := fm.Script(fm.Raw(code), fm.Raw(code+geminiText(start, "")), fm.Raw(code+geminiText(sentence, `,"finishReason":"STOP"`)))
		got := newRig(t, model).post(gemini, geminiRequest(`"tools":[{"googleSearch":{}},{"codeExecution":{}}]`))
		whole(t, got, sentence)
		equal(t, "decisions", got.decided(), "truncated:retry, truncated:resume")
		equal(t, "times delivered", strings.Count(got.body, "1+1"), 1)
		equal(t, "the model's turn", gjson.GetBytes(model.Requests()[2].Body, "contents.1.parts").Raw, `[{"executableCode":{"code":"1+1"}},{"text":"`+start+`"}]`)
	})
	story(t, "an image is delivered as it comes, and not continued from", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Raw(geminiEvent(`{"inlineData":{"data":"AA=="}}`, "")))).ask(gemini)
		equal(t, "decisions", got.decided(), "truncated:none/resume_not_allowed/non_text_content")
	})
	story(t, "an MCP server's tool may have run, so only a route's consent repeats the request", func(t *testing.T) {
		body, acted := geminiRequest(`"tools":[{"mcpServers":[{}]}]`), fm.Raw(geminiEvent(`{"toolCall":{}}`, ""))
		equal(t, "decisions", newRig(t, fm.Script(acted)).post(gemini, body).decided(), "truncated:none/not_recoverable/server_tool")
		whole(t, newRig(t, fm.Script(acted, fm.Say(start)), func(o *proxy.Options) { o.Routes[0].RepeatServerTools = true }).post(gemini, body), start)
	})
}

func TestGeminiCheckpoints(t *testing.T) {
	gemini := fakeagent.Gemini()
	checkpoint := func(text, token string) string { return geminiText(text, `,"continuationToken":"`+token+`"`) }
	first := fm.Raw(geminiText("One", "") + checkpoint(" two", "AQ==") + geminiText(" lost", ""))
	story(t, "the same body is sent with the newest token, and nothing past it was delivered", func(t *testing.T) {
		model := fm.Script(first, fm.Raw(geminiText(" lost", "")), fm.Raw(geminiText(" three", "")+checkpoint("", "Ag==")+geminiText(" lost", "")), fm.Raw(geminiText(" four", geminiStop)))
		const config = `"generationConfig":{"maxOutputTokens":90000,"responseMimeType":"application/json"}`
		got := newRig(t, model, func(o *proxy.Options) { o.Routes[0].NoContinuation = true }).post(gemini, geminiRequest(config))
		whole(t, got, "One two three four")
		equal(t, "decisions", got.decided(), "truncated:resume, truncated:retry, truncated:resume")
		equal(t, "method", got.result.Method, "native")
		for i, token := range []string{"AQ==", "AQ==", "Ag=="} {
			equal(t, "body", string(model.Requests()[i+1].Body), geminiRequest(config+`,"continuationToken":"`+token+`"`))
		}
	})
	story(t, "long reasoning is not done again", func(t *testing.T) {
		thought := geminiEvent(`{"text":"Hm.","thought":true}`, `,"continuationToken":"AQ=="`)
		got := newRig(t, fm.Script(fm.Raw(thought), fm.Think(" Yes.").Say(start))).ask(gemini)
		whole(t, got, start)
		equal(t, "reasoning", got.Reasoning, "Hm. Yes.")
	})
	story(t, "a token after a held call is not used", func(t *testing.T) {
		model := fm.Script(fm.Raw(checkpoint(start, "AQ==")+geminiEvent(`{"functionCall":{"name":"lost"}}`, "")+checkpoint("", "Ag==")), fm.Call("write", arguments))
		whole(t, newRig(t, model).ask(gemini), start, write)
		contains(t, "the resume", string(model.Requests()[1].Body), "AQ==")
	})
	story(t, "a refused token gives way to a continuation", func(t *testing.T) {
		got := newRig(t, fm.Script(first, fm.Refuse(400), fm.Say("One two three").Resuming())).ask(gemini)
		whole(t, got, "One two three")
		equal(t, "method", got.result.Method, proxy.MethodContinuation)
	})
	story(t, "a token is not used once later text had to be released", func(t *testing.T) {
		slow := fm.Turn{}.Emit(checkpoint("One", "AQ==")).Say(" two three four five six").Paced(2 * time.Minute).Then(fm.Reset)
		got := newRig(t, fm.Script(slow, fm.Say("One two three four five six seven").Resuming())).ask(gemini)
		whole(t, got, "One two three four five six seven")
		equal(t, "method", got.result.Method, proxy.MethodContinuation)
	})
	story(t, "the agent's own token is a checkpoint too, and rules out a continuation", func(t *testing.T) {
		model := fm.Script(fm.Raw(geminiText(" lost", "")), first, fm.Refuse(400))
		got := newRig(t, model).post(gemini, geminiRequest(`"continuationToken":"AA=="`))
		equal(t, "decisions", got.decided(), "truncated:retry, truncated:resume, truncated:none/not_recoverable/continuation_token")
		equal(t, "the resume", string(model.Requests()[2].Body), geminiRequest(`"continuationToken":"AQ=="`))
	})
}
