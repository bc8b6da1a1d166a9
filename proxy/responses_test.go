package proxy_test

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

func TestResponsesConforms(t *testing.T) { conform(t, subject{Protocol: fakeagent.Responses()}) }

// respond sends a streaming Responses request with these fields, which come before its input.
func (r *rig) respond(fields string, header ...string) reply {
	r.t.Helper()
	return r.post(fakeagent.Responses(), `{"model":"gpt-5","stream":true,`+fields+`,"input":"Why is the invoice wrong?"}`, header...)
}

// asCodex returns headers that Codex sends.
func asCodex() []string {
	return []string{"X-Codex-Turn-Metadata", "{}", "X-Codex-Exclude-Stream-Fields", "sequence_number"}
}

// responseEvents numbers events from 0. Each is its type less "response.", a space, and its other fields.
func responseEvents(events ...string) string {
	var stream strings.Builder
	for i, event := range events {
		kind, fields, _ := strings.Cut(event, " ")
		if kind != "error" {
			kind = "response." + kind
		}
		stream.WriteString("event: " + kind + "\n" + `data: {"type":"` + kind + `","sequence_number":` + strconv.Itoa(i) + "," + fields + "}\n\n")
	}
	return stream.String()
}

func responseCreated(id string) string {
	return `created "response":{"id":"` + id + `","created_at":1,"model":"gpt-5","status":"in_progress","output":[]}`
}

func responseCompleted(id string, items ...string) string {
	return `completed "response":{"id":"` + id + `","created_at":1,"status":"completed","output":[` + strings.Join(items, ",") + `]}`
}

func responseFailed(code, message string) fm.Turn {
	return fm.Raw(responseEvents(responseCreated("r"), `failed "response":{"id":"r","status":"failed","error":{"code":"`+code+`","message":"`+message+`"}}`))
}

// responseEvent returns the last event of a type.
func responseEvent(stream, kind string) (last gjson.Result) {
	for line := range strings.Lines(stream) {
		if event := gjson.Parse(strings.TrimPrefix(line, "data: ")); event.Get("type").Str == kind {
			last = event
		}
	}
	return last
}

func TestResponsesAreRecognised(t *testing.T) {
	t.Parallel()
	for server, path := range map[string]string{
		"Azure":            "/openai/responses?api-version=2025-04-01-preview",
		"Azure v1":         "/openai/v1/responses",
		"Azure deployment": "/openai/deployments/mine/responses",
		"OpenRouter":       "/api/v1/responses",
		"Ollama":           "/v1/responses",
		"ChatGPT":          "/backend-api/codex/responses",
	} {
		story(t, "at the path of "+server, func(t *testing.T) {
			p, model := fakeagent.Responses(), fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(sentence).Resuming())
			p.Path = path
			whole(t, newRig(t, model).ask(p), sentence)
			again := model.Requests()[1]
			equal(t, "the continuation's address", strings.TrimSuffix(again.Path+"?"+again.Query, "?"), path)
		})
	}
	story(t, "a whole answer is retried, and its calls are reported", func(t *testing.T) {
		model := fm.Script(fm.Say(sentence).Then(fm.EOF), fm.Raw(`{"status":"failed","error":{"code":"server_error"}}`).Header("Content-Type", "application/json"), fm.Call("write", arguments))
		got := newRig(t, model).do(http.MethodPost, "/v1/responses", `{"input":"hi"}`)
		equal(t, "decisions", got.decided(), "truncated:retry, server_error:retry")
		equal(t, "calls", got.result.ToolCalls, []proxy.ToolCall{{ID: "call_3_0", Name: "write"}})
	})
	story(t, "counting tokens and compacting are no steps, and the calls in a compacted history are not new", func(t *testing.T) {
		for _, path := range []string{"/v1/responses/input_tokens", "/v1/responses/compact"} {
			got := newRig(t, fm.Script(fm.Refuse(500), fm.Call("write", arguments))).do(http.MethodPost, path, `{"input":"hi"}`)
			equal(t, path, []any{got.status, got.request.Side, len(got.result.ToolCalls)}, []any{200, true, 0})
		}
	})
	story(t, "cancelling is only passed through", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Drop())).do(http.MethodPost, "/v1/responses/resp_1/cancel", "")
		equal(t, "decisions", got.decided(), "reset:none/not_recoverable/may_have_arrived")
	})
	story(t, "structured output is a side request unless there are tools, wherever they are listed", func(t *testing.T) {
		r, schema := newRig(t, fm.Script(fm.Say("{}"))), `"text":{"format":{"type":"json_schema"}}`
		equal(t, "a title", r.respond(schema+`,"tools":[]`).request.Side, true)
		equal(t, "with tools", r.respond(schema+`,"tools":[{"type":"function"}]`).request.Side, false)
		listed := `{"stream":true,` + schema + `,"input":[{"type":"additional_tools","tools":[{"type":"custom"}]}]}`
		equal(t, "with additional tools", r.post(fakeagent.Responses(), listed).request.Side, false)
		equal(t, "plain text", r.respond(`"text":{"format":{"type":"text"}}`).request.Side, false)
	})
}

func TestResponsesThatAreNotSpliced(t *testing.T) {
	t.Parallel()
	for fields, obstacle := range map[string]string{
		`"conversation":{"id":"conv_1"}`:                           "stored_response",
		`"store":false,"conversation":"conv_1"`:                    "stored_response",
		`"store":false,"include":["message.output_text.logprobs"]`: "logprobs",
	} {
		story(t, fields+" is retried but not resumed", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Think("Look.").Then(fm.Reset), fm.Say(start).Then(fm.Reset))).respond(fields)
			equal(t, "decisions", got.decided(), "reset:retry, reset:none/resume_not_allowed/"+obstacle)
			explicit(t, got, start)
		})
	}
	story(t, "with a long hold a stored response is recovered, under the id that is stored", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Then(fm.Reset), fm.Say(sentence)), func(o *proxy.Options) { o.Hold = time.Hour }).respond(`"store":true`)
		whole(t, got, sentence)
		equal(t, "id", got.ID, "resp_2")
	})
}

func TestResponsesInTheBackground(t *testing.T) {
	t.Parallel()
	const background = `"background":true`
	turn := fm.Think("Look.").Say(sentence).Call("write", arguments)
	sends := func(model *fm.Model) (all []string) {
		for _, req := range model.Requests() {
			all = append(all, strings.TrimSuffix(req.Method+" "+req.Path+"?"+req.Query, "?"))
		}
		return all
	}

	story(t, "a cut anywhere is mended from the same generation", func(t *testing.T) {
		direct := subject{Protocol: fakeagent.Responses()}.raw(turn)
		for offset := strings.Index(direct, "\n\n") + 2; offset < len(direct)-2 && !t.Failed(); offset += 37 {
			got := newRig(t, fm.Script(turn.CutAt(offset, fm.Reset), turn)).respond(background)
			whole(t, got, sentence, write)
			equal(t, "answer", []string{got.ID, got.Reasoning, string(got.result.Method)}, []string{"resp_1", "Look.", "cursor"})
			equal(t, "calls", got.result.ToolCalls, []proxy.ToolCall{{ID: "call_1_2", Name: "write"}})
		}
	})
	story(t, "the cursor is the last event delivered, with the request's own query and includes", func(t *testing.T) {
		p, model := fakeagent.Responses(), fm.Script(fm.Say(start).Call("write", arguments).Then(fm.EOF), fm.Say(start).Call("write", arguments))
		p.Path += "?api-version=1"
		whole(t, newRig(t, model).post(p, `{"stream":true,"background":true,"include":["a.b"]}`, "Authorization", "Bearer key"), start, write)
		equal(t, "request", sends(model)[1], "GET /v1/responses/resp_1?api-version=1&include%5B%5D=a.b&starting_after=4&stream=true")
		equal(t, "key", model.Requests()[1].Header.Get("Authorization"), "Bearer key")
	})
	story(t, "before anything was delivered it is read from the start, even with a tool that acts", func(t *testing.T) {
		model := fm.Script(fm.Think("Look.").Then(fm.Reset), turn)
		whole(t, newRig(t, model).respond(background+`,"tools":[{"type":"mcp"}]`), sentence, write)
		equal(t, "requests", sends(model), []string{"POST /v1/responses", "GET /v1/responses/resp_1?stream=true"})
	})
	story(t, "events that the server replays are dropped", func(t *testing.T) {
		replay := fm.Raw(subject{Protocol: fakeagent.Responses()}.raw(turn))
		whole(t, newRig(t, fm.Script(turn.CutAfter("twice", fm.Reset), replay)).respond(background), sentence, write)
	})
	story(t, "a generation that failed is started again, not read again", func(t *testing.T) {
		model := fm.Script(fm.Fail(fm.Overload), turn)
		whole(t, newRig(t, model).respond(background), sentence, write)
		equal(t, "requests", sends(model), []string{"POST /v1/responses", "POST /v1/responses"})
	})
	story(t, "an error event is the generation's only if the cursor meets it again", func(t *testing.T) {
		model := fm.Func(func(req fm.Request) fm.Turn {
			if req.Number < 3 {
				return fm.Raw(responseEvents(responseCreated("r"), `error "code":"server_error","message":"Oops"`))
			}
			return turn
		})
		whole(t, newRig(t, model).respond(background), sentence, write)
		equal(t, "requests", sends(model), []string{"POST /v1/responses", "GET /v1/responses/r?stream=true", "POST /v1/responses"})
	})
	story(t, "a cursor that has expired ends in the original failure", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Then(fm.Reset), fm.Refuse(400))).respond(background)
		equal(t, "decisions", got.decided(), "reset:resume, reset:none/not_recoverable/stored_response")
		explicit(t, got, start)
	})
	story(t, "without sequence numbers there is no cursor", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Then(fm.Reset))).respond(background, asCodex()...)
		equal(t, "decisions", got.decided(), "reset:none/resume_not_allowed/stored_response")
	})
}

func TestResponsesErrors(t *testing.T) {
	t.Parallel()
	failure := func(fields string) fm.Turn { return fm.Raw(responseEvents(responseCreated("r"), "error "+fields)) }
	for name, c := range map[string]struct {
		turn fm.Turn
		want string
	}{
		"a flat error":             {failure(`"code":"server_is_overloaded","message":"Busy","param":null`), "overloaded:retry"},
		"a nested error":           {failure(`"error":{"type":"too_many_requests","code":"slow_down","message":"Slow"}`), "rate_limited:retry"},
		"an error with no type":    {fm.Raw(`data: {"error":{"code":502,"message":"Provider down"}}` + "\n\n"), "server_error:retry"},
		"an unknown code":          {responseFailed("vector_store_timeout", "Slow"), "server_error:retry"},
		"a failure with no reason": {fm.Raw(responseEvents(`failed "response":{"error":null}`)), "server_error:retry"},
		"[DONE] with no ending":    {fm.Raw(responseEvents(responseCreated("r")) + "data: [DONE]\n\n"), "truncated:retry"},
		"broken JSON":              {fm.Raw(`data: {"type":` + "\n\n"), "malformed:retry"},
		"a full context":           {responseFailed("context_length_exceeded", "Long"), "rejected:none/not_recoverable"},
		"a bad image":              {responseFailed("image_too_large", "Large"), "rejected:none/not_recoverable"},
		"a spent quota":            {responseFailed("insufficient_quota", "Pay"), "quota:none/not_recoverable"},
	} {
		story(t, name, func(t *testing.T) {
			equal(t, "decisions", newRig(t, fm.Script(c.turn, fm.Say(sentence))).ask(fakeagent.Responses()).decided(), c.want)
		})
	}
	for message, wait := range map[string]time.Duration{
		"Rate limit reached. Please try again in 11.054s. Visit us.": 11054 * time.Millisecond,
		"Please retry after 20 seconds.":                             20 * time.Second,
	} {
		story(t, "the wait in a message is kept: "+message, func(t *testing.T) {
			got := newRig(t, fm.Script(responseFailed("rate_limit_exceeded", message), fm.Say(sentence))).ask(fakeagent.Responses())
			equal(t, "wait", got.decisions[0].Wait, wait)
		})
	}
	story(t, "giving up after text keeps the upstream's code and words", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Then(fm.Overload), fm.Fail(fm.Overload))).ask(fakeagent.Responses())
		equal(t, "error", told(got), "server_is_overloaded: Service Unavailable")
	})
}

// told returns the error that a stream ended with.
func told(got reply) string {
	if failure, ok := errors.AsType[*fakeagent.Failure](got.err); ok {
		return failure.Message
	}
	return "none: " + got.body
}

func TestResponsesForCodex(t *testing.T) {
	t.Parallel()
	p := fakeagent.Responses()
	story(t, "a splice keeps the count where deltas have no sequence numbers", func(t *testing.T) {
		model := fm.Script(fm.Think("Look.").Say(start).Then(fm.Reset), fm.Think("Again.").Say(sentence).Call("exec", "run(1, 2)").Resuming())
		got := newRig(t, model).ask(p, asCodex()...)
		whole(t, got, sentence, "exec(run(1, 2))")
		equal(t, "a delta's number", responseEvent(got.body, "response.output_text.delta").Get("sequence_number").Exists(), false)
	})
	story(t, "only Codex is kept alive by events, which the SDKs' helpers refuse before response.created", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Think("Look.").Pause(70*time.Second).Say(sentence)))
		const event = "event: keepalive\n" + `data: {"type":"keepalive"}` + "\n\n"
		for _, header := range [][]string{asCodex(), {"Originator", "codex_exec"}} {
			equal(t, "Codex's", strings.HasPrefix(r.ask(p, header...).body, event+event+"event: response.created"), true)
		}
		other := r.ask(p)
		whole(t, other, sentence)
		equal(t, "an SDK's", []int{other.KeepAlives, strings.Count(other.body, event)}, []int{2, 0})
	})
	story(t, "a title is a side request, though it lists tools", func(t *testing.T) {
		r, fields := newRig(t, fm.Script(fm.Say("{}"))), `"text":{"format":{"type":"json_schema"}},"tools":[{"type":"custom"}]`
		for source, side := range map[string]bool{"thread_title": true, "user": false} {
			equal(t, source, r.respond(fields, "X-Codex-Turn-Metadata", `{"thread_source":"`+source+`"}`).request.Side, side)
		}
	})
	story(t, "its re-send in an outage gets one send, though it shuffles its metadata", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Refuse(503)))
		sends := func(fields string) int { return len(r.respond(fields, asCodex()...).attempts) }
		equal(t, "first", sends(`"client_metadata":{"a":"1","b":"2"}`), 4)
		equal(t, "again", sends(`"client_metadata":{"b":"2","a":"1"}`), 1)
		equal(t, "another request", sends(`"client_metadata":{"b":"2","a":"1"},"store":false`), 4)
	})
	story(t, "it waits for an upstream that has never answered, as it would alone", func(t *testing.T) {
		r := newRig(t, http.NotFoundHandler())
		r.stopModel()
		time.AfterFunc(20*time.Second, func() { r.serve("model", fm.Script(fm.Say(sentence))) })
		got := r.ask(p, asCodex()...)
		whole(t, got, sentence)
		equal(t, "decisions", got.decided(), "dial:retry")
	})
	story(t, "a lasting overload is worded so that its own retries go on", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Fail(fm.Overload))).ask(p, asCodex()...)
		equal(t, "error", told(got), "server_error: Service Unavailable")
	})
	story(t, "errors that it handles only in a stream stay in one, and HTTP errors stay out", func(t *testing.T) {
		for _, code := range []string{"context_length_exceeded", "rate_limit_exceeded"} {
			equal(t, "error", told(newRig(t, fm.Script(responseFailed(code, "No"))).ask(p, asCodex()...)), code+": No")
		}
		contains(t, "a break", told(newRig(t, fm.Script(fm.Fail(fm.Reset))).ask(p, asCodex()...)), "server_error: agent-sidecar: ")
		equal(t, "status", newRig(t, fm.Script(fm.Refuse(500))).ask(p, asCodex()...).status, 500)
	})
}
