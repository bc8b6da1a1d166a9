package telemetry

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/testkit/telemetrytest"
	"agent-sidecar/proxy"
)

func (r *rig) saveStep(traceID string) {
	r.Checkpoints().Attempted(coordinator.Attempt{
		Trigger: checkpoint.TriggerStep, TraceID: traceID, Outcome: coordinator.OutcomeCommitted, Generation: 7, Clean: true, StoredBytes: 512,
		Start: r.after(time.Millisecond), ReadEnd: r.after(time.Millisecond), UploadStart: r.now, End: r.after(time.Millisecond),
	})
}

// turn begins one as a run's recorder does.
func (r *rig) turn(traceparent string) *Invocation {
	in := &Invocation{Session: "c1", Began: r.now, Outcome: TurnComplete}
	in.TraceID, in.Joined = r.NextTrace(traceparent)
	r.TurnBegan(in.TraceID)
	return in
}

func (p *play) in(in *Invocation) *play {
	p.Recorder.(*request).Place(in.Child(""), in.Joined)
	return p
}

func (r *rig) runTools(in *Invocation, names ...string) {
	step := StepRun{By: *in, Step: 1, Start: r.after(time.Millisecond), End: r.after(30 * time.Second), Finished: true}
	for _, name := range names {
		step.Calls = append(step.Calls, ToolRun{Key: name, Name: name})
	}
	r.StepEnded(step)
}

func (r *rig) endTurn(in *Invocation) {
	in.Last = r.now
	r.InvocationEnded(*in)
}

func TestATurnIsOneTimelineWithItsHousekeeping(t *testing.T) {
	r := newRig(t, Options{RunID: "run-1"})
	r.Checkpoints().Started(coordinator.Startup{Outcome: coordinator.StartFresh, Start: r.now, End: r.after(time.Second)})
	r.Introduce("claude", map[string]string{"team": "billing"})
	turn := r.turn("")
	r.request().in(turn).answer("Read", "Bash")
	r.runTools(turn, "Read", "Bash")
	last := r.request().in(turn).fail(overloaded).cutInText().answer()
	r.endTurn(turn)
	r.saveStep(last.TraceID()) // the upload outlasts the turn
	r.Checkpoints().Attempted(coordinator.Attempt{Outcome: coordinator.OutcomeUnchanged, Start: r.now, ReadEnd: r.now, End: r.now})
	r.RunEnded(RunEnd{End: r.after(time.Second), State: "finished"})
	page := r.scrape()
	got := r.finish()

	tree := got.Tree(turn.TraceID)
	wantEqual(t, tree, `invoke_agent claude
  workspace start
  chat opus
    send
  execute_tool Read
  execute_tool Bash
  chat opus
    send failed: overloaded
    wait before retry
    retry failed: reset
    wait before resume
    resume (continuation)
  checkpoint
    checkpoint read
    checkpoint upload
  run ended
`)
	wantEqual(t, len(got.Spans), strings.Count(tree, "\n"))
	for _, span := range got.Spans {
		wantFields(t, span.Attrs, map[string]string{"sidecar.run_id": "run-1", "sidecar.label.team": "billing", "gen_ai.agent.name": "claude"})
	}
	wantSample(t, page, "30", "sidecar_time_seconds_total", "spent_on=tools")
	wantSample(t, page, "1", "sidecar_turns_total", "outcome=complete")
	if strings.Contains(got.Raw+r.out.String()+page, "thread-hash") {
		t.Error("the hash of the first message was exported")
	}
}

func TestAPodWithoutATurnHasOneTrace(t *testing.T) {
	r := newRig(t, Options{})
	r.Checkpoints().Started(coordinator.Startup{Outcome: coordinator.StartFresh, Start: r.now, End: r.after(time.Second)})
	r.RunEnded(RunEnd{End: r.after(time.Second), State: "failed", Cause: "agent_error", Reason: "it exited"})
	r.RunStands(Standing{State: "failed", Cause: "agent_error"})
	got := r.finish()
	wantEqual(t, got.Span("outside any turn").Attrs["error.type"], "agent_error")
	wantEqual(t, got.Tree(got.Spans[0].TraceID), "outside any turn\n  workspace start\n  run ended\n")
}

func TestATurnShowsBeforeItEnds(t *testing.T) {
	r := newRig(t, Options{}, "OTEL_BSP_SCHEDULE_DELAY=5")
	defer r.finish()
	turn := r.turn("")
	r.request().in(turn).answer("Bash")
	r.runTools(turn, "Bash")
	p := r.request().in(turn).fail(overloaded)
	p.next.Start = r.now
	p.Sending(p.next)
	p.Progressed(p.next)

	telemetrytest.Eventually(t, "the mark of progress", func() bool { return r.backend.Received().Span("in progress").Name != "" })
	wantEqual(t, r.backend.Received().Tree(p.TraceID()), `? chat opus
    send
? execute_tool Bash
? send failed: overloaded
? wait before retry
? in progress
`)
}

// The tool may be what kills the pod.
func TestACallThatReleasesToolsIsExportedAtOnce(t *testing.T) {
	r := newRig(t, Options{})
	defer r.finish()
	r.batchers[0].SpanProcessor = flushes{r.batchers[0].SpanProcessor, make(chan struct{}, 1)}
	r.request().answer("Bash")
	telemetrytest.Eventually(t, "a flush", func() bool { return len(r.batchers[0].SpanProcessor.(flushes).seen) > 0 })
	wantEqual(t, r.backend.Received().Span("chat opus").Name, "chat opus")
}

type flushes struct {
	sdktrace.SpanProcessor
	seen chan struct{}
}

func (f flushes) ForceFlush(ctx context.Context) error {
	defer func() { f.seen <- struct{}{} }()
	return f.SpanProcessor.ForceFlush(ctx)
}

func TestASamplerKeepsOrDropsWholeTurns(t *testing.T) {
	r := newRig(t, Options{}, "OTEL_TRACES_SAMPLER=parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG=0.5")
	trees := map[string]bool{}
	var traces []string
	for range 64 {
		turn := r.turn("")
		r.request().in(turn).answer("Bash")
		r.runTools(turn, "Bash")
		r.Checkpoints().Stopped(coordinator.Handoff{Safe: true, Start: r.now, End: r.now})
		r.endTurn(turn)
		traces = append(traces, turn.TraceID)
	}
	got := r.finish()
	for _, id := range traces {
		trees[got.Tree(id)] = true
	}
	wantEqual(t, trees, map[string]bool{"": true, "invoke_agent\n  chat opus\n    send\n  execute_tool Bash\n  handoff\n": true})
}

func TestTheAgentsOwnTraceIsJoined(t *testing.T) {
	const traceID, spanID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	const header = "00-" + traceID + "-" + spanID + "-01"
	traced := func(q *proxy.Request) { q.Traceparent = header }

	t.Run("with no turn or tool spans of ours", func(t *testing.T) {
		r := newRig(t, Options{})
		turn := r.turn(header)
		r.request(traced).in(turn).answer("Bash")
		r.runTools(turn, "Bash")
		r.saveStep(r.request(traced).in(turn).answer().TraceID())
		r.endTurn(turn)
		wantSample(t, r.scrape(), "1", "sidecar_tool_duration_seconds_count")
		got := r.finish()
		wantEqual(t, len(got.Spans), 7)
		wantEqual(t, got.Span("chat opus").Parent, spanID)
		wantEqual(t, got.Span("checkpoint").Parent, spanID)
		wantEqual(t, got.Span("chat opus").TraceID, traceID)
	})
	t.Run("unless the header is broken", func(t *testing.T) {
		r := newRig(t, Options{})
		defer r.finish()
		wantEqual(t, r.turn("00-nonsense").Joined, false)
	})
	t.Run("unless propagation is off", func(t *testing.T) {
		r := newRig(t, Options{}, "OTEL_PROPAGATORS=none")
		defer r.finish()
		if r.turn(header).Joined || r.request(traced).answer().TraceID() == traceID {
			t.Error("the header was read")
		}
	})
}

func TestWhoAsksForContent(t *testing.T) {
	for _, c := range []struct {
		flag     *bool
		variable string
		want     bool
	}{
		{nil, "", false}, {nil, "True", true}, {nil, "SPAN_ONLY", true}, {nil, "span_and_event", true}, {nil, "EVENT_ONLY", false}, {nil, "all", false},
		{new(true), "", true}, {new(false), "true", false},
	} {
		r := newRig(t, Options{TraceContent: c.flag}, contentVariable+"="+c.variable)
		if r.finish(); r.KeepsContent() != c.want || len(r.lines("telemetry setting ignored")) > 0 != (c.variable == "all") {
			t.Errorf("%+v: content is kept: %t; the log is %s", c, r.KeepsContent(), &r.out)
		}
	}
}

// gRPC's own server refuses a message over 4 MiB.
func TestSpansWithMuchContentAllArrive(t *testing.T) {
	r := newRig(t, Options{}, "OTEL_EXPORTER_OTLP_ENDPOINT=$GRPC", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_BSP_SCHEDULE_DELAY=60000")
	step := StepRun{By: *r.turn("")}
	for i := range 400 {
		step.Calls = append(step.Calls, ToolRun{Key: fmt.Sprint(i), Name: "Read", Arguments: "\xff", Result: strings.Repeat("x", 16<<10)})
	}
	r.StepEnded(step)
	wantEqual(t, len(r.finish().Spans), 400)
}

func TestWhatIsPassedThroughIsNoModelCall(t *testing.T) {
	r := newRig(t, Options{})
	p := r.request(func(q *proxy.Request) {
		q.Operation, q.Model, q.Thread, q.HTTPMethod, q.Protocol = "", "", "", "GET", proxy.ProtocolHTTP
	}).answer()
	page := r.scrape()
	got := r.finish()
	wantEqual(t, got.Tree(p.TraceID()), "GET anthropic\n  send\n")
	if strings.Contains(got.Raw+page, "gen_ai") || len(r.lines("")) > 0 {
		t.Errorf("it should have no GenAI telemetry, and no line at INFO: %s", &r.out)
	}
}
