package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

// requestLog writes a request's log lines.
type requestLog struct {
	*requestFacts
	t *Telemetry
}

// decisionMessage is a contract: people search and alert on these exact words.
func decisionMessage(d *proxy.Decision) string {
	if d.Action == recovery.GiveUp {
		return fmt.Sprintf("MultiAgent request failed; not recovering: recovery=%s reason=%s attempt=%d/%d failed_request=%s - Error: %s",
			d.Action, d.Reason, d.Attempt, d.MaxAttempts, d.FailedRequest(), d.Failure.Message)
	}
	return fmt.Sprintf("MultiAgent request failed; recovering: recovery=%s attempt=%d/%d wait=%s failed_request=%s - Error: %s",
		d.Action, d.Attempt, d.MaxAttempts, d.WaitLabel(), d.FailedRequest(), d.Failure.Message)
}

func decisionFields(d *proxy.Decision) fields {
	return fields{
		slog.String("recovery", string(d.Action)),
		slog.String("reason", string(d.Reason)),
		slog.Int("attempt", d.Attempt),
		slog.Int("max_attempts", d.MaxAttempts),
		slog.String("wait", d.WaitLabel()),
		slog.String("failed_request", d.FailedRequest()),
		slog.String("error", d.Failure.Message),
		slog.String("cause", string(d.Failure.Cause)),
		when(d.Failure.Status != 0, slog.Int("status", d.Failure.Status)),
		slog.String("code", d.Failure.Code),
		when(d.Failure.RetryAfter > 0, slog.Duration("retry_after", d.Failure.RetryAfter)),
		slog.String("obstacle", d.Obstacle),
		when(d.Next != proxy.MethodOriginal, slog.String("method", string(d.Next))),
		when(d.Failed.Injected, slog.Bool("injected", true)),
		slog.String("upstream", d.Failed.Upstream),
		slog.String("upstream_request_id", d.Failed.RequestID),
	}.present()
}

func (r *requestLog) began() {
	if r.req.WebSocket {
		r.write(slog.LevelWarn, "model calls over WebSocket are passed through, with no recovery, steps or usage", nil)
	}
	if r.req.Key == "" {
		return
	}
	f := fields{slog.String("http_method", r.req.HTTPMethod), slog.String("path", r.req.Path), slog.String("upstream", r.req.Upstream)}
	if r.req.Key == proxy.KeyWithheld {
		r.write(slog.LevelWarn, "the route's key was kept from a request that is no model call", f)
	} else {
		r.write(slog.LevelInfo, "the route's key was used for a request that is no model call", f)
	}
}

func (r *requestLog) ended(res *requestResult) {
	level := slog.LevelInfo
	switch {
	case res.Stack != "":
		level = slog.LevelError
	case res.Outcome == proxy.OutcomeRefused:
		level = slog.LevelWarn // a failed request has had its warning, with its decision
	case res.Outcome == proxy.OutcomeComplete && !r.isInference():
		level = slog.LevelDebug
	}
	if r.t.log.Enabled(r.ctx, level) {
		r.write(level, "request "+string(res.Outcome), r.resultFields(res))
	}
}

func (r *requestFacts) resultFields(res *requestResult) fields {
	var failure recovery.Failure
	if res.Failure != nil {
		failure = *res.Failure
	}
	count := func(key string, n int64) slog.Attr { return when(n > 0, slog.Int64(key, n)) }
	usd, priced := costOf(res.Result)
	resumed := res.Method != proxy.MethodOriginal
	return fields{
		when(res.Status != 0, slog.Int("status", res.Status)),
		slog.Duration("duration", res.End.Sub(r.req.Start)),
		when(res.FirstChunk > 0, slog.Duration("first_chunk", res.FirstChunk)),
		count("retries", int64(res.Retries)),
		count("resumes", int64(res.Resumes)),
		when(resumed, slog.String("method", string(res.Method))),
		slog.String("seam", string(res.Seam)),
		when(res.Recovering > 0, slog.Duration("recovering", res.Recovering)),
		slog.String("finish_reason", res.FinishReason),
		count("input_tokens", res.Usage.Input),
		count("output_tokens", res.Usage.Output),
		count("extra_tokens", res.Extra.Input+res.Extra.Output),
		when(priced, dollars(usd)),
		slog.String("reason", string(res.reason)),
		slog.String("cause", string(failure.Cause)),
		slog.String("error", failure.Message),
		slog.String("stack", res.Stack),
		when(res.Injected, slog.Bool("injected", true)),
		when(r.req.Resend, slog.Bool("resend", true)),
		slog.String("upstream_request_id", res.requestID),
	}.present()
}

func (r *requestLog) write(level slog.Level, message string, f fields) {
	r.t.write(r.ctx, level, message, f, fields{
		slog.String("route", r.req.Route),
		slog.String("model", r.req.Model),
		slog.String("conversation", r.req.Conversation),
		slog.String("trace_id", r.traceID),
	}.present())
}

// write logs without the logger's look-up of its caller, which nobody reads.
func (t *Telemetry) write(ctx context.Context, level slog.Level, message string, own, where fields) {
	if !t.log.Enabled(ctx, level) {
		return
	}
	record := slog.NewRecord(time.Now(), level, message, 0)
	record.AddAttrs(own...)
	record.AddAttrs(where...)
	_ = t.log.Handler().Handle(ctx, record) // the handlers only queue, and count what they lose
}
