package e2e_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

func TestTheNextPodClosesTheTurnThatAPodDiedIn(t *testing.T) {
	t.Parallel()
	const model = "claude-sonnet-4-5"
	backend, store := telemetrytest.Start(t), t.TempDir()
	answer := fakemodel.Say("The totals were rounded twice, and now they are rounded once.").Resuming()
	upstream := sidecartest.Upstream(t, fakemodel.Script(
		fakemodel.Call("Read", `{}`).Call("Grep", `{}`),
		fakemodel.Call("Bash", `{"command":"./deploy.sh"}`),
		answer.CutAfter("twice", fakemodel.Reset),
		answer,
	))
	pod := func(args ...string) *sidecartest.Sidecar {
		s := binary.Serve(t, append(exportingTo(backend.HTTP, ""), "OTEL_SERVICE_NAME=coder"), append(args,
			"--upstream", upstream.URL, "--workspace", t.TempDir(), "--state-dir", t.TempDir(), "--store", store, "--run-id", "deploy")...)
		s.WaitReady()
		return s
	}
	first := pod("--label", "team=billing")
	if _, err := (telemetrytest.Agent{URL: first.URL, Model: model, Conversation: "c1", RunTool: func(call fakeagent.Call) {
		if call.Name == "Bash" {
			telemetrytest.Eventually(t, "the spans of both calls", func() bool {
				got := backend.Received()
				return strings.Count(got.Tree(got.Span("send").TraceID), "chat "+model) == 2
			})
			first.Kill()
		}
	}}).Turn("Deploy."); err == nil {
		t.Fatal("the turn was over before the pod died")
	}
	died := backend.Received().Span("send").TraceID

	second := pod()
	carriedOn, err := telemetrytest.Agent{URL: second.URL, Model: model, Conversation: "c1"}.Turn("Carry on.")
	if err != nil || second.Stop() != 0 {
		t.Fatal(err, second.Log())
	}

	got := backend.Received()
	var turns []telemetrytest.Span
	var tokens int64
	var cost float64
	for _, s := range got.Spans {
		if s.Parent == "" {
			turns = append(turns, s)
		}
		if s.Attrs["sidecar.run_id"] != "deploy" || s.Attrs["sidecar.label.team"] != "billing" || s.Attrs["gen_ai.agent.name"] != "coder" {
			t.Errorf("%s does not say whose it is: %v", s.Name, s.Attrs)
		}
		usd, _ := strconv.ParseFloat(s.Attrs["gen_ai.usage.cost"], 64)
		tokens, cost = tokens+gjson.Parse(s.Attrs["gen_ai.usage.output_tokens"]).Int(), cost+usd
	}
	if len(turns) != 2 || turns[0].TraceID != died || turns[1].TraceID != carriedOn {
		t.Fatalf("the list of traces is %+v, want the two turns", turns)
	}
	if dead := turns[0]; !dead.Failed || dead.Attrs["error.type"] != "silent" || dead.End.Before(got.Span("execute_tool Bash").Start) {
		t.Errorf("the turn that died is %+v", dead)
	}
	if next := turns[1]; next.Failed || !slices.Equal(next.Links, []string{died}) || next.Attrs["sidecar.outcome"] != "recovered" {
		t.Errorf("the turn that carries on is %+v", next)
	}
	if bash := got.Span("execute_tool Bash"); bash.Parent != turns[0].ID || bash.Attrs["error.type"] != "interrupted" || bash.Attrs["sidecar.step"] != "2" {
		t.Errorf("the interrupted call is %+v", bash)
	}
	if read, grep := got.Span("execute_tool Read"), got.Span("execute_tool Grep"); read.Failed || read.Attrs["gen_ai.tool.call.id"] == grep.Attrs["gen_ai.tool.call.id"] {
		t.Errorf("the calls of the first step are %+v and %+v", read, grep)
	}
	if tree := got.Tree(died) + got.Tree(carriedOn); strings.Contains(tree, "?") || strings.Contains(got.Raw, "deploy.sh") {
		t.Errorf("a parent is missing, or content was sent:\n%s", tree)
	}

	out, err := binary.Command(t, nil, "report", "--store", store, "--run-id", "deploy", "--json").Output()
	report := gjson.ParseBytes(out)
	closing := got.Span("run ended").Attrs
	if want := report.Get("cost_usd").Float(); err != nil || want == 0 || math.Abs(cost-want) > 1e-9 || math.Abs(gjson.Parse(closing["sidecar.run.cost_usd"]).Float()-want) > 1e-9 {
		t.Errorf("the spans cost %v, and the closing record is %v; the report has %v (%v)", cost, closing, want, err)
	}
	if want := report.Get("tokens.output").Int(); tokens != want || closing["sidecar.run.state"] != "finished" {
		t.Errorf("the spans have %d output tokens, and the report %d; the closing record is %v", tokens, want, closing)
	}
}

func TestSpansHoldContentWhenAskedTo(t *testing.T) {
	t.Parallel()
	const inEnvironment, inFile = "pa55-of-the-database", "written-by-the-tool-7"
	for name, c := range map[string]struct {
		env, args []string
		store     bool
	}{
		"by the flag":                      {args: []string{"--trace-content"}, store: true},
		"by the variable, without a store": {env: []string{"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true", "DEPLOY_TOKEN=" + inFile}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend, workspace := telemetrytest.Start(t), t.TempDir()
			model := fakemodel.Script(
				fakemodel.Say("I will look.").Call("Bash", `{"command":"psql -W `+inEnvironment+` staging"}`),
				fakemodel.Say("It holds "+inFile+", I see."),
			)
			args := append([]string{"--upstream", sidecartest.Upstream(t, model).URL}, c.args...)
			if c.store {
				args = append(args, "--workspace", workspace, "--state-dir", t.TempDir(), "--store", t.TempDir(), "--run-id", "content")
			}
			s := binary.Serve(t, slices.Concat(exportingTo(backend.HTTP, ""), c.env, []string{"DB_PASSWORD=" + inEnvironment}), args...)
			s.WaitReady()
			_, err := telemetrytest.Agent{
				URL: s.URL, Model: "opus", Result: "TOKEN is " + inFile + strings.Repeat(" and so on", 50_000) + " to the end",
				RunTool: func(fakeagent.Call) {
					if err := os.WriteFile(filepath.Join(workspace, ".env"), []byte("TOKEN="+inFile+"\n"), 0o600); err != nil {
						t.Error(err)
					}
				},
			}.Turn("Fix the totals.")
			if err != nil || s.Stop() != 0 {
				t.Fatal(err, s.Log())
			}

			got := backend.Received()
			if strings.Contains(got.Raw, inEnvironment) || strings.Contains(got.Raw, inFile) || strings.Contains(s.Log(), "totals") {
				t.Error("a secret was exported, or content was logged")
			}
			tool, turn := got.Span("execute_tool Bash").Attrs, got.Span("invoke_agent").Attrs
			wantMentions(t, "the arguments", tool["gen_ai.tool.call.arguments"], `{"command":"psql -W `, ` staging"}`)
			wantMentions(t, "the result", tool["gen_ai.tool.call.result"], "TOKEN is ", "bytes left out", "to the end")
			wantMentions(t, "the turn", turn["gen_ai.input.messages"]+turn["gen_ai.output.messages"],
				`[{"role":"user","parts":[{"type":"text","content":"Fix the totals."}]}]`, `"content":"It holds `)

			var said []string
			for _, span := range got.Spans {
				for key, value := range span.Attrs {
					if len(value) > 10<<10 || strings.HasSuffix(key, ".messages") && !json.Valid([]byte(value)) {
						t.Errorf("%s of %s has %d bytes: %.100s", key, span.Name, len(value), value)
					}
				}
				if span.Name == "chat opus" {
					for _, key := range []string{"gen_ai.input.messages", "gen_ai.output.messages"} {
						said = append(said, gjson.Get(span.Attrs[key], "#.[role,parts.#.type]").Raw)
					}
				}
			}
			// The second call shows only what is new.
			want := []string{`[["user",["text"]]]`, `[["assistant",["text","tool_call"]]]`, `[["tool",["tool_call_response"]]]`, `[["assistant",["text"]]]`}
			if !slices.Equal(said, want) {
				t.Errorf("the calls hold %v, want %v", said, want)
			}
		})
	}
}
