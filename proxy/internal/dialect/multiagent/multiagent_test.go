package multiagent

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/internal/testkit/fakewarp"
	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing/sse"
	"agent-sidecar/proxy/internal/upstream"
)

func begin(request []byte) dialect.Call {
	c := open(dialect.Request{Request: upstream.Request{Method: http.MethodPost, Path: "/ai/multi-agent", Body: upstream.Body{string(request)}}, Operation: dialect.OpChat})
	c.Begin(dialect.Start{Method: dialect.Original})
	return c
}

// deliver reads and writes events, as far as the first error.
func deliver(c dialect.Call, out []byte, events ...string) []byte {
	for _, raw := range events {
		ev := c.Read(sse.Parse(raw))
		if ev.Kind == dialect.Error {
			break
		}
		out = c.Write(out, &ev)
	}
	return out
}

func act(action string) string { return fakewarp.WarpEvent("client_actions{actions{" + action + "}}") }

func patch(action, body, path string) string {
	return act(fmt.Sprintf(`%s{task_id:"root" message{id:"m" %s} mask{paths:%q}}`, action, body, path))
}

func opening(body string) []string {
	return []string{fakewarp.WarpEvent(`init{conversation_id:"c"}`), act(`create_task{task{id:"root" messages{id:"m" ` + body + `}}}`)}
}

const (
	update = "update_task_message"
	extend = "append_to_message_content"
)

func TestMasks(t *testing.T) {
	const diffs = `tool_call{apply_file_diffs{diffs{search:"a" replace:"b"} diffs{search:"c"}}}`
	for name, c := range map[string]struct{ before, event, after string }{
		"a list is walked in pairs": {diffs, patch(extend, `tool_call{apply_file_diffs{diffs{search:"1"} diffs{search:"2"}}}`, "tool_call.apply_file_diffs.diffs.search"),
			`tool_call{apply_file_diffs{diffs{search:"a1" replace:"b"} diffs{search:"c2"}}}`},
		"a list is replaced whole":        {diffs, patch(update, `tool_call{apply_file_diffs{diffs{}}}`, "tool_call.apply_file_diffs.diffs"), `tool_call{apply_file_diffs{diffs{}}}`},
		"what the patch lacks is reset":   {`agent_output{text:"a" later:"kept"}`, patch(update, "", "agent_output.text"), `agent_output{later:"kept"}`},
		"a variant clears its siblings":   {`task_id:"root" user_query{}`, patch(extend, `agent_output{text:"a"}`, "agent_output.text"), `task_id:"root" agent_output{text:"a"}`},
		"lists of two lengths":            {diffs, patch(extend, `tool_call{apply_file_diffs{diffs{}}}`, "tool_call.apply_file_diffs.diffs.search"), ""},
		"an append to a number":           {"", patch(extend, "", "summarization.conversation_summary.token_count"), ""},
		"an append to a message":          {"", patch(extend, "", "agent_output"), ""},
		"a path into a string":            {"", patch(update, "", "agent_output.text.more"), ""},
		"a sibling that may be a variant": {`later:"x"`, patch(extend, `agent_output{text:"a"}`, "agent_output.text"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			call := begin(nil)
			deliver(call, nil, append(opening(c.before), c.event)...)
			res, obstacle := call.Resume(dialect.Cut{})
			got, _ := fakewarp.DescribeWarpRequest(res.Request.Body.String())
			want, wantObstacle := "", mirrorInDoubt
			if c.after != "" {
				want, _ = fakewarp.DescribeWarpRequest(fakewarp.WarpRequest(`task_context{tasks{id:"root" messages{id:"m" ` + c.after + `}}}`))
				wantObstacle = ""
			}
			if diff := cmp.Diff([]string{want, wantObstacle}, []string{got, obstacle}); diff != "" {
				t.Errorf("tasks and obstacle (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAnUnbrokenStreamAllocatesNextToNothing(t *testing.T) {
	c := begin(nil)
	out := deliver(c, nil, opening("agent_output{}")...)
	word := patch(extend, `agent_output{text:" word"}`, "agent_output.text")
	raw, ev := sse.Parse(word), new(dialect.Event)
	const events = 1000
	allocs := testing.AllocsPerRun(5, func() {
		for range events {
			*ev = c.Read(raw)
			out = c.Write(out[:0], ev)
		}
	})
	if allocs > events/100 || string(out) != word || ev.Text != " word" {
		t.Errorf("%v allocations in %d events, of which the last was %q with the text %q", allocs, events, out, ev.Text)
	}
}

func TestALongAnswerIsMirroredInLinearWork(t *testing.T) {
	c := begin(nil)
	deliver(c, nil, opening("agent_output{}")...)
	word := patch(extend, `agent_output{text:" word"}`, "agent_output.text")
	const words = 50_000 // copying the text for each would take some 6 GB, far past maxWork
	for range words {
		deliver(c, nil, word)
	}
	res, obstacle := c.Resume(dialect.Cut{})
	if n := strings.Count(res.Request.Body.String(), " word"); obstacle != "" || n != words {
		t.Errorf("%d words, obstacle %q", n, obstacle)
	}
}

func TestLimits(t *testing.T) {
	megabyte := `agent_output{text:"` + strings.Repeat("x", 1<<20) + `"}`
	t.Run("past the journal's cap the stream goes on, and nothing is kept", func(t *testing.T) {
		c := begin(nil)
		out := deliver(c, nil, opening("")...)
		event := patch(update, megabyte, "agent_output")
		for range maxJournal>>20 + 2 {
			out = deliver(c, out[:0], event)
		}
		if _, obstacle := c.Resume(dialect.Cut{}); obstacle != mirrorTooLarge || c.Kept() > 2<<20 || string(out) != event {
			t.Errorf("obstacle %q, %d bytes kept, %d written", obstacle, c.Kept(), len(out))
		}
	})
	t.Run("a mask cannot multiply its patch without bound", func(t *testing.T) {
		c := begin(nil)
		paths := strings.Repeat(`paths:"agent_output" `, 1000)
		deliver(c, nil, append(opening(""), act(update+`{task_id:"root" message{id:"m" `+megabyte+`} mask{`+paths+`}}`))...)
		if _, obstacle := c.Resume(dialect.Cut{}); obstacle != mirrorTooLarge {
			t.Errorf("obstacle %q", obstacle)
		}
	})
}

// FuzzCall delivers the same events in an attempt and in its resume. They are
// the fields of one message, so that the fuzzer need not get past base64.
func FuzzCall(f *testing.F) {
	seed := func(request string, events ...string) {
		var stream []byte
		for _, event := range events {
			stream, _ = base64.URLEncoding.AppendDecode(stream, []byte(strings.Trim(sse.Parse(event).Data, `"`)))
		}
		f.Add([]byte(fakewarp.WarpRequest(request)), stream)
	}
	seed(`input{context{images{}}} metadata{logging{key:"entrypoint"}}`, append(opening(`agent_output{text:"a"}`),
		act("begin_transaction{}"), patch(extend, `agent_output{text:"b"}`, "agent_output.text"), patch(update, "citations{}", "citations"),
		act(`add_messages_to_task{task_id:"root" messages{tool_call{run_shell_command{}}}}`), act("rollback_transaction{}"), fakewarp.WarpEvent("finished{done{}}"))...)
	seed(`task_context{tasks{id:"root" messages{id:"m" tool_call{subagent{task_id:"sub"}}}} tasks{id:"sub" dependencies{parent_task_id:"root"} messages{tool_call{subagent{task_id:"root"}}}}}`,
		opening("")[0], act(`update_task_description{task_id:"sub" description:"d"}`),
		act(`move_messages_to_new_task{source_task_id:"root" new_task{id:"old"} first_message_id:"m" last_message_id:"m" expected_message_count:1 replacement_messages{}}`))
	f.Add([]byte("\x0a\x7f"), []byte("\x12\x04\x0a\x02\x0b\x0b"))

	f.Fuzz(func(t *testing.T, request, stream []byte) {
		var events []string
		for f := range message(stream).fields {
			events = append(events, string(appendEvent(nil, message(nil).add(f))))
		}
		events = append(events, string(appendEvent(nil, stream)), "data: "+string(stream)+"\n\n")
		c := begin(request)
		for range 2 {
			deliver(c, nil, events...)
			c.Summary()
			res, obstacle := c.Resume(dialect.Cut{})
			if obstacle != "" {
				return
			}
			if body := message(res.Request.Body.String()); !body.valid() || body.get(requestInput, inputResume) == nil || body.get(requestTaskContext, taskContextTasks) == nil {
				t.Fatalf("not a resume: %q", body)
			}
			c.Begin(dialect.Start{Method: dialect.Native, Spliced: true})
		}
	})
}
