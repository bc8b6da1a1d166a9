package telemetry

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

func TestARetryIsABreadcrumbAResumeAWarningAndGivingUpAnError(t *testing.T) {
	r := newRig(t, Options{RunID: "run-1", Version: "1.2.3"}, "SENTRY_ENVIRONMENT=staging", "OTEL_RESOURCE_ATTRIBUTES=k8s.pod.name=agent-0")
	r.request().fail(overloaded).answer()
	p := r.request().fail(overloaded).cutInText().fail(overloaded).fail(overloaded)
	events := r.finish().Events
	wantEqual(t, len(events), 2)

	resume, gaveUp := events[0], events[1]
	wantEqual(t, []string{resume.Level, resume.Exception[0].Type}, []string{"warning", "Model stream reset (models.test:8443)"})
	wantEqual(t, resume.Tags, map[string]string{
		"failed_request": "original", "recovery": "resume", "is_recoverable": "true", "will_attempt_resume": "true", "is_online": "true",
		"has_received_client_actions": "true", "route": "anthropic", "model": "opus", "cause": "reset", "upstream": "models.test:8443",
		"upstream_request_id": "req_b", "conversation": "c1", "injected": "false", "run_id": "run-1", "pod": "agent-0",
	})
	wantFields(t, texts(resume.Contexts["details"]), map[string]string{"recovery_attempt": "2", "max_recovery_attempts": "3"})

	wantEqual(t, []string{gaveUp.Level, gaveUp.Release, gaveUp.Environment}, []string{"error", "agent-sidecar@1.2.3", "staging"})
	wantEqual(t, gaveUp.Fingerprint, []string{"agent-sidecar", "overloaded", "models.test:8443"})
	wantFields(t, gaveUp.Tags, map[string]string{"reason": "budget_exhausted", "failed_request": "resume", "will_attempt_resume": "false"})
	wantEqual(t, texts(gaveUp.Contexts["trace"])["trace_id"], p.TraceID())
	lines := r.lines("MultiAgent")[1:]
	wantEqual(t, gaveUp.Message, lines[3]["msg"])
	wantEqual(t, gaveUp.Said(), overloaded.Message)
	wantEqual(t, len(gaveUp.Breadcrumbs), 3)
	for i, crumb := range gaveUp.Breadcrumbs {
		wantEqual(t, crumb.Message, lines[i]["msg"])
	}
}

func TestWhichEndingsAreEvents(t *testing.T) {
	refuse := func(f recovery.Failure) func(*play) {
		return func(p *play) {
			p.result.Failure = &f
			p.end(proxy.OutcomeRefused)
		}
	}
	for name, c := range map[string]struct {
		act   func(*play)
		title string
	}{
		"the agent's own 4xx": {act: func(p *play) { p.fail(rejected) }},
		"the agent hangs up":  {act: func(p *play) { p.end(proxy.OutcomeCancelled) }},
		"no route":            {act: refuse(recovery.Failure{Cause: recovery.CauseConfig, Status: 404})},
		"stopping":            {act: refuse(recovery.Failure{Cause: recovery.CauseUnavailable, Status: 503})},
		"spent quota":         {func(p *play) { p.fail(recovery.FromStatus(402)) }, "Quota used up"},
		"unreadable key file": {refuse(recovery.Failure{Cause: recovery.CauseConfig, Status: 500}), "Sidecar misconfigured"},
		"panic":               {refuse(recovery.Failure{Cause: recovery.CausePanic, Status: 500}), "Sidecar panic"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{})
			c.act(r.request())
			title := ""
			for _, event := range r.finish().Events {
				title += strings.TrimSuffix(event.Exception[0].Type, " (models.test:8443)")
			}
			wantEqual(t, title, c.title)
		})
	}
}

func TestARefusedKeyIsAnEventThatSurvivesSentrysScrubber(t *testing.T) {
	r := newRig(t, Options{})
	const message = "the upstream answered 401 authentication_error"
	r.request().fail(recovery.Failure{Cause: recovery.CauseKeyRefused, Status: 401, Code: "authentication_error", Message: message})
	event := r.finish().Events[0]
	wantEqual(t, event.Exception[0].Type, "Key refused (models.test:8443)")
	wantFields(t, event.Tags, map[string]string{"cause": "key_refused", "status": "401"})
	// The scrubber blanks fields with these words, but for the exception's value.
	blanked := regexp.MustCompile(`(?i)auth|credentials|secret|password|api_?key|token`)
	if kept := fmt.Sprint(event.Tags, event.Fingerprint); blanked.MatchString(kept) || !strings.Contains(event.Exception[0].Value, message) {
		t.Errorf("%s, with the value %q", kept, event.Exception[0].Value)
	}
}

func TestRepeatsAreThrottledButHideNoError(t *testing.T) {
	r := newRig(t, Options{})
	for range 20 {
		r.request().cutInText().answer()
	}
	r.request().fail(reset).fail(reset).fail(reset).fail(reset)
	wantSample(t, r.scrape(), "15", "sidecar_telemetry_suppressed_events_total")
	events := r.finish().Events
	wantEqual(t, len(events), 6)
	wantEqual(t, events[5].Level, "error")
	wantEqual(t, len(r.lines("MultiAgent")), 24)
}

func TestTagsStayWithinSentrysLimits(t *testing.T) {
	r := newRig(t, Options{})
	r.request(func(q *proxy.Request) { q.Model = "two\nlines" + strings.Repeat("é", 200) }).cutInText().answer()
	for key, value := range r.finish().Events[0].Tags {
		if len(key) > 32 || len(value) > 200 || strings.ContainsAny(value, "\n\ufffd") {
			t.Errorf("tag %s = %q", key, value)
		}
	}
}

func TestLabelsAreTagsAndCannotStandInForOurOwn(t *testing.T) {
	r := newRig(t, Options{RunID: "run-1", Labels: map[string]string{"cause": "mine", "run_id": "other"}})
	r.RunStands(Standing{Labels: map[string]string{"branch": "from the journal"}})
	r.request().cutInText().answer()
	wantFields(t, r.finish().Events[0].Tags, map[string]string{
		"cause": "reset", "run_id": "run-1", "label.cause": "mine", "label.run_id": "other", "label.branch": "from the journal",
	})
}

func TestAFailedRunQuotesTheProviderOnlyIfItEndedOfThat(t *testing.T) {
	r := newRig(t, Options{})
	r.request().fail(rejected)
	for _, cause := range []string{"rejected", "crash"} {
		r.RunEnded(RunEnd{End: r.now, State: "failed", Cause: cause, Reason: "the verdict"})
	}
	events := r.finish().Events
	wantEqual(t, []string{events[0].Said(), events[0].Tags["upstream_request_id"], events[1].Said()}, []string{rejected.Message, "req_a", "the verdict"})
}

func TestTracesReachSentryWithTheDSNAlone(t *testing.T) {
	r := newRig(t, Options{SentryTraces: true}, "OTEL_EXPORTER_OTLP_ENDPOINT=", "OTEL_EXPORTER_OTLP_HEADERS=authorization=collector-token")
	r.request().answer()
	got := r.finish()
	wantEqual(t, got.Span("chat opus").Attrs["gen_ai.operation.name"], "chat")
	headers := got.Headers["/api/1/integration/otlp/v1/traces"]
	wantEqual(t, headers.Get("X-Sentry-Auth"), "sentry sentry_key=publickey")
	wantEqual(t, headers.Get("Authorization"), "")
}
