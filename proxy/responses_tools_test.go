package proxy_test

import (
	"strconv"
	"testing"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

// responseItem returns the two events of an item that has no others.
func responseItem(index int, item string) []string {
	fields := `"output_index":` + strconv.Itoa(index) + `,"item":` + item
	return []string{"output_item.added " + fields, "output_item.done " + fields}
}

// responseOf returns a stream of whole items, which ends if complete.
func responseOf(complete bool, items ...string) fm.Turn {
	events := []string{responseCreated("r")}
	for i, item := range items {
		events = append(events, responseItem(i, item)...)
	}
	if complete {
		events = append(events, responseCompleted("r", items...))
	}
	return fm.Raw(responseEvents(events...))
}

func TestResponsesHoldEveryCallThatTheAgentRuns(t *testing.T) {
	t.Parallel()
	const late = `{"type":"message","content":[{"type":"output_text","text":"Text that follows the call."}]}`
	for item, name := range map[string]string{
		`"type":"function_call","call_id":"c","name":"write"`:              "write",
		`"type":"custom_tool_call","call_id":"c","name":"exec"`:            "exec",
		`"type":"computer_call","call_id":"c"`:                             "computer",
		`"type":"local_shell_call","call_id":"c"`:                          "local_shell",
		`"type":"shell_call","call_id":"c","environment":{"type":"local"}`: "shell",
		`"type":"apply_patch_call","call_id":"c"`:                          "apply_patch",
		`"type":"tool_search_call","call_id":"c","execution":"client"`:     "tool_search",
		`"type":"mcp_approval_request","id":"c","name":"delete"`:           "delete",
		`"type":"teleport_call","call_id":"c"`:                             "teleport",
	} {
		story(t, name, func(t *testing.T) {
			g, call := &gate{}, "{"+item+"}"
			r := newRig(t, fm.Script(responseOf(false, call, late), responseOf(true, call)), func(o *proxy.Options) { o.Gate = g })
			got := r.ask(fakeagent.Responses())
			equal(t, "decisions", got.decided(), "truncated:retry")
			equal(t, "stream", got.body, subject{Protocol: fakeagent.Responses()}.raw(responseOf(true, call)))
			equal(t, "released", g.released, []proxy.ToolCall{{ID: "c", Name: name}})
			equal(t, "turn over", got.result.TurnOver, false)
		})
	}
	story(t, "a call that only the snapshot holds waits for the gate too", func(t *testing.T) {
		g, stream := &gate{}, responseEvents(responseCreated("r"), responseCompleted("r", `{"type":"function_call","call_id":"c","name":"write"}`))
		newRig(t, fm.Script(fm.Raw(stream)), func(o *proxy.Options) { o.Gate = g }).ask(fakeagent.Responses())
		equal(t, "released", g.released, []proxy.ToolCall{{ID: "c", Name: "write"}})
	})
}

func TestResponsesSayWhenTheTurnIsOver(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		turn fm.Turn
		over bool
	}{
		"a final answer":       {responseOf(true, `{"type":"message","phase":"commentary"}`, `{"type":"message","phase":"final_answer"}`), true},
		"a search":             {responseOf(true, `{"type":"web_search_call"}`, `{"type":"tool_search_call","call_id":"c","execution":"server"}`), true},
		"a call with a result": {responseOf(true, `{"type":"shell_call","call_id":"c"}`, `{"type":"shell_call_output","call_id":"c"}`), true},
		"commentary":           {responseOf(true, `{"type":"message","phase":"commentary"}`), false},
		"end_turn false":       {fm.Raw(responseEvents(`completed "response":{"status":"completed","end_turn":false}`)), false},
		"the output limit":     {fm.Say(start).MaxTokens(), false},
	} {
		story(t, name, func(t *testing.T) {
			got := newRig(t, fm.Script(c.turn)).ask(fakeagent.Responses())
			equal(t, "decisions, calls and turn over", []any{got.decided(), len(got.result.ToolCalls), got.result.TurnOver}, []any{"", 0, c.over})
		})
	}
}

func TestResponsesAreNotRepeatedAfterAToolMayHaveActed(t *testing.T) {
	t.Parallel()
	const stopped = "truncated:none/not_recoverable/server_tool"
	for _, tool := range []string{`{"type":"mcp"}`, `{"type":"code_interpreter"}`, `{"type":"shell","environment":{"type":"container_auto"}}`} {
		for where, body := range map[string]string{
			"tools":            `{"stream":true,"tools":[{"type":"function"},` + tool + `]}`,
			"additional_tools": `{"stream":true,"input":[{"role":"user"},{"type":"additional_tools","tools":[` + tool + `]}]}`,
		} {
			story(t, tool+" in "+where, func(t *testing.T) {
				got := newRig(t, fm.Script(fm.Refuse(503), fm.Fail(fm.EOF))).post(fakeagent.Responses(), body)
				equal(t, "decisions", got.decided(), "overloaded:retry, "+stopped)
			})
		}
	}
	for item, want := range map[string]string{
		`{"type":"mcp_call"}`:              stopped,
		`{"type":"code_interpreter_call"}`: stopped,
		`{"type":"shell_call","call_id":"c","environment":{"type":"container_reference"}}`: stopped,
		`{"type":"web_search_call"}`:  "truncated:retry",
		`{"type":"file_search_call"}`: "truncated:retry",
	} {
		story(t, item+" was seen", func(t *testing.T) {
			got := newRig(t, fm.Script(responseOf(false, item), fm.Say(sentence))).respond(`"tools":[{"type":"web_search"},{"type":"shell"}]`)
			equal(t, "decisions", got.decided(), want)
		})
	}
	story(t, "a route can allow it", func(t *testing.T) {
		model := fm.Script(responseOf(false, `{"type":"mcp_call"}`), fm.Say(sentence))
		whole(t, newRig(t, model, func(o *proxy.Options) { o.Routes[0].RepeatServerTools = true }).respond(`"tools":[{"type":"mcp"}]`), sentence)
	})
}
