//go:build interop

package agents_test

import (
	"slices"
	"strings"
	"testing"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/telemetrytest"
)

// Agents also ask for titles, count tokens and probe the server. None of that is a row in the list of traces.
func TestATaskIsOneTraceWithItsSubagent(t *testing.T) {
	delegations := map[string]fm.Turn{
		"claude":   delegate("Agent", `"subagent_type":"general-purpose","run_in_background":false`),
		"opencode": delegate("task", `"subagent_type":"general"`),
		"qwen":     delegate("agent", `"subagent_type":"general-purpose","run_in_background":false`),
		"gemini":   delegate("invoke_agent", `"agent_name":"generalist"`),
	}
	eachUser(t, func(t *testing.T, u user) {
		slowUnless(t, u.name == "claude")
		p, backend := newPod(t), telemetrytest.Start(t)
		delegation, delegates := delegations[u.name]
		model := newScript(t, func(req fm.Request, try int) fm.Turn {
			switch sub := mentions(req, subtask) && !mentions(req, prompt); {
			case sub && mentions(req, `"complete_task"`):
				return fm.Call("complete_task", `{"result":{"response":"One cent."}}`)
			case sub:
				return fm.Say("One cent.")
			case stepsDone(req) == 0:
				return u.shell(fm.Turn{}, stepCommand(1))
			case delegates && try == 0:
				return delegation
			}
			return fm.Say(conclusion)
		})
		p.env = with(u.env, u.variable(model.url), "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+backend.HTTP+"/v1/traces")
		if v := p.supervise(nil, with(u.command, prompt)); v.State != "finished" {
			t.Fatalf("got %+v", v)
		}

		got := backend.Received()
		// Some agents send spans of their own to the same place.
		ours := slices.DeleteFunc(slices.Clone(got.Spans), func(s telemetrytest.Span) bool { return s.Resource["service.name"] != "agent-sidecar" })
		turn := got.Span("invoke_agent " + u.name)
		tree := got.Tree(turn.TraceID)
		for _, s := range ours {
			if s.TraceID != turn.TraceID || s.Attrs["gen_ai.agent.name"] != u.name {
				t.Fatalf("beside the turn\n%sthere is\n%s", tree, got.Tree(s.TraceID))
			}
		}
		if turn.Attrs["sidecar.outcome"] != "complete" || strings.Contains(tree, "? ") || !strings.Contains(tree, "\n  execute_tool ") ||
			delegates != strings.Contains(tree, "\n    invoke_agent subagent\n") {
			t.Errorf("the turn is %s:\n%s", turn.Attrs["sidecar.outcome"], tree)
		}
	})
}
