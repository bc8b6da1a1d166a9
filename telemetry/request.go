package telemetry

import (
	"context"
	"log/slog"
	"strings"

	"github.com/getsentry/sentry-go"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry/internal/turns"
)

type requests struct{ *Telemetry }

// request hands each record of one request to every surface.
type request struct {
	t        *Telemetry
	req      proxy.Request
	provider string
	model    string // as a metric label
	call     turns.Call

	ctx     context.Context // holds span
	span    trace.Span
	traceID string
	attempt attemptSpan

	last        proxy.Attempt   // the latest that is over
	pending     *proxy.Decision // a recovery whose own send is not over yet
	reason      recovery.Reason
	injected    bool // a drill cut one of the attempts
	breadcrumbs []*sentry.Breadcrumb
	listed      []*Recovery
}

func (o requests) Begin(req proxy.Request) proxy.Recorder {
	r := &request{t: o.Telemetry, req: req, provider: providerOf(&req), model: o.metrics.models.of(req.Model)}
	r.last.Upstream = req.Upstream

	parent := context.Background()
	if o.readsTraceparent && req.Traceparent != "" {
		parent = propagation.TraceContext{}.Extract(parent, propagation.MapCarrier{"traceparent": req.Traceparent, "tracestate": req.Tracestate})
	}
	r.call = o.turns.Join(parent, &r.req, r.provider)
	r.startSpan()
	r.traceID = r.span.SpanContext().TraceID().String()

	anchor := trace.SpanContextFromContext(r.call.Parent)
	if !anchor.IsValid() {
		anchor = r.span.SpanContext()
	}
	o.anchors.remember(anchor)
	r.countActive(1)
	r.logKeyUse()
	return r
}

func (r *request) TraceID() string { return r.traceID }

func (r *request) Sending(a proxy.Attempt) { r.startAttemptSpan(&a) }

func (r *request) Progressed(a proxy.Attempt) { r.drawProgress(&a) }

func (r *request) Attempted(a proxy.Attempt) {
	r.last, r.injected = a, r.injected || a.Injected
	r.describeAttempt(&a)
	r.countAttempt(&a)
}

func (r *request) Decided(d proxy.Decision) {
	if r.reason = d.Reason; d.Action != recovery.GiveUp {
		r.pending = &d
	}
	message, f := decisionMessage(&d), decisionFields(&d)
	r.log(slog.LevelWarn, message, f)
	r.drawDecision(&d, f)
	r.reportDecision(&d, message, f)
	r.listed = append(r.listed, r.t.recent.add(r, &d))
}

func (r *request) Waited(w proxy.Wait) { r.drawWait(&w) }

func (r *request) Ended(res proxy.Result) {
	spent := turns.Divide(r.req.Start, &res)
	r.endSpan(&res, spent)
	r.countResult(&res, spent)
	r.logResult(&res)
	if res.Outcome == proxy.OutcomeRefused && res.Failure != nil {
		r.reportRefusal(&res)
	}
	r.t.recent.settle(r.listed, res.Outcome)
	r.call.End(&res, spent)
}

// costOf returns what all the attempts of a request cost, if that is known.
func costOf(res *proxy.Result) (usd float64, known bool) {
	return res.Usage.CostUSD + res.Extra.CostUSD, res.Usage.Priced
}

// isInference is whether the GenAI conventions cover the request.
func (r *request) isInference() bool {
	return r.req.Operation != "" && r.req.Operation != "count_tokens"
}

// providerOf returns gen_ai.provider.name. The conventions ask for the flavour
// of the API where the real provider is unknown.
func providerOf(req *proxy.Request) string {
	switch req.Upstream {
	case "api.deepseek.com":
		return "deepseek"
	case "api.mistral.ai":
		return "mistral_ai"
	case "api.groq.com":
		return "groq"
	case "api.x.ai":
		return "x_ai"
	case "api.anthropic.com":
		return "anthropic"
	case "generativelanguage.googleapis.com":
		return "gcp.gemini"
	}
	host, _, _ := strings.Cut(req.Upstream, ":")
	switch {
	case strings.HasPrefix(host, "bedrock-") && (strings.Contains(host, ".amazonaws.com") || strings.HasSuffix(host, ".api.aws")):
		return "aws.bedrock"
	case strings.Contains(host, "aiplatform.") && strings.HasSuffix(host, ".googleapis.com"):
		return "gcp.vertex_ai"
	case strings.HasSuffix(host, ".openai.azure.com"), strings.HasSuffix(host, ".cognitiveservices.azure.com"):
		return "azure.ai.openai"
	case strings.HasSuffix(host, ".ai.azure.com"):
		return "azure.ai.inference"
	}
	switch req.Protocol {
	case proxy.ProtocolAnthropic:
		return "anthropic"
	case proxy.ProtocolGemini:
		return "gcp.gemini"
	case proxy.ProtocolMultiAgent:
		return "warp"
	default:
		return "openai"
	}
}
