package telemetry

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

func TestWarningsAreExactInBothFormats(t *testing.T) {
	want := []string{
		"MultiAgent request failed; recovering: recovery=retry attempt=1/3 wait=500ms failed_request=original - Error: 529 Overloaded",
		"MultiAgent request failed; recovering: recovery=resume attempt=2/3 wait=after_stream_finished+1s failed_request=original - Error: stream reset",
		"MultiAgent request failed; recovering: recovery=retry attempt=3/3 wait=connectivity failed_request=resume - Error: stream reset",
		"MultiAgent request failed; not recovering: recovery=none reason=budget_exhausted attempt=3/3 failed_request=resume - Error: 529 Overloaded",
	}
	run := func(t *testing.T, text bool) (*rig, string) {
		r := newRig(t, Options{LogText: text, RunID: "run-1"}, unexported...)
		p := r.request().fail(overloaded).cutInText().decide(recovery.Situation{Failure: reset, Offline: true}).fail(overloaded)
		r.finish()
		return r, p.TraceID()
	}

	t.Run("json", func(t *testing.T) {
		r, traceID := run(t, false)
		lines := r.lines("MultiAgent")
		wantEqual(t, len(lines), len(want))
		for i, line := range lines {
			wantFields(t, line, map[string]string{"level": "WARN", "msg": want[i], "trace_id": traceID, "run_id": "run-1"})
		}
		wantFields(t, lines[1], map[string]string{
			"recovery": "resume", "attempt": "2", "max_attempts": "3", "wait": "after_stream_finished+1s",
			"failed_request": "original", "error": "stream reset", "upstream_request_id": "req_b", "method": "continuation",
		})
		wantFields(t, r.lines("request failed")[0], map[string]string{"duration": "5.503", "reason": "budget_exhausted"})
	})
	t.Run("text", func(t *testing.T) {
		r, traceID := run(t, true)
		lines := strings.Split(r.out.String(), "\n")
		for i, message := range want {
			if !strings.Contains(lines[i], " WARN  "+message+"  ") || !strings.Contains(lines[i], "trace_id="+traceID) {
				t.Errorf("line %d is %q, want %q and its trace id", i, lines[i], message)
			}
		}
	})
}

func TestEveryTurnHasATraceIDThoughNothingIsExported(t *testing.T) {
	r := newRig(t, Options{}, unexported...)
	turn := r.turn("")
	first, second, nextTurn := r.request().in(turn).answer("Bash"), r.request().in(turn).answer(), r.request().in(r.turn("")).answer()
	if id := first.TraceID(); len(id) != 32 || id == strings.Repeat("0", 32) || id != second.TraceID() || id == nextTurn.TraceID() {
		t.Errorf("trace ids: %s and %s, then %s", id, second.TraceID(), nextTurn.TraceID())
	}
	wantEqual(t, r.finish().Raw, "")
}

func TestSpansDescribeTheCallAndEachDecision(t *testing.T) {
	r := newRig(t, Options{})
	r.request().fail(overloaded).cutInText().answer()
	got := r.finish()

	chat := got.Span("chat opus")
	wantFields(t, chat.Attrs, map[string]string{
		"gen_ai.operation.name": "chat", "gen_ai.provider.name": "anthropic", "gen_ai.request.model": "opus", "gen_ai.conversation.id": "c1",
		"gen_ai.response.finish_reasons": "[end_turn]", "gen_ai.response.time_to_first_chunk": "0.25",
		"gen_ai.usage.input_tokens": "200", "gen_ai.usage.cache_read.input_tokens": "160", "gen_ai.usage.output_tokens": "27", "gen_ai.usage.reasoning.output_tokens": "10",
		"server.address": "models.test", "server.port": "8443", "http.request.method": "",
		"sidecar.outcome": "recovered", "sidecar.method": "continuation", "sidecar.seam": "anchored", "sidecar.longest_gap": "0.04",
		"sidecar.time.recovery": "1.5",
	})
	wantFields(t, got.Span("send failed: overloaded").Attrs, map[string]string{
		"http.request.resend_count": "", "error.type": "overloaded", "sidecar.upstream_request_id": "req_a",
		"sidecar.decision.recovery": "retry", "sidecar.decision.wait": "500ms",
	})
	wantFields(t, got.Span("resume (continuation)").Attrs, map[string]string{"http.request.resend_count": "2", "sidecar.seam": "anchored"})
	wait := got.Span("wait before resume")
	wantFields(t, wait.Attrs, map[string]string{"sidecar.decision.attempt": "2", "sidecar.decision.cause": "reset"})
	wantEqual(t, wait.End.Sub(wait.Start), 1001*time.Millisecond)
	if chat.Failed || !got.Span("retry failed: reset").Failed {
		t.Error("the failed attempt should be an error, and the recovered call not")
	}
}

func TestAFailedCallSaysWhy(t *testing.T) {
	r := newRig(t, Options{})
	r.request().fail(rejected)
	got := r.finish()
	wantFields(t, got.Span("chat opus").Attrs, map[string]string{
		"error.type": "rejected", "sidecar.reason": "not_recoverable", "gen_ai.response.finish_reasons": "[error]", "sidecar.upstream_request_id": "req_a",
	})
}

func TestEachRecoveryIsCountedByItsOwnSend(t *testing.T) {
	r := newRig(t, Options{})
	r.request().fail(overloaded).answer()
	r.request().fail(overloaded).cutInText().answer()
	r.request().fail(reset).end(proxy.OutcomeCancelled)
	r.request().fail(rejected)
	page := r.scrape()
	r.finish()

	wantSample(t, page, "1", "sidecar_recoveries_total", "kind=retry", "outcome=succeeded", "cause=overloaded")
	wantSample(t, page, "1", "sidecar_recoveries_total", "kind=retry", "outcome=failed")
	wantSample(t, page, "1", "sidecar_recoveries_total", "kind=retry", "outcome=cancelled")
	wantSample(t, page, "1", "sidecar_recoveries_total", "kind=resume", "outcome=succeeded", "method=continuation")
	wantSample(t, page, "1", "sidecar_failures_total", "reason=not_recoverable", "cause=rejected")
	wantSample(t, page, "20", "sidecar_recovery_tokens_total", "type=input")
	wantSample(t, page, "80", "sidecar_recovery_tokens_total", "type=cache_read")
	wantSample(t, page, "0", "sidecar_active_requests")
}

func TestHistogramsPointToTraces(t *testing.T) {
	r := newRig(t, Options{})
	p := r.request().answer()
	bucket := series(r.scrape(), "gen_ai_client_inference_duration_seconds_bucket", "le=1.28")
	r.finish()
	if len(bucket) != 1 || !strings.Contains(bucket[0], `trace_id="`+p.TraceID()) {
		t.Errorf("no exemplar of trace %s in %q", p.TraceID(), bucket)
	}
}

func TestAnAgentCannotGrowTheLabels(t *testing.T) {
	r := newRig(t, Options{RunID: "run-1"}, unexported...)
	for i := range 100 {
		r.request(func(q *proxy.Request) {
			q.Model, q.Conversation = fmt.Sprint("model-", i), fmt.Sprint("conversation-", i)
		}).answer(fmt.Sprint("tool-", i))
	}
	page := r.scrape()
	r.finish()
	wantEqual(t, len(series(page, "sidecar_requests_total")), 33)
	wantSample(t, page, "68", "sidecar_requests_total", "model=other")
	wantSample(t, page, "1", "target_info", "sidecar_run_id=run-1")
	for word, want := range map[string]int{"run-1": 1, "conversation-": 0, "tool-": 0, "model-99": 0} {
		if got := strings.Count(page, word); got != want {
			t.Errorf("%q is on the page %d times, want %d", word, got, want)
		}
	}
}

func TestADrillIsMarkedEverywhere(t *testing.T) {
	r := newRig(t, Options{})
	p := r.request()
	p.next.Injected = true
	p.cutInText().answer()
	page := r.scrape()
	got := r.finish()

	for _, line := range r.lines("") {
		wantFields(t, line, map[string]string{"injected": "true"})
	}
	wantEqual(t, got.Span("chat opus").Attrs["sidecar.injected"], "true")
	wantEqual(t, got.Span("send failed: reset").Attrs["sidecar.injected"], "true")
	wantEqual(t, got.Span("wait before resume").Attrs["sidecar.decision.injected"], "true")
	for _, name := range []string{"attempts", "recoveries", "requests", "seams"} {
		if len(series(page, "sidecar_"+name+"_total", "injected=true")) != 1 {
			t.Errorf("%s are not marked: %q", name, series(page, "sidecar_"+name+"_total"))
		}
	}
	wantEqual(t, got.Events[0].Exception[0].Type, "Drill: Model stream reset (models.test:8443)")
	wantEqual(t, got.Events[0].Fingerprint, []string{"agent-sidecar", "reset", "models.test:8443", "drill"})
	wantEqual(t, r.Recent()[0].Injected, true)
}

func TestRecentFollowsEachRequestToItsEnd(t *testing.T) {
	r := newRig(t, Options{}, unexported...)
	defer r.finish()
	for range maxRecent {
		r.request().fail(reset).answer()
	}
	p := r.request().fail(overloaded)
	wantEqual(t, r.Recent()[0].Outcome, "")
	p.answer()
	recent := r.Recent()
	wantEqual(t, len(recent), maxRecent)
	wantEqual(t, recent[0], Recovery{
		Time: recent[0].Time, TraceID: p.TraceID(), Route: "anthropic", Model: "opus", Upstream: "models.test:8443", UpstreamRequestID: "req_a",
		Action: recovery.Retry, Attempt: 1, MaxAttempts: 3, Wait: "500ms", Cause: recovery.CauseOverloaded, Error: "529 Overloaded", Outcome: proxy.OutcomeRecovered,
	})
}

func BenchmarkUnbrokenRequest(b *testing.B) {
	for name, env := range map[string][]string{
		"default": unexported,
		"traces":  {"OTEL_METRICS_EXPORTER=none", "OTEL_LOGS_EXPORTER=none", "OTEL_EXPORTER_OTLP_ENDPOINT=" + discardingServer(b)},
	} {
		b.Run(name, func(b *testing.B) {
			r := newRig(b, Options{LogWriter: io.Discard}, env...)
			defer r.finish()
			b.ReportAllocs()
			for b.Loop() {
				r.request().answer("Bash")
			}
		})
	}
}
