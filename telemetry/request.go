package telemetry

import (
	"context"
	"log/slog"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry/internal/turns"
)

type requests struct{ *Telemetry }

// requestFacts are what every surface says of a request. They do not change once Begin has returned.
type requestFacts struct {
	req      proxy.Request
	provider string
	ctx      context.Context // holds span
	span     trace.Span
	traceID  string
}

// A requestResult is a request's result, with what only its earlier records told.
type requestResult struct {
	*proxy.Result
	spent  turns.TimeSplit
	reason recovery.Reason
	// upstream and requestID are those of the last attempt.
	upstream, requestID string
}

// request hands each record of one request to every surface. Each of those keeps its own state.
type request struct {
	requestFacts
	requestResult requestResult
	turn          turns.Call

	log     requestLog
	spans   requestSpans
	metrics requestMetrics
	issues  requestIssues
	recent  *recent
	listed  []*Recovery
}

func (o requests) Begin(req proxy.Request) proxy.Recorder {
	r := &request{requestFacts: requestFacts{req: req, provider: providerOf(&req)}, requestResult: requestResult{upstream: req.Upstream}, recent: &o.recent}
	r.log = requestLog{requestFacts: &r.requestFacts, t: o.Telemetry}
	r.spans = requestSpans{requestFacts: &r.requestFacts, tracer: o.tracer}
	r.metrics = requestMetrics{requestFacts: &r.requestFacts, all: o.metrics, model: o.metrics.models.of(req.Model)}
	r.issues = requestIssues{requestFacts: &r.requestFacts, t: o.Telemetry}

	parent := context.Background()
	if o.readsTraceparent && req.Traceparent != "" {
		parent = propagation.TraceContext{}.Extract(parent, propagation.MapCarrier{"traceparent": req.Traceparent, "tracestate": req.Tracestate})
	}
	r.turn = o.turns.Join(parent, &r.req, r.provider)
	r.ctx, r.span = r.spans.start(r.turn.Parent, o.agent)
	r.traceID = r.span.SpanContext().TraceID().String()

	anchor := trace.SpanContextFromContext(r.turn.Parent)
	if !anchor.IsValid() {
		anchor = r.span.SpanContext()
	}
	o.spanParents.remember(anchor)
	r.metrics.countActive(1)
	r.log.began()
	return r
}

func (r *request) TraceID() string { return r.traceID }

func (r *request) Sending(a proxy.Attempt) { r.spans.sending(&a) }

func (r *request) Progressed(a proxy.Attempt) { r.spans.progressed(&a) }

func (r *request) Attempted(a proxy.Attempt) {
	r.requestResult.upstream, r.requestResult.requestID = a.Upstream, a.RequestID
	r.spans.attempted(&a)
	r.metrics.attempted(&a)
}

func (r *request) Decided(d proxy.Decision) {
	r.requestResult.reason = d.Reason
	message, f := decisionMessage(&d), decisionFields(&d)
	r.log.write(slog.LevelWarn, message, f)
	r.spans.decided(&d, f)
	r.metrics.decided(&d)
	r.issues.decided(&d, message, f)
	r.listed = append(r.listed, r.recent.add(&r.requestFacts, &d))
}

func (r *request) Waited(w proxy.Wait) { r.spans.waited(&w) }

func (r *request) Ended(res proxy.Result) {
	end := &r.requestResult
	end.Result, end.spent = &res, turns.SplitTime(r.req.Start, &res)
	r.spans.ended(end)
	r.metrics.ended(end)
	r.log.ended(end)
	r.issues.ended(end)
	r.recent.settle(r.listed, res.Outcome)
	r.turn.End(&res, end.spent)
}

// costOf returns what all the attempts of a request cost, if that is known.
func costOf(res *proxy.Result) (usd float64, known bool) {
	return res.Usage.CostUSD + res.Extra.CostUSD, res.Usage.Priced
}

// isInference is whether the GenAI conventions cover the request.
func (s *requestFacts) isInference() bool {
	return s.req.Operation != "" && s.req.Operation != "count_tokens"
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
