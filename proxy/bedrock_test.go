package proxy_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

func TestInvokeConforms(t *testing.T) { conform(t, subject{Protocol: fakeagent.Invoke()}) }

func TestConverseConforms(t *testing.T) { conform(t, subject{Protocol: fakeagent.Converse()}) }

func FuzzInvoke(f *testing.F) { fuzzModel(f, fakeagent.Invoke()) }

func FuzzConverse(f *testing.F) { fuzzModel(f, fakeagent.Converse()) }

// frame is an event as the fake model takes it. It frames it for Bedrock.
func frame(name, payload string) string { return "event: " + name + "\ndata: " + payload + "\n\n" }

func TestBedrockFailures(t *testing.T) {
	for _, p := range []fakeagent.Protocol{fakeagent.Invoke(), fakeagent.Converse()} {
		for exception, want := range map[string]string{
			"throttlingException": "rate_limited:resume", "modelStreamErrorException": "server_error:resume", "internalServerException": "server_error:resume",
			"modelTimeoutException": "timeout:resume", "brandNewException": "server_error:resume", "validationException": "rejected:none/not_recoverable",
		} {
			failing := fm.Say(start).Emit(frame(exception, `{"message":"Try later."}`)).Then(fm.EOF)
			story(t, p.Name+": "+exception+" in a stream", func(t *testing.T) {
				equal(t, "decisions", newRig(t, fm.Script(failing, fm.Say(sentence).Resuming())).ask(p).decided(), want)
				got := newRig(t, fm.Script(failing)).ask(p)
				if f, ok := errors.AsType[*fakeagent.Failure](got.err); !ok || f.Message != strings.Replace(exception, "brandNew", "internalServer", 1)+": Try later." {
					t.Errorf("when it lasts, the agent gets %v", got.err)
				}
			})
		}
		story(t, p.Name+": an early exception that lasts is the HTTP error of its kind", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Raw(frame("throttlingException", `{"message":"Too many."}`)))).ask(p)
			equal(t, "reply", []any{got.status, got.body}, []any{429, `{"__type":"ThrottlingException","message":"Too many."}`})
		})
		story(t, p.Name+": a model's error is retried unless the request was at fault, and a spent quota is not", func(t *testing.T) {
			for want, refusal := range map[string]fm.Turn{
				"server_error:retry":            fm.Refuse(424),
				"rejected:none/not_recoverable": fm.Refuse(424).Body(`{"message":"No.","originalStatusCode":400}`),
				"quota:none/not_recoverable":    fm.Refuse(429).Body(`{"message":"Too many tokens per day, please wait before trying again."}`),
			} {
				equal(t, "decisions", newRig(t, fm.Script(refusal, fm.Say(sentence))).ask(p).decided(), want)
			}
		})
		story(t, p.Name+": a frame with any byte damaged is never delivered", func(t *testing.T) {
			s := subject{Protocol: p}
			stream := s.raw(fm.Say(sentence))
			for at := len(stream) / 2; at < len(stream)/2+250; at += stride() {
				damaged := []byte(stream)
				damaged[at] ^= 0x40
				got := newRig(t, fm.Script(fm.Raw(string(damaged)), fm.Say(sentence).Resuming())).ask(p)
				whole(t, got, sentence)
				equal(t, "decisions", got.decided(), "malformed:resume")
			}
		})
		story(t, p.Name+": a frame over the limit is refused", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Say(strings.Repeat("a", 5000))), func(o *proxy.Options) { o.MaxEventBytes = 4096 }).ask(p)
			contains(t, "the error", got.body, "max_event_bytes")
		})
	}
}

func TestInvoke(t *testing.T) {
	story(t, "an older model is given a prefill, which it is told of by the path alone", func(t *testing.T) {
		p, model := fakeagent.Invoke(), fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(sentence).Resuming())
		p.Path = "/model/us.anthropic.claude-haiku-4-5-20251001-v1%3A0/invoke-with-response-stream"
		got := newRig(t, model).ask(p)
		whole(t, got, sentence)
		equal(t, "method", got.attempts[1].Method, proxy.MethodPrefill)
		equal(t, "model", got.request.Model, "us.anthropic.claude-haiku-4-5-20251001-v1:0")
		equal(t, "members", gjson.GetBytes(model.Requests()[1].Body, "@keys").Raw, `["anthropic_version","max_tokens","messages"]`)
	})
	story(t, "a profile of another maker's model is retried, and passed on unread", func(t *testing.T) {
		const path = "/model/arn:aws:bedrock:eu-west-1:1:application-inference-profile%2Fa1/invoke-with-response-stream"
		first, last := frame("chunk", `{"generation":"Hi"}`), frame("chunk", `{"generation":"","amazon-bedrock-invocationMetrics":{}}`)
		got := newRig(t, fm.Script(fm.Refuse(503), fm.Raw(first+last))).do(http.MethodPost, path, `{"prompt":"Hi"}`)
		equal(t, "stream", got.body, subject{Protocol: fakeagent.Invoke()}.raw(fm.Raw(first+last)))
		equal(t, "decisions", got.decided(), "overloaded:retry")
		contains(t, "a cut stream", newRig(t, fm.Script(fm.Raw(first))).do(http.MethodPost, path, `{"prompt":"Hi"}`).body, "internalServerException")
	})
}

func TestConverse(t *testing.T) {
	p := fakeagent.Converse()
	const question = `{"role":"user","content":[{"text":"Why?"}]}`
	cutOnce := func() *fm.Model { return fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(sentence).Resuming()) }

	story(t, "a continuation keeps the roles alternating, and the limit above the thinking budget", func(t *testing.T) {
		model := fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(sentence))
		whole(t, newRig(t, model).post(p, `{"messages":[`+question+`,{"role":"assistant","content":[{"text":"Well:"}]}],`+
			`"inferenceConfig":{"maxTokens":1025},"additionalModelRequestFields":{"thinking":{"type":"enabled","budget_tokens":1024}}}`), sentence)
		sent := gjson.ParseBytes(model.Requests()[1].Body)
		equal(t, "roles", sent.Get("messages.#.role").Raw, `["user","assistant","user"]`)
		equal(t, "the answer so far", sent.Get("messages.1.content").Raw, `[{"text":"Well:"},{"text":"`+start+`"}]`)
		equal(t, "limit", sent.Get("inferenceConfig.maxTokens").Int(), 1025)
	})
	story(t, "structured output is replayed", func(t *testing.T) {
		got := newRig(t, cutOnce()).post(p, `{"messages":[`+question+`],"outputConfig":{"textFormat":{"type":"json_schema"}}}`)
		whole(t, got, sentence)
		equal(t, "method", got.attempts[1].Method, "replay")
	})
	story(t, "code that the server may have run is not run again", func(t *testing.T) {
		got := newRig(t, cutOnce()).post(p, `{"messages":[`+question+`],"toolConfig":{"tools":[{"systemTool":{"name":"nova_code_interpreter"}}]}}`)
		equal(t, "decisions", got.decided(), "reset:none/resume_not_allowed/server_tool")
	})
	story(t, "cached tokens count as input", func(t *testing.T) {
		cached := strings.NewReplacer(`"usage":{`, `"usage":{"cacheReadInputTokens":100,"cacheWriteInputTokens":30,"cacheDetails":[{"ttl":"1h","inputTokens":20}],`).Replace
		r := newRig(t, fm.Script(fm.Say(start).Rewrite(cached)))
		for _, path := range []string{p.Path, strings.TrimSuffix(p.Path, "-stream")} {
			equal(t, "usage", r.do(http.MethodPost, path, "{}").result.Usage, proxy.Usage{Input: 130, CacheRead: 100, CacheWrite: 30, CacheWriteLong: 20, Output: 2})
		}
	})
	story(t, "the gate learns of results and of arguments, streamed or not", func(t *testing.T) {
		for _, path := range []string{p.Path, strings.TrimSuffix(p.Path, "-stream")} {
			var results []proxy.ToolResult
			g := &gate{entered: func(a proxy.Arrival) { results = a.Results() }}
			newRig(t, fm.Script(fm.Call("write", arguments)), func(o *proxy.Options) { o.Gate = g }).do(http.MethodPost, path, `{"messages":[`+question+
				`,{"role":"assistant","content":[]},{"role":"user","content":[{"text":"Here."},{"toolResult":{"toolUseId":"t1","content":[{"text":"No."}],"status":"error"}}]}]}`)
			equal(t, "results", results, []proxy.ToolResult{{ID: "t1", Content: `[{"text":"No."}]`, Failed: true}})
			equal(t, "calls", g.released, []proxy.ToolCall{{ID: "call_1_0", Name: "write", Arguments: arguments}})
		}
	})
	story(t, "the SDK for Go gets no event that it does not know", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Think("One two").Paced(time.Minute).Say(sentence))).ask(p, "User-Agent", "aws-sdk-go-v2/1.47.8")
		whole(t, got, sentence)
		equal(t, "keep-alives", got.KeepAlives, 0)
	})
}
