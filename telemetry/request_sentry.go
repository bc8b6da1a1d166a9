package telemetry

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/getsentry/sentry-go"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry/internal/issues"
)

// requestIssues makes a request's Sentry events.
type requestIssues struct {
	*requestFacts
	t           *Telemetry
	breadcrumbs []*sentry.Breadcrumb
}

func (r *requestIssues) decided(d *proxy.Decision, message string, f fields) {
	run, _, _ := r.t.run.get()
	if d.Action == recovery.Resume || d.Action == recovery.GiveUp && !run.Supervised && !isAgentsFault(&d.Failure) {
		issue := r.issue(&d.Failure, d.Failed.Upstream, d.Failed.Injected, d.Time, fields{
			slog.String("failed_request", d.FailedRequest()),
			slog.String("recovery", string(d.Action)),
			slog.String("reason", string(d.Reason)),
			slog.Bool("is_recoverable", d.Failure.Recoverable),
			slog.Bool("will_attempt_resume", d.Action == recovery.Resume),
			slog.Bool("is_online", d.Online),
			slog.Bool("has_received_client_actions", d.Failed.Delivered),
			slog.String("upstream_request_id", d.Failed.RequestID),
		})
		if d.Action == recovery.Resume {
			issue.Level = slog.LevelWarn
		}
		issue.LogLine = message
		issue.Details = f.details()
		issue.Details["recovery_attempt"], issue.Details["max_recovery_attempts"] = d.Attempt, d.MaxAttempts
		delete(issue.Details, "attempt")
		delete(issue.Details, "max_attempts")
		r.t.raise("causes", issue)
	}
	r.breadcrumbs = append(r.breadcrumbs, &sentry.Breadcrumb{
		Category: "recovery", Level: sentry.LevelWarning, Timestamp: d.Time, Message: message, Data: f.details(),
	})
	if d.Action == recovery.GiveUp {
		r.gaveUp(&d.Failure, d.Failed.Upstream, d.Failed.RequestID)
	}
}

// gaveUp keeps the failure for the issue of a run that ends of it.
func (r *requestIssues) gaveUp(f *recovery.Failure, upstream, requestID string) {
	r.t.run.gaveUp(failedCall{cause: string(f.Cause), said: f.Message, upstream: upstream, requestID: requestID, breadcrumbs: r.breadcrumbs})
}

// ended reports a refusal. Any other failure has had its event, with its decision.
func (r *requestIssues) ended(res *requestResult) {
	f := res.Failure
	if res.Outcome != proxy.OutcomeRefused || f == nil {
		return
	}
	r.gaveUp(f, res.upstream, res.requestID)
	// Stopping is no fault. A fenced or unready pod and a halted run have had their own events.
	if isAgentsFault(f) || f.Cause == recovery.CauseUnavailable || f.Cause == recovery.CauseQuota {
		return
	}
	issue := r.issue(f, res.upstream, res.Injected, res.End, fields{slog.String("reason", "refused")})
	issue.Details = r.resultFields(res).details()
	r.t.raise("causes", issue)
}

// isAgentsFault is whether the agent asked for something wrong, such as too long a
// prompt or a path with no route. It is told, and nobody need be woken.
func isAgentsFault(f *recovery.Failure) bool {
	return f.Cause == recovery.CauseRejected || f.Cause == recovery.CauseConfig && f.Status == http.StatusNotFound
}

func (r *requestIssues) issue(f *recovery.Failure, upstream string, injected bool, at time.Time, tags fields) issues.Issue {
	title, group := titleOf(f.Cause), []string{string(f.Cause), upstream}
	if upstream != "" {
		title += " (" + upstream + ")"
	}
	if injected {
		title, group = "Drill: "+title, append(group, "drill")
	}
	return issues.Issue{
		Time: at, Level: slog.LevelError, Title: title, Message: f.Message, Group: group,
		Pace: issues.Pace{Burst: 5, MaxGap: 15 * time.Minute},
		Span: r.span.SpanContext(),
		Tags: append(tags,
			slog.String("cause", string(f.Cause)),
			// Sentry's scrubber blanks a field that says "auth" or "credentials", as a provider's code and message may.
			when(f.Status != 0, slog.Int("status", f.Status)),
			slog.String("upstream", upstream),
			slog.String("route", r.req.Route),
			slog.String("model", r.req.Model),
			slog.String("conversation", r.req.Conversation),
			slog.Bool("injected", injected),
		).present().tags(),
		Breadcrumbs: r.breadcrumbs,
	}
}

func titleOf(cause recovery.Cause) string {
	title, ok := map[recovery.Cause]string{
		recovery.CauseDial:            "Upstream unreachable",
		recovery.CauseReset:           "Model stream reset",
		recovery.CauseGoAway:          "Upstream sent GOAWAY",
		recovery.CauseStall:           "Model stream stalled",
		recovery.CauseTruncated:       "Model stream truncated",
		recovery.CauseMalformed:       "Model answer malformed",
		recovery.CauseTimeout:         "Upstream timed out",
		recovery.CauseRateLimited:     "Rate limited",
		recovery.CauseOverloaded:      "Upstream overloaded",
		recovery.CauseServerError:     "Upstream server error",
		recovery.CauseBadContinuation: "Continuation unusable",
		recovery.CauseKeyRefused:      "Key refused",
		recovery.CauseQuota:           "Quota used up",
		recovery.CauseCertificate:     "Upstream certificate not accepted",
		recovery.CauseLimit:           "Sidecar size limit exceeded",
		recovery.CauseConfig:          "Sidecar misconfigured",
		recovery.CausePanic:           "Sidecar panic",
	}[cause]
	if !ok {
		return "Request failed: " + string(cause)
	}
	return title
}
