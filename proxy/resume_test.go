package proxy_test

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

// with returns the protocol's request with more fields in front.
func with(p fakeagent.Protocol, fields string) string {
	return "{" + fields + "," + p.Request("hi")[1:]
}

func olderModel(name string) string {
	return strings.Replace(fakeagent.Anthropic().Request("hi"), "claude-opus-5", name, 1)
}

func TestAnthropicPrefillsOnlyWhereItIsKnownToWork(t *testing.T) {
	for body, want := range map[string]proxy.Method{
		olderModel("claude-haiku-4-5"):           proxy.MethodPrefill,
		olderModel("claude-sonnet-4-5@20250929"): proxy.MethodPrefill,
		olderModel("claude-opus-4-6"):            proxy.MethodContinuation,
		olderModel("claude-opus-4-50"):           proxy.MethodContinuation,
		`{"thinking":{"type":"enabled","budget_tokens":4095},` + olderModel("claude-haiku-4-5")[1:]: proxy.MethodContinuation,
	} {
		story(t, body, func(t *testing.T) {
			model := fm.Script(fm.Say(start+" ").Then(fm.Reset), fm.Say(sentence).Resuming())
			got := newRig(t, model).post(fakeagent.Anthropic(), body)
			whole(t, got, sentence)
			equal(t, "method", got.result.Method, want)
			equal(t, "the assistant's message, which may not end in space", model.Requests()[1].Messages[1].Text, start)
		})
	}
}

func TestPrefill(t *testing.T) {
	story(t, "a refused prefill is followed by a continuation message", func(t *testing.T) {
		model := fm.Script(fm.Say(start).Then(fm.Reset), fm.Refuse(400), fm.Say(sentence).Resuming())
		got := newRig(t, model).post(fakeagent.Anthropic(), olderModel("claude-haiku-4-5"))
		whole(t, got, sentence)
		equal(t, "methods", []proxy.Method{got.attempts[1].Method, got.attempts[2].Method}, []proxy.Method{proxy.MethodPrefill, proxy.MethodContinuation})
	})
	story(t, "a discarded call needs a message to name it", func(t *testing.T) {
		model := fm.Script(fm.Say(start).Call("write", "{").Then(fm.Reset), fm.Say(start).Call("write", arguments).Resuming())
		got := newRig(t, model).post(fakeagent.Anthropic(), olderModel("claude-haiku-4-5"))
		whole(t, got, start, write)
		equal(t, "method", got.result.Method, proxy.MethodContinuation)
	})
	for _, c := range []struct {
		profile      proxy.Prefill
		path, fields string
		reply        fm.Turn
	}{
		{proxy.PrefillVLLM, "/v1/chat/completions", `[true,false]`, fm.Say(sentence).Resuming()},
		{proxy.PrefillLlamaCpp, "/v1/chat/completions", `[]`, fm.Say(sentence).Resuming()},
		{proxy.PrefillLlamaCpp, "/v1/chat/completions", `[]`, fm.Say(sentence)},
		{proxy.PrefillDeepSeek, "/beta/chat/completions", `[true]`, fm.Say(sentence).Resuming()},
		{proxy.PrefillMistral, "/v1/chat/completions", `[true]`, fm.Say(sentence)},
	} {
		story(t, string(c.profile), func(t *testing.T) {
			model := fm.Script(fm.Say(start).Then(fm.Reset), c.reply)
			got := newRig(t, model, func(o *proxy.Options) { o.Routes[0].Prefill = c.profile }).ask(fakeagent.Chat())
			whole(t, got, sentence)
			sent := model.Requests()[1]
			equal(t, "path", sent.Path, c.path)
			equal(t, "fields", gjson.GetBytes(sent.Body, "[continue_final_message,add_generation_prompt,messages.1.prefix]").Raw, c.fields)
			equal(t, "messages", sent.Messages[1:], []fm.Message{{Role: "assistant", Text: start}})
		})
	}
}

func TestContinuationRequest(t *testing.T) {
	for _, p := range []fakeagent.Protocol{fakeagent.Anthropic(), fakeagent.Chat()} {
		story(t, p.Name+" keeps what it does not know, and lowers the limit", func(t *testing.T) {
			const kept = `"future": {"b":1.50,"a":"\u00e9"}`
			long := strings.Repeat("word ", 400) + "and the end"
			model := fm.Script(fm.Say(long).Then(fm.Reset), fm.Say(long+".").Resuming())
			whole(t, newRig(t, model).post(p, with(p, kept), "Idempotency-Key", "one"), long+".")
			sent := model.Requests()[1]
			contains(t, "the continuation", string(sent.Body), kept)
			equal(t, "idempotency key", sent.Header.Get("Idempotency-Key"), "")
			if limit := gjson.GetBytes(sent.Body, "max_tokens").Int(); limit < 3500 || limit > 3700 {
				t.Errorf("max_tokens = %d, want 4096 less about 500", limit)
			}
		})
	}
}

func TestWhatIsNeverResumed(t *testing.T) {
	anthropic, chat := fakeagent.Anthropic(), fakeagent.Chat()
	for _, c := range []struct {
		fakeagent.Protocol
		fields, obstacle string
	}{
		{anthropic, `"thread":{"type":"continue"}`, "stored_response"},
		{anthropic, `"mcp_servers":[{"name":"bank"}]`, "server_tool"},
		{chat, `"n":2`, "several_choices"},
		{chat, `"logprobs":true`, "logprobs"},
	} {
		story(t, c.fields, func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Refuse(503), fm.Say(start).Then(fm.Reset))).post(c.Protocol, with(c.Protocol, c.fields))
			equal(t, "decisions", got.decided(), "overloaded:retry, reset:none/resume_not_allowed/"+c.obstacle)
			explicit(t, got, start)
			contains(t, "the remedy", got.err.Error(), cmp.Or(map[string]string{"server_tool": "repeat_server_tools: true"}[c.obstacle], "--hold 10m"))
		})
	}
}

func TestServerTools(t *testing.T) {
	p := fakeagent.Anthropic()
	uses := func(name string) fm.Turn {
		return fm.Turn{}.Emit("event: content_block_start\ndata: " +
			`{"type":"content_block_start","index":0,"content_block":{"type":"server_tool_use","name":"` + name + `"}}` + "\n\n").Then(fm.Reset)
	}
	declared := with(p, `"tools":[{"type":"code_execution_20260120","name":"code_execution"}]`)
	for _, c := range []struct {
		name, body string
		first      fm.Turn
		optIn      bool
		want       string
	}{
		{"one that ran is not run again", p.Request("hi"), uses("bash_code_execution"), false, "reset:none/not_recoverable/server_tool"},
		{"one that only reads may be", p.Request("hi"), uses("web_search"), false, "reset:retry"},
		{"one that is declared may have run unseen", declared, fm.Drop(), false, "reset:none/not_recoverable/server_tool"},
		{"but not if the request was turned away", declared, fm.Refuse(529), false, "overloaded:retry"},
		{"code that only filters a search may be", with(p, `"tools":[{"type":"web_search_20260209"}]`), uses("code_execution"), false, "reset:retry"},
		{"a route can opt in", declared, uses("bash_code_execution"), true, "reset:retry"},
	} {
		story(t, c.name, func(t *testing.T) {
			r := newRig(t, fm.Script(c.first, fm.Say(sentence)), func(o *proxy.Options) { o.Routes[0].RepeatServerTools = c.optIn })
			equal(t, "decisions", r.post(p, c.body).decided(), c.want)
		})
	}
}

func TestACallOfADiscardedContinuationDoesNotEndTheText(t *testing.T) {
	cut, call := fm.Say(start).Pause(2*time.Second).Then(fm.Reset), "write("+arguments+")"
	short, right := fm.Say(start).Call("write", arguments), fm.Say(sentence).Call("write", arguments).Resuming()
	for name, discarded := range map[string]fm.Turn{
		"it did not fit":          fm.Say("Something else.").Call("write", arguments),
		"its text was still held": right.Then(fm.Reset),
	} {
		story(t, name, func(t *testing.T) {
			r := newRig(t, fm.Script(cut, discarded, short, right), func(o *proxy.Options) { o.Hold = time.Second })
			whole(t, r.ask(fakeagent.Chat()), sentence, call)
		})
	}
}
