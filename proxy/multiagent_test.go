package proxy_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/fakewarp"
	"agent-sidecar/proxy"
)

func TestMultiAgentConforms(t *testing.T) {
	conform(t, subject{Protocol: fakewarp.MultiAgent(), native: true, tool: "run_shell_command"})
}

// warpInit, warpActions and the rest write events in protobuf's text format.
func warpInit(conversation, run string) string {
	return fakewarp.WarpEvent(fmt.Sprintf(`init{conversation_id:%q request_id:"request" run_id:%q}`, conversation, run))
}

func warpActions(actions ...string) string {
	var text string
	for _, action := range actions {
		text += "actions{" + action + "}"
	}
	return fakewarp.WarpEvent("client_actions{" + text + "}")
}

func warpAdd(task, id, body string) string {
	return fmt.Sprintf(`add_messages_to_task{task_id:%q messages{id:%q %s}}`, task, id, body)
}

func warpSay(id, text string) string {
	return warpActions(warpAdd("root", id, fmt.Sprintf(`agent_output{text:%q}`, text)))
}

func warpDone() string { return fakewarp.WarpEvent("finished{done{}}") }

// warpOpening leaves the client with a root task and some text.
func warpOpening() string {
	return warpInit("conversation", "run") + warpActions(`create_task{task{id:"root"}}`) + warpSay("first", start)
}

// turn sends a client's request, and gives that client the answer.
func (r *rig) turn(client *fakewarp.Warp, body string) reply {
	r.t.Helper()
	p := fakewarp.MultiAgent()
	p.Read = client.Read
	return r.post(p, body)
}

// leftToClient checks for the ending at which Warp resumes by itself: a clean close without finished.
func leftToClient(t *testing.T, got reply, decisions string) {
	t.Helper()
	equal(t, "decisions", got.decided(), decisions)
	if got.status != http.StatusOK || got.broken != nil || got.Finish != "" || got.err == nil {
		t.Errorf("status %d, %v, finish %q\n%s", got.status, got.broken, got.Finish, got.body)
	}
}

func TestMultiAgentResumes(t *testing.T) {
	warp := fakewarp.MultiAgent()
	story(t, "the resume is the request that the client would have built", func(t *testing.T) {
		const copied = `settings{model_config{base:"auto"} api_keys{key:"sk-1"}} existing_suggestions{} mcp_context{} later:"kept"`
		const context, metadata = `directory{pwd:"/work"} project_rules{} later:"kept"`, `ambient_agent_task_id:"a" parent_agent_id:"p" agent_name:"n"`
		model := fm.Script(fm.Raw(warpOpening()), fm.Raw(warpDone()))
		got := newRig(t, model).post(warp, fakewarp.WarpRequest(copied+`
			input{user_inputs{inputs{user_query{query:"Why?"}}}
			      context{`+context+` current_time{seconds:1} executed_shell_commands{} selected_text{} images{} files{}}}
			metadata{`+metadata+` forked_from_conversation_id:"old"
			         logging{key:"entrypoint" value{string_value:"USER_INITIATED"}} logging{key:"other" value{bool_value:true}}}`),
			"Authorization", "Bearer token", "Proxy-Authorization", "Bearer staging", "X-Warp-Client-Id", "warp-app")
		whole(t, got, start)

		resume := model.Requests()[1]
		tasks, rest := fakewarp.DescribeWarpRequest(string(resume.Body))
		wantTasks, wantRest := fakewarp.DescribeWarpRequest(fakewarp.WarpRequest(copied + fmt.Sprintf(`
			task_context{tasks{id:"root" messages{id:"first" agent_output{text:%q}}}}
			input{resume_conversation{} context{`+context+` current_time{seconds:%d}}}
			metadata{`+metadata+` conversation_id:"conversation"
			         logging{key:"entrypoint" value{string_value:"RESUME_CONVERSATION"}} logging{key:"other" value{bool_value:true}}
			         logging{key:"is_auto_resume_after_error" value{bool_value:true}} logging{key:"is_autodetected_user_query" value{bool_value:false}}}`,
			start, got.decisions[0].Time.Unix())))
		equal(t, "tasks", tasks, wantTasks)
		equal(t, "the rest", rest, wantRest)
		equal(t, "headers", []string{resume.Path, resume.Header.Get("Authorization"), resume.Header.Get("Proxy-Authorization"), resume.Header.Get("X-Warp-Client-Id")},
			[]string{warp.Path, "Bearer token", "Bearer staging", "warp-app"})
		equal(t, "method", got.result.Method, "native")
	})
	story(t, "an open transaction is committed, and an init with the same ids is dropped", func(t *testing.T) {
		first, second := warpOpening()+warpActions("begin_transaction{}")+warpSay("second", " twice"), warpSay("third", ".")+warpDone()
		got := newRig(t, fm.Script(fm.Raw(first), fm.Raw(warpInit("conversation", "run")+second))).ask(warp)
		equal(t, "stream", got.body, first+"data: \"EgQKAlIA\"\n\n"+second)
	})
	story(t, "the resumed stream's rollback does not take back what the cut one said", func(t *testing.T) {
		begin := warpActions("begin_transaction{}")
		model := fm.Script(
			fm.Raw(warpOpening()+begin+warpSay("second", " twice")),
			fm.Refuse(503),
			fm.Raw(begin+warpSay("third", " or not")+warpActions("rollback_transaction{}")+warpDone()))
		whole(t, newRig(t, model).ask(warp), start+" twice")
	})
	story(t, "an init with other ids is forwarded, and the next resume uses it", func(t *testing.T) {
		second := warpInit("moved", "run") + warpSay("second", " twice")
		model := fm.Script(fm.Raw(warpOpening()), fm.Raw(second), fm.Raw(warpInit("moved", "other run")+warpDone()))
		got := newRig(t, model).ask(warp)
		equal(t, "stream", got.body, warpOpening()+second+warpInit("moved", "other run")+warpDone())
		contains(t, "the second resume", string(model.Requests()[2].Body), "moved")
	})
	story(t, "a retried first turn shows only the conversation that it ends up in", func(t *testing.T) {
		lost := warpInit("lost", "lost") + warpActions("begin_transaction{}", `create_task{task{id:"lost"}}`) + warpActions() + warpActions(warpAdd("lost", "echo", "user_query{}"))
		model := fm.Script(fm.Raw(lost), fm.Raw(warpOpening()+warpDone()))
		got := newRig(t, model).ask(warp)
		equal(t, "stream", got.body, warpOpening()+warpDone())
		equal(t, "the retry", model.Requests()[1].Body, model.Requests()[0].Body)
	})
	story(t, "a root that is created again gives only its new messages", func(t *testing.T) {
		again := warpActions(`create_task{task{id:"root" messages{id:"first" agent_output{text:"Totals round"}} messages{id:"second" agent_output{text:" twice"}}}}`)
		model := fm.Script(fm.Raw(warpOpening()), fm.Raw(again), fm.Raw(again+warpDone()))
		whole(t, newRig(t, model).ask(warp), start+" twice")
	})
	for name, action := range map[string]string{
		"a new task":       `create_task{task{id:"sub" dependencies{parent_task_id:"root"} messages{id:"m" tool_call{tool_call_id:"lost" run_shell_command{}}}}}`,
		"an update":        `update_task_message{task_id:"root" mask{} message{id:"m" tool_call{tool_call_id:"lost" apply_file_diffs{}}}}`,
		"a move":           `move_messages_to_new_task{source_task_id:"root" new_task{id:"old"} first_message_id:"first" last_message_id:"first" expected_message_count:1 replacement_messages{id:"m" tool_call{tool_call_id:"lost" run_shell_command{}}}}`,
		"a later tool":     warpAdd("root", "m", `tool_call{tool_call_id:"lost" later{}}`),
		"a plain addition": warpAdd("root", "m", `tool_call{tool_call_id:"lost" run_shell_command{}}`),
	} {
		story(t, "a call in "+name+", and all after it, is dropped at a cut", func(t *testing.T) {
			model := fm.Script(fm.Raw(warpOpening()+warpActions(action)+warpSay("after", "lost")), fm.Raw(warpDone()))
			equal(t, "stream", newRig(t, model).ask(warp).body, warpOpening()+warpDone())
			equal(t, "the resume has it", strings.Contains(string(model.Requests()[1].Body), "lost"), false)
		})
	}
	story(t, "the server's own tool work is delivered at once, so that it is not done again", func(t *testing.T) {
		work := warpInit("c", "r") + warpActions(`create_task{task{id:"root"}}`) + warpActions(warpAdd("root", "m", `tool_call{tool_call_id:"searched" server{}}`))
		model := fm.Script(fm.Raw(work), fm.Raw(warpDone()))
		got := newRig(t, model).ask(warp)
		whole(t, got, "")
		equal(t, "decisions", got.decided(), "truncated:resume")
		contains(t, "the resume", string(model.Requests()[1].Body), "searched")
		equal(t, "turn over", got.result.TurnOver, true)
	})
	story(t, "over several turns with cuts, each call runs once", func(t *testing.T) {
		model := fm.Script(
			fm.Say("One.").Call("ls", "a").Then(fm.Reset), fm.Say("One.").Call("ls", "a").Resuming(),
			fm.Think("Hm.").Call("ls", "b").Then(fm.EOF), fm.Say("Two.").Call("ls", "b").Then(fm.Reset), fm.Call("ls", "b"),
			fm.Say(sentence))
		var mentioned []bool
		client := new(fakewarp.Warp)
		g := &gate{entered: func(a proxy.Arrival) { mentioned = append(mentioned, a.Mentions("call_2_0")) }}
		r := newRig(t, model, func(o *proxy.Options) { o.Gate = g })
		whole(t, r.turn(client, client.Query("Look.")), "One.", "ls(a)")
		whole(t, r.turn(client, client.Results()), "Two.", "ls(b)")
		last := r.turn(client, client.Results())
		whole(t, last, sentence)
		equal(t, "calls run", len(client.Executed), 2)
		equal(t, "results begin a turn", last.request.Prompted, false)
		equal(t, "results that the server saw", model.Requests()[5].Steps(), 2)
		equal(t, "the first call is mentioned", mentioned, []bool{false, true, true})
		equal(t, "record", []string{last.request.Conversation, last.request.Model, last.result.FinishReason}, []string{"conversation_1", "auto", "done"})
	})
}

func TestMultiAgentEndings(t *testing.T) {
	warp := fakewarp.MultiAgent()
	text := func(action string) string { return warpOpening() + warpActions(action) + warpSay("last", ".") }
	for name, stream := range map[string]string{
		"an unknown action":          text("later{}"),
		"an unknown name in a mask":  text(`update_task_message{task_id:"root" message{id:"first" later:"x"} mask{paths:"later"}}`),
		"a failed action":            text(`append_to_message_content{task_id:"root" message{id:"nobody"} mask{}}`),
		"a rollback out of turn":     text("rollback_transaction{}"),
		"a second root":              text(`create_task{task{id:"other"}}`),
		"a new conversation":         text(`start_new_conversation{}`),
		"a subagent that is unknown": text(warpAdd("root", "m", `tool_call{subagent{task_id:"asleep"}}`)),
		"no init":                    strings.TrimPrefix(warpOpening(), warpInit("conversation", "run")),
	} {
		story(t, "after "+name+" the client is left to resume", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Raw(stream))).ask(warp)
			leftToClient(t, got, "truncated:none/resume_not_allowed/mirror_in_doubt")
			equal(t, "stream", got.body, stream)
		})
	}
	story(t, "a resume that begins another root is left to the client", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Raw(warpOpening()), fm.Raw(warpActions(`create_task{task{id:"other"}}`)+warpDone()))).ask(warp)
		leftToClient(t, got, "truncated:resume, truncated:none/not_recoverable/mirror_in_doubt")
		equal(t, "stream", got.body, warpOpening())
	})
	story(t, "a 401 during a resume leaves the client to renew its token and resume", func(t *testing.T) {
		client := new(fakewarp.Warp)
		r := newRig(t, fm.Script(fm.Say(start).Call("ls", "a").Then(fm.Reset), fm.Refuse(401), fm.Say(sentence).Call("ls", "a").Resuming()))
		leftToClient(t, r.turn(client, client.Query("Look.")), "reset:resume, key_refused:none/not_recoverable")
		whole(t, r.turn(client, client.Resume()), strings.TrimPrefix(sentence, start), "ls(a)")
		equal(t, "calls run", len(client.Executed), 1)
	})
	story(t, "a 401 during a retry is not booked as the user's fault", func(t *testing.T) {
		leftToClient(t, newRig(t, fm.Script(fm.Refuse(503), fm.Refuse(401))).ask(warp), "overloaded:retry, key_refused:none/not_recoverable")
	})
	story(t, "a 401 at the first send is relayed", func(t *testing.T) {
		equal(t, "status", newRig(t, fm.Script(fm.Refuse(401))).ask(warp).status, 401)
	})
	story(t, "a spent budget ends in a finished that the client does not retry, even before headers", func(t *testing.T) {
		model := fm.Script(fm.Refuse(503).Body("Busy \xff"))
		got := newRig(t, model).ask(warp)
		equal(t, "stream", got.body, fakewarp.WarpEvent("finished{internal_error{message:\"Busy \uFFFD\"}}"))
		equal(t, "sends", len(model.Requests()), 4)
	})
	story(t, "without a budget the client keeps its own recovery", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Refuse(503), fm.Say(start).Then(fm.Reset)), func(o *proxy.Options) { o.MaxRecoveryAttempts = 0 })
		equal(t, "status", r.ask(warp).status, 503)
		leftToClient(t, r.ask(warp), "reset:none/budget_exhausted")
	})
	story(t, "spent credits are final, and other 429s are not", func(t *testing.T) {
		broke := fm.Refuse(429).Header("X-Warp-Error-Code", "OUT_OF_CREDITS").Body(`{"userDisplayMessage":"No credits left."}`)
		r := newRig(t, fm.Script(fm.Refuse(429), broke, fm.Say(start).Then(fm.Reset), broke))
		got := r.ask(warp)
		equal(t, "decisions", got.decided(), "rate_limited:retry, quota:none/not_recoverable")
		equal(t, "reply", []any{got.status, got.header.Get("X-Warp-Error-Code"), got.body}, []any{429, "OUT_OF_CREDITS", `{"userDisplayMessage":"No credits left."}`})
		equal(t, "the ending after text", r.ask(warp).Finish, "quota_limit")
	})
	story(t, "the server's own failed ending is passed on, and no call is reported", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Say(start).Call("ls", "a").Then(fm.Overload))).ask(warp)
		if _, ok := errors.AsType[*fakeagent.Failure](got.err); !ok {
			t.Errorf("the agent got %v", got.err)
		}
		equal(t, "record", []any{got.decided(), got.result.FinishReason, len(got.result.ToolCalls)}, []any{"", "llm_unavailable", 0})
	})
	story(t, "a break after finished is not shown to the client", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Raw(warpOpening()+warpDone()+warpDone()).Then(fm.Reset))).ask(warp)
		whole(t, got, start)
		equal(t, "decisions", got.decided(), "")
	})
	story(t, "a call that was rolled back is not reported", func(t *testing.T) {
		undone := warpActions("begin_transaction{}", warpAdd("root", "m", `tool_call{tool_call_id:"undone" run_shell_command{}}`), "rollback_transaction{}")
		got := newRig(t, fm.Script(fm.Raw(warpOpening()+undone+warpDone()))).ask(warp)
		whole(t, got, start)
		equal(t, "turn over", got.result.TurnOver, true)
	})
	story(t, "calls that had to be released are never followed by another attempt's finished", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Call("ls", "a b c d e f").Paced(2*time.Minute).Then(fm.Reset))).ask(warp)
		leftToClient(t, got, "reset:none/resume_not_allowed/tool_call_released")
	})
	for input, path := range map[string]string{"auto_code_diff_query": warp.Path, "generate_passive_suggestions": "/ai/passive-suggestions"} {
		story(t, input+" is retried and never resumed", func(t *testing.T) {
			passive := warp
			passive.Path = path
			got := newRig(t, fm.Script(fm.Fail(fm.Reset), fm.Say(start).Then(fm.Reset))).post(passive, fakewarp.WarpRequest("input{"+input+"{}}"))
			leftToClient(t, got, "reset:retry, reset:none/resume_not_allowed/passive_request")
			equal(t, "side", got.request.Side, true)
		})
	}
	story(t, "a body that is no request is not resumed", func(t *testing.T) {
		leftToClient(t, newRig(t, fm.Script(fm.Raw(warpOpening()))).post(warp, "\x0a\x7f"), "truncated:none/resume_not_allowed/unreadable_request")
	})
}

func TestMultiAgentWire(t *testing.T) {
	warp := fakewarp.MultiAgent()
	story(t, "bare, empty and unknown events pass unchanged", func(t *testing.T) {
		stream := warpOpening() + "data:\n\n: ping\n\nevent: x\ndata: \"\"\n\n" + fakewarp.WarpEvent(`later:"new"`) + warpActions("later{}") + "data: GgISAA==\n\n"
		got := newRig(t, fm.Script(fm.Raw(stream))).ask(warp)
		whole(t, got, start)
		equal(t, "stream", got.body, stream)
	})
	for name, data := range map[string]string{
		"text": "ping?", "no padding": "GgISAA", "stray bits": "GgISAB==", "a line break": "GgIS\ndata: AA==", "the other alphabet": "GgU6AwoB+w==",
		"broken protobuf": "EgQKAg==", "a broken action": "EgQKAlIB",
	} {
		story(t, "an event with "+name+" is never forwarded", func(t *testing.T) {
			got := newRig(t, fm.Script(fm.Raw(warpOpening()+"data: "+data+"\n\n"), fm.Raw(warpDone()))).ask(warp)
			equal(t, "stream", got.body, warpOpening()+warpDone())
			equal(t, "decisions", got.decided(), "malformed:resume")
		})
	}
	story(t, "a 200 that is no stream is retried", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Raw("{}").Header("Content-Type", "application/json"), fm.Say(sentence))).ask(warp)
		whole(t, got, sentence)
	})
	story(t, "only the agent's paths are model calls, even where the route names the protocol", func(t *testing.T) {
		r := newRig(t, fm.Script(fm.Refuse(404)), func(o *proxy.Options) { o.Routes[0].Protocol = proxy.ProtocolMultiAgent })
		for path, want := range map[string]proxy.Protocol{
			"/ai/multi-agent": proxy.ProtocolMultiAgent, "/agent-mode-evals/multi-agent": proxy.ProtocolMultiAgent,
			"/agent-mode-evals/passive-suggestions": proxy.ProtocolMultiAgent, "/graphql/v2": proxy.ProtocolHTTP, "/api/v1/multi-agent": proxy.ProtocolHTTP,
		} {
			equal(t, path, r.do(http.MethodPost, path, "").request.Protocol, want)
		}
	})
	story(t, "a key that the server quotes from the body is not recorded", func(t *testing.T) {
		got := newRig(t, fm.Script(fm.Refuse(400).Body("invalid key "+fakewarp.WarpKey))).ask(warp)
		equal(t, "message", got.decisions[0].Failure.Message, "the upstream answered 400: invalid key […]")
	})
}
