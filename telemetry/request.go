package telemetry

import (
	"context"
	"log/slog"
	"strings"

	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

type requests struct{ *Telemetry }

// requestFacts are what every surface says of a request. They do not change once it has its trace.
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
	spent  TimeSplit
	reason recovery.Reason
	// upstream and requestID are those of the last attempt.
	upstream, requestID string
}

// request hands each record of one request to every surface. Each of those keeps its own state.
type request struct {
	requestFacts
	requestResult requestResult

	log     requestLog
	spans   requestSpans
	metrics requestMetrics
	issues  requestIssues
	recent  *recent
	listed  []*Recovery
}

func (o requests) Begin(req proxy.Request) proxy.Recorder {
	r := &request{requestFacts: requestFacts{req: req, provider: ProviderOf(&req)}, requestResult: requestResult{upstream: req.Upstream}, recent: &o.recent}
	r.log = requestLog{requestFacts: &r.requestFacts, t: o.Telemetry}
	r.spans = requestSpans{requestFacts: &r.requestFacts, t: o.Telemetry}
	r.metrics = requestMetrics{requestFacts: &r.requestFacts, all: o.metrics, model: o.metrics.models.of(req.Model)}
	r.issues = requestIssues{requestFacts: &r.requestFacts, t: o.Telemetry}

	return r
}

// Place says where the request's span belongs. With no trace id that is the latest turn, and in a joined trace the agent's span.
// A request that is not placed has a trace of its own, unless the agent sent one.
func (r *request) Place(at Place, joined bool) { r.spans.place, r.spans.joined = &at, joined }

// Show puts what was said on the request's span.
func (r *request) Show(c Content) { r.spans.content = c }

// TraceID opens the request, whose place is settled by now.
func (r *request) TraceID() string {
	if r.span == nil {
		r.span = r.spans.start()
		r.ctx, r.traceID = trace.ContextWithSpan(context.Background(), r.span), r.span.SpanContext().TraceID().String()
		r.metrics.countActive(1)
		r.log.began()
	}
	return r.traceID
}

func (r *request) Sending(a proxy.Attempt) {
	r.TraceID()
	r.spans.sending(&a)
}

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
	r.TraceID()
	end := &r.requestResult
	end.Result, end.spent = &res, SplitTime(r.req.Start, &res)
	r.spans.ended(end)
	r.metrics.ended(end)
	r.log.ended(end)
	r.issues.ended(end)
	r.recent.settle(r.listed, res.Outcome)
}

// costOf returns what all the attempts of a request cost, if that is known.
func costOf(res *proxy.Result) (usd float64, known bool) {
	return res.Usage.CostUSD + res.Extra.CostUSD, res.Usage.Priced
}

// isInference is whether the GenAI conventions cover the request.
func (s *requestFacts) isInference() bool {
	return s.req.Operation != "" && s.req.Operation != "count_tokens"
}

// ProviderOf returns gen_ai.provider.name. The conventions ask for the flavour
// of the API where the real provider is unknown.
func ProviderOf(req *proxy.Request) string {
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
