package telemetry

import (
	"strings"
	"testing"
	"time"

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

func TestATurnIsOneTimeline(t *testing.T) {
	for name, conversation := range map[string]string{"by conversation header": "c1", "by first message": ""} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{})
			in := func(q *proxy.Request) { q.Conversation = conversation }
			first := r.request(in).answer("Read", "Bash", "Read")
			r.after(30 * time.Second)
			last := r.request(in).fail(overloaded).cutInText().answer()
			r.saveStep(last.TraceID()) // the upload outlasts the turn
			page := r.scrape()
			got := r.finish()

			wantEqual(t, got.Tree(first.TraceID()), `agent turn
  invoke_agent
  chat opus
    send
  execute_tool Read, Bash
  chat opus
    send failed: overloaded
    wait before retry
    retry failed: reset
    wait before resume
    resume (continuation)
  checkpoint
    checkpoint read
    checkpoint upload
`)
			wantFields(t, got.Span("invoke_agent").Attrs, map[string]string{
				"sidecar.outcome": "recovered", "sidecar.model_calls": "2", "sidecar.recoveries": "2", "gen_ai.conversation.id": conversation,
				"sidecar.time.tools": "30.001", "sidecar.time.recovery": "1.5", "sidecar.time.model": "4.002",
			})
			wantSample(t, page, "30.001", "sidecar_time_seconds_total", "spent_on=tools")
			if strings.Contains(got.Raw+r.out.String()+page, "thread-hash") {
				t.Error("the hash of the first message was exported")
			}
		})
	}
}

func TestATurnShowsBeforeItEnds(t *testing.T) {
	r := newRig(t, Options{}, "OTEL_BSP_SCHEDULE_DELAY=5")
	defer r.finish()
	r.request().answer("Bash")
	p := r.request().fail(overloaded)
	p.next.Start = r.now
	p.Sending(p.next)
	p.Progressed(p.next)

	telemetrytest.Eventually(t, "the mark of progress", func() bool { return r.backend.Received().Span("in progress").Name != "" })
	wantEqual(t, r.backend.Received().Tree(p.TraceID()), `agent turn
  chat opus
    send
  execute_tool Bash
? send failed: overloaded
? wait before retry
? in progress
`)
}

func TestTheAgentsOwnTraceIsJoined(t *testing.T) {
	const traceID, spanID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	traced := func(q *proxy.Request) { q.Traceparent = "00-" + traceID + "-" + spanID + "-01" }

	t.Run("with no turn or tool spans of ours", func(t *testing.T) {
		r := newRig(t, Options{})
		r.request(traced).answer("Bash")
		r.saveStep(r.request(traced).answer().TraceID())
		wantSample(t, r.scrape(), "1", "sidecar_tool_duration_seconds_count")
		got := r.finish()
		wantEqual(t, len(got.Spans), 7)
		wantEqual(t, got.Span("chat opus").Parent, spanID)
		wantEqual(t, got.Span("checkpoint").Parent, spanID)
		wantEqual(t, got.Span("chat opus").TraceID, traceID)
	})
	t.Run("unless the header is broken", func(t *testing.T) {
		r := newRig(t, Options{})
		p := r.request(func(q *proxy.Request) { q.Traceparent = "00-nonsense" }).answer()
		wantEqual(t, r.finish().Span("agent turn").TraceID, p.TraceID())
	})
	t.Run("unless propagation is off", func(t *testing.T) {
		r := newRig(t, Options{}, "OTEL_PROPAGATORS=none")
		defer r.finish()
		if r.request(traced).answer().TraceID() == traceID {
			t.Error("the header was read")
		}
	})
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
