package proxy_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

const (
	done      = "data: [DONE]\n\n"
	chatUsage = `data: {"id":"c","choices":[],"usage":{"prompt_tokens":9,"completion_tokens":3}}` + "\n\n"
)

// chunk returns a Chat Completions event. Finish is JSON.
func chunk(delta, finish string) string {
	return `data: {"id":"c","choices":[{"index":0,"delta":{` + delta + `},"finish_reason":` + finish + `}]}` + "\n\n"
}

func says(text, finish string) string {
	return chunk(`"role":"assistant","content":"`+text+`"`, finish)
}

func calls(index, id, finish string) string {
	return chunk(`"tool_calls":[{"index":`+index+`,"id":"`+id+`","type":"function","function":{"name":"write","arguments":"{}"}}]`, finish)
}

// paced answers each request with the next script: its pieces with a pause before each, and a reset at an empty one.
func paced(pause time.Duration, scripts ...[]string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		pieces := scripts[0]
		if len(scripts) > 1 {
			scripts = scripts[1:]
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, piece := range pieces {
			if time.Sleep(pause); piece == "" {
				panic(http.ErrAbortHandler)
			}
			_, _ = w.Write([]byte(piece))
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func withoutKeepAlives(body string) string { return strings.ReplaceAll(body, ": keep-alive\n\n", "") }

func TestAnEndingIsTheLastWord(t *testing.T) {
	p := fakeagent.Chat()
	const stop, tools = `"stop"`, `"tool_calls"`
	for name, pieces := range map[string][]string{
		"a finish reason on every chunk":  {says("One", stop), says(" two", stop), says(" three", stop), says(" four", stop), done},
		"a finish reason after each call": {calls("0", "a", tools), calls("1", "b", tools), done},
		"a call after the text's finish":  {says("One", stop), calls("0", "a", "null"), chunk("", tools), done},
		"usage, but no finish reason":     {says("One", "null"), chatUsage, done},
		"an empty error on every chunk":   {`data: {"error":{},"choices":[{"delta":{"content":"One"},"finish_reason":"stop"}]}` + "\n\n", done},
	} {
		story(t, name, func(t *testing.T) {
			got := newRig(t, paced(4*time.Second, pieces)).ask(p)
			equal(t, "stream", withoutKeepAlives(got.body), strings.Join(pieces, ""))
			equal(t, "outcome", got.result.Outcome, proxy.OutcomeComplete)
		})
	}
	story(t, "a break is a cut once finish reasons have proved to mean nothing", func(t *testing.T) {
		model := paced(time.Second, []string{says("Totals", stop), says(" round", stop), ""}, []string{says("Totals", stop), says(" round twice.", stop), done})
		got := newRig(t, model).ask(p)
		equal(t, "decisions", got.decided(), "reset:resume")
		contains(t, "stream", got.body, `"content":" twice."`)
	})
	story(t, "a break is a cut after a finish reason that came with the first text", func(t *testing.T) {
		model := paced(time.Second, []string{says("Totals", stop), ""}, []string{says("Totals", stop), says(" round <ans", stop), says("wer_complete/>", stop), done})
		got := newRig(t, model).ask(p)
		equal(t, "decisions", got.decided(), "reset:resume")
		contains(t, "stream", got.body, `"content":" round"`)
	})
	for name, first := range map[string]string{
		"no text":          says("", stop),
		"no text, twice":   says("", stop) + says("", stop),
		"reasoning":        chunk(`"role":"assistant","reasoning_content":"Hm"`, stop),
		"a role, then Hm":  says("", "null") + chunk(`"reasoning_content":"Hm"`, stop),
		"the first call":   calls("0", "a", tools),
		"reasoning, twice": strings.Repeat(chunk(`"reasoning_content":"Hm"`, stop), 2),
	} {
		story(t, "a break is a plain retry after a finish reason that came with "+name, func(t *testing.T) {
			again := says("Totals", stop) + done
			got := newRig(t, paced(time.Second, []string{first, ""}, []string{again})).ask(p)
			equal(t, "stream and decisions", withoutKeepAlives(got.body)+got.decided(), again+"reset:retry")
		})
	}
	story(t, "and so it is in Gemini", func(t *testing.T) {
		thought := geminiEvent(`{"text":"Hm","thought":true}`, `,"finishReason":"STOP"`)
		got := newRig(t, fm.Script(fm.Turn{}.Emit(thought).Then(fm.Reset), fm.Say(sentence))).ask(fakeagent.Gemini())
		whole(t, got, sentence)
	})
	story(t, "silence does not end an answer whose finish reason came before any of it", func(t *testing.T) {
		pieces := []string{says("", stop), says("Totals", stop) + done}
		got := newRig(t, paced(30*time.Second, pieces)).ask(p)
		equal(t, "stream and decisions", withoutKeepAlives(got.body)+got.decided(), strings.Join(pieces, ""))
	})
	story(t, "nor do keep-alives hold it open for ever", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Raw(says("", stop)).Then(fm.Pings), fm.Say(sentence))).ask(p)
		whole(t, got, sentence)
		equal(t, "decisions", got.decided(), "stall:retry")
	})
	story(t, "an empty answer that ended properly needs only its trailer", func(t *testing.T) {
		empty := says("", "null") + chunk("", stop)
		got := newRig(t, paced(time.Second, []string{empty, ""})).ask(p)
		equal(t, "stream and decisions", withoutKeepAlives(got.body)+got.decided(), empty+done)
	})
	story(t, "half a call after a finish reason is not an answer", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Raw(calls("0", "a", tools)+calls("1", "b", "null")), fm.Call("write", arguments))).ask(p)
		whole(t, got, "", write)
	})
	story(t, "an error after a finish reason is passed on with its usage, and recorded", func(t *testing.T) {
		stream := says("One", `"length"`) + `data: {"error":{"code":502,"message":"Token limit reached"},"choices":[],"usage":{"completion_tokens":7}}` + "\n\n"
		got := newRig(t, fm.Script(fm.Raw(stream+done))).ask(p)
		equal(t, "stream", got.body, stream)
		equal(t, "decisions", got.decided(), "server_error:none/resume_not_allowed/answer_finished")
		equal(t, "billed output", got.attempts[0].Usage.Output, 7)
	})
	running := strings.Replace(says("One", "null"), `"choices"`, `"usage":{"completion_tokens":1},"choices"`, 1)
	for name, stream := range map[string]string{"alone": says("One", "null") + done, "after running counts": running + running + done} {
		story(t, "[DONE] "+name+" is a cut, unless the route trusts it", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Raw(stream))).ask(p)
			contains(t, "the error", got.err.Error(), "trust_done: true")
			got = newRig(t, fm.Script(fm.Raw(stream)), func(o *proxy.Options) { o.Routes[0].TrustDone = true }).ask(p)
			equal(t, "stream and decisions", got.body+got.decided(), stream)
		})
	}
	for _, s := range []subject{{Protocol: fakeagent.Anthropic()}, {Protocol: fakeagent.Responses()}} {
		story(t, s.Name+" that begins again inside a call is a failed attempt", func(t *testing.T) {
			again := s.direct(fm.Call("write", `{"path":"b.go"}`))
			got := newRig(t, fm.Script(fm.Call("write", "{").Emit(again).Then(fm.EOF), fm.Call("write", arguments))).ask(s.Protocol)
			whole(t, got, "", write)
			equal(t, "decisions", got.decided(), "malformed:retry")
		})
	}
	story(t, "a cut in a refusal is a plain retry", func(t *testing.T) {
		refusal := chunk(`"role":"assistant","refusal":"I can"`, "null")
		full := refusal + chunk(`"refusal":"not."`, "null") + chunk("", stop) + done
		got := newRig(t, fm.Script(fm.Raw(refusal), fm.Raw(full))).ask(p)
		equal(t, "stream and decisions", got.body+got.decided(), full+"truncated:retry")
	})
}

func TestAFinishReasonDoesNotEndHalfACall(t *testing.T) {
	half := fm.Call("write", `{"path":`)
	for _, c := range []struct {
		fakeagent.Protocol
		turn fm.Turn
	}{
		{fakeagent.Chat(), half.Emit(chunk("", `"tool_calls"`))},
		{fakeagent.Chat(), fm.Turn{}.Emit(callPiece("a", "write", `{"a":{}`, `"stop"`))},
		{fakeagent.Anthropic(), half.Emit("event: message_delta\ndata: " + `{"type":"message_delta","delta":{"stop_reason":"tool_use"}}` + "\n\n")},
		{fakeagent.Converse(), fm.Call("write", `{"path":`).Rewrite(dropping("contentBlockStop", "metadata"))},
		{fakeagent.Gemini(), fm.Turn{}.Emit(geminiEvent(`{"functionCall":{"name":"write","willContinue":true}}`, `,"finishReason":"STOP"`))},
	} {
		for name, fault := range map[string]fm.Fault{"a reset": fm.Reset, "a close": fm.EOF, "silence": fm.Stall} {
			story(t, c.Name+" before "+name, func(t *testing.T) {
				turn := c.turn.Then(fault)
				if c.Name == "converse" {
					turn = c.turn.CutAfter("stopReason", fault)
				}
				got := newRig(t, fm.Script(turn, fm.Call("write", arguments))).ask(c.Protocol)
				whole(t, got, "", write)
			})
		}
	}
	story(t, "nor one whose arguments have yet to begin", func(t *testing.T) {
		first := fm.Turn{}.Emit(callPiece("a", "write", "", `"tool_calls"`))
		whole(t, newRig(t, fm.Script(first.Then(fm.Reset), fm.Call("write", arguments))).ask(fakeagent.Chat()), "", write)
	})
	story(t, "but a whole call needs only its trailer", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Call("write", arguments).CutAfter(`"finish_reason":"`, fm.Reset))).ask(fakeagent.Chat())
		whole(t, got, "", write)
		equal(t, "decisions", got.decided(), "")
	})
}

// dropping returns a Rewrite that leaves out the events which hold any of these names.
func dropping(names ...string) func(string) string {
	return func(event string) string {
		if slices.ContainsFunc(names, func(name string) bool { return strings.Contains(event, name) }) {
			return ""
		}
		return event
	}
}

func TestJSONThatEndsEarlyIsAFailedAttempt(t *testing.T) {
	for _, p := range []fakeagent.Protocol{fakeagent.Anthropic(), fakeagent.Chat(), fakeagent.Responses(), fakeagent.Gemini(), fakeagent.Invoke(), fakeagent.Converse()} {
		for _, value := range []string{"-Infinity", "Infinity", " NaN", `"Infinity"`, "0"} {
			story(t, p.Name+" with "+value, func(t *testing.T) {
				short := `{"scores":{"least":` + value + `}`
				answer := func(body string) fm.Turn { return fm.Raw(body).Header("Content-Type", "application/json") }
				path := strings.NewReplacer("streamGenerateContent?alt=sse", "generateContent", "-with-response-stream", "", "-stream", "").Replace(p.Path)
				got := newRig(t, fm.Script(answer(short), answer(short+"}"))).do(http.MethodPost, path, "{}")
				equal(t, "answer and decisions", got.body+got.decided(), short+"}truncated:retry")
			})
		}
	}
	story(t, "and so is an event", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Raw(`data: {"choices":[{"logprobs":{"a":-Infinity}`+"\n\n"), fm.Say(sentence))).ask(fakeagent.Chat())
		equal(t, "decisions", got.decided(), "malformed:retry")
	})
}

func TestAnErrorInAnyShapeKeepsItsWords(t *testing.T) {
	const words = "the request exceeds the available context size"
	for name, raw := range map[string]string{
		"an SSE field":         `error: {"code":400,"message":"` + words + `","type":"exceed_context_size_error"}` + "\n\n",
		"a named event":        "event: error\ndata: " + words + "\n\n",
		"a flat object":        `data: {"object":"error","message":"` + words + `","code":400}` + "\n\n",
		"a status as a string": `data: {"error":{"message":"` + words + `","code":"400"}}` + "\n\n",
		"a string":             `data: {"error":"` + words + `","error_type":"validation"}` + "\n\n",
		"a detail":             `data: {"detail":"` + words + `","status_code":422}` + "\n\n",
		"bare JSON":            `{"error":{"message":"` + words + `","code":400}}` + "\n\n",
		"bare JSON, unended":   `{"error":{"message":"` + words + `","code":400}}`,
		"plain text":           "Error - " + words,
	} {
		for _, p := range []fakeagent.Protocol{fakeagent.Anthropic(), fakeagent.Chat(), fakeagent.Responses(), fakeagent.Gemini()} {
			for when, turn := range map[string]fm.Turn{"first": fm.Raw(raw), "after text": fm.Say(start).Emit(raw).Then(fm.EOF)} {
				story(t, p.Name+" with "+name+" "+when, func(t *testing.T) {
					got := newRig(t, fm.Script(turn)).ask(p)
					equal(t, "decisions", got.decided(), "rejected:none/not_recoverable")
					if got.err == nil || !strings.Contains(got.err.Error(), words) {
						t.Errorf("the agent got %v\n%s", got.err, got.body)
					}
				})
			}
		}
	}
	for refusal, want := range map[*fm.Turn]string{
		new(fm.Refuse(429).Body(`{"error":{"type":"exceeded_current_quota_error"}}`)):                                             "quota:none/not_recoverable",
		new(fm.Refuse(400).Body(`{"error":{"type":"invalid_request_error","message":"Your credit balance is too low."}}`)):        "quota:none/not_recoverable",
		new(fm.Refuse(400).Body(`{"error":{"type":"invalid_request_error","code":"conversation_locked"}}`)):                       "rejected:retry",
		new(fm.Raw(`data: {"choices":[{"delta":{},"error":{"code":403,"message":"flagged"},"finish_reason":"error"}]}` + "\n\n")): "rejected:none/not_recoverable",
	} {
		story(t, want, func(t *testing.T) {
			equal(t, "decisions", newRig(t, fm.Script(*refusal, fm.Say(sentence))).ask(fakeagent.Chat()).decided(), want)
		})
	}
}
