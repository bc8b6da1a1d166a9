//go:build interop

package viewers_test

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/internal/testkit/telemetrytest"
)

// A shown is a span as Phoenix gives it back.
type shown struct{ gjson.Result }

func (s shown) name() string  { return s.Get("name").Str }
func (s shown) id() string    { return s.Get("context.span_id").Str }
func (s shown) trace() string { return s.Get("context.trace_id").Str }
func (s shown) failed() bool  { return s.Get("status_code").Str == "ERROR" }

func (s shown) attr(key string) string { return s.Get("attributes." + gjson.Escape(key)).String() }

// A tracedRun has a run's spans, oldest first.
type tracedRun []shown

// run finds a run's spans by its id, once its last has arrived.
func (p *phoenix) run(id string) (r tracedRun) {
	telemetrytest.Eventually(p.t, "the spans of run "+id, func() bool {
		r = nil
		for _, span := range p.spans("sidecar.run_id:" + id) {
			r = append(r, shown{span})
		}
		return len(r.named("handoff")) > 0
	})
	slices.SortFunc(r, func(a, b shown) int { return a.Get("start_time").Time().Compare(b.Get("start_time").Time()) })
	return r
}

func (r tracedRun) named(prefix string) tracedRun {
	return slices.DeleteFunc(slices.Clone(r), func(s shown) bool { return !strings.HasPrefix(s.name(), prefix) })
}

// roots are what the list of traces shows: the spans without a parent in Phoenix.
func (r tracedRun) roots() tracedRun {
	return slices.DeleteFunc(slices.Clone(r), func(s shown) bool {
		return slices.ContainsFunc(r, func(parent shown) bool { return parent.id() == s.Get("parent_id").Str })
	})
}

// work draws the turns, subagents and tools, each with its error's type.
func (r tracedRun) work(under tracedRun, indent string) (lines string) {
	for _, s := range under {
		if kind := s.Get("span_kind").Str; kind == "AGENT" || kind == "TOOL" {
			lines += indent + strings.TrimSpace(s.name()+" "+s.attr("error.type")) + "\n"
			lines += r.work(slices.DeleteFunc(slices.Clone(r), func(child shown) bool { return child.Get("parent_id").Str != s.id() }), indent+"  ")
		}
	}
	return lines
}

// delegating plays a task with two calls at once, one of which fails, a subagent, and a cut in the answer.
func delegating() *fm.Model {
	const subtask = "Find where totals are rounded."
	done, cut := fm.Say("The totals were rounded twice, and now they are rounded once.").Resuming(), false
	return fm.Func(func(req fm.Request) fm.Turn {
		switch sub := strings.Contains(req.Messages[0].Text, subtask); {
		case sub && req.Steps() == 0:
			return fm.Call("Bash", `{"command":"sleep 0.5; echo total.go"}`).After(400 * time.Millisecond)
		case sub:
			return fm.Say("In total.go.").After(300 * time.Millisecond)
		case req.Steps() == 0:
			return fm.Say("First the tests.").Call("Bash", `{"command":"echo FAIL; false"}`).Call("Bash", `{"command":"ls"}`).After(600 * time.Millisecond)
		case !bytes.Contains(req.Body, []byte(subtask)):
			return fm.Call("Agent", `{"description":"Search","subagent_type":"general-purpose","run_in_background":false,"prompt":"`+subtask+`"}`).After(500 * time.Millisecond)
		case !cut:
			cut = true
			return done.CutAfter("twice", fm.Reset).After(400 * time.Millisecond)
		}
		return done.After(300 * time.Millisecond)
	})
}

func TestPhoenixShowsRunsAsTheyWent(t *testing.T) {
	if testing.Short() {
		t.Skip("Phoenix takes minutes to install and start")
	}
	p := startPhoenix(t)
	n := &night{t: t, store: t.TempDir(), admin: sidecartest.FreeAddress(t), reports: map[string]gjson.Result{}}
	// Phoenix guesses the price of a model that is newer than its table.
	always := []string{"ANTHROPIC_MODEL=claude-sonnet-4-5", "SIDECAR_AWAIT_SCRAPE=false"}
	n.env = slices.Concat(always, []string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + p.url + "/v1/traces"})
	n.play()
	n.env = slices.Concat(always, []string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=" + p.grpc, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_EXPORTER_OTLP_COMPRESSION=gzip"})
	n.run("delegating", delegating(), 0, "--trace-content")

	const turn, bash = "invoke_agent claude", "  execute_tool Bash"
	want := map[string][]string{
		"smooth":   {turn, bash},
		"cut":      {turn, bash},
		"rejected": {turn + " rejected", bash},
		"bad-key":  {turn + " key_refused", bash},
		"dear":     {turn + " max_run_tokens", bash},
		"deploy":   {turn + " silent", bash, bash + " tool_error", bash + " interrupted", turn},
		"delegating": {
			turn, bash + " tool_error", bash, "  execute_tool Agent", "    invoke_agent subagent", "    " + bash,
		},
	}
	found := 0
	for _, id := range slices.Sorted(maps.Keys(want)) {
		r := p.run(id)
		found += len(r)
		t.Run(id, func(t *testing.T) {
			if got, want := r.work(r.roots(), ""), strings.Join(want[id], "\n")+"\n"; got != want {
				t.Errorf("Phoenix shows\n%swant\n%s", got, want)
			}
			checkRun(t, p, r, n.reports[id], id == "delegating")
		})
	}
	if all := len(p.spans("")); all != found {
		t.Errorf("of %d spans, %d are found by their run's id", all, found)
	}
	if turns := p.run("deploy").roots(); len(turns) != 2 || turns[1].attr("sidecar.follows") != turns[0].trace() {
		t.Errorf("the turn that carries on does not name the one that died: %v", turns)
	}
	checkContent(t, p.run("delegating"))
	if *keepServers > 0 {
		t.Logf("Phoenix is at %s; the delegating run's trace is %s", p.url, p.run("delegating")[0].trace())
		time.Sleep(*keepServers)
	}
}

func checkRun(t *testing.T, p *phoenix, r tracedRun, report gjson.Result, hasContent bool) {
	for _, s := range r {
		if s.attr("gen_ai.agent.name") != "claude" || s.attr("sidecar.label.team") != "billing" || !hasContent && strings.Contains(s.Raw, private) {
			t.Errorf("a span lacks its agent or its label, or holds content: %s", s.Raw)
		}
		if s.Get("span_kind").Str == "TOOL" && (s.attr("gen_ai.tool.call.id") == "" || s.attr("sidecar.step") == "") {
			t.Errorf("a tool lacks its id or its step: %s", s.Raw)
		}
	}
	for _, turn := range r.roots() {
		if turn.Get("span_kind").Str != "AGENT" || p.trace(turn.trace(), "rootSpan{latencyMs}").Get("rootSpan.latencyMs").Float() < 1 || turn.failed() != (turn.attr("error.type") != "") {
			t.Errorf("the list of traces has %s", turn.Raw)
		}
	}

	// Phoenix prices the tokens itself, a moment after it has stored them.
	var cost float64
	want := report.Get("cost_usd").Float()
	for deadline := time.Now().Add(sidecartest.Patience); math.Abs(cost-want) > want/1000 && time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		cost = 0
		for _, turn := range r.roots() {
			cost += p.trace(turn.trace(), "costSummary{total{cost}}").Get("costSummary.total.cost").Float()
		}
	}
	if t.Logf("Phoenix shows $%.4f, and the report $%.4f", cost, want); want == 0 || math.Abs(cost-want) > want/1000 {
		t.Error("the costs differ")
	}

	closing := r.named("run ended")
	if len(closing) != 1 {
		t.Fatalf("there are %d closing records", len(closing))
	}
	if got := gjson.Parse(closing[0].attr("sidecar.run.cost_usd")).Float(); math.Abs(got-want) > 1e-6 {
		t.Errorf("the closing record's cost is %v", got)
	}
	for _, member := range []string{"state", "cause", "exit_code"} {
		if got, want := closing[0].attr("sidecar.run."+member), report.Get(member).String(); got != want || got == "" {
			t.Errorf("the closing record's %s is %q, and the report's %q", member, got, want)
		}
	}
}

// checkContent reads the names to which Phoenix has translated the conventions', which it does only for valid JSON.
func checkContent(t *testing.T, r tracedRun) {
	calls := r.named("chat ")
	for _, c := range []struct {
		span      shown
		key, want string
	}{
		{r.roots()[0], "llm.input_messages.0.message.content", "Mend " + private},
		{r.roots()[0], "llm.output_messages.0.message.content", "rounded once"},
		{r.roots()[0], "input.value", "Mend " + private},
		{calls[0], "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments", "echo FAIL"},
		{calls[1], "llm.input_messages.0.message.content", "FAIL"},
		{r.named("execute_tool")[0], "tool.parameters.command", "echo FAIL"},
		{r.named("execute_tool")[0], "output.value", "FAIL"},
	} {
		if !strings.Contains(c.span.attr(c.key), c.want) {
			t.Errorf("%s of %s lacks %q: %s", c.key, c.span.name(), c.want, c.span.Get("attributes"))
		}
	}
}
