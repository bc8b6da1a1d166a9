package telemetry

import (
	"cmp"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

// requestMetrics counts a request.
type requestMetrics struct {
	*requestFacts
	all   *metrics
	model string // as a label

	pending  *proxy.Decision // a recovery whose own send is not over yet
	injected bool            // a drill cut one of the attempts
}

func (r *requestMetrics) labels(injected bool, more ...attribute.KeyValue) metric.MeasurementOption {
	attrs := make([]attribute.KeyValue, 0, 3+len(more))
	attrs = append(attrs, label("route", r.req.Route), label("model", r.model), attribute.Bool("injected", injected))
	return labels(append(attrs, more...)...)
}

func (r *requestMetrics) countActive(change int64) {
	r.all.active.Add(r.ctx, change, labels(label("route", r.req.Route)))
}

func (r *requestMetrics) attempted(a *proxy.Attempt) {
	m := r.all
	r.injected = r.injected || a.Injected
	cause := "none"
	if a.Failure != nil {
		cause = string(a.Failure.Cause)
		r.settleRecovery("failed")
	}
	m.attempts.Add(r.ctx, 1, r.labels(a.Injected, label("upstream", a.Upstream), label("cause", cause)))
	if a.Seam != "" {
		m.seams.Add(r.ctx, 1, r.labels(r.injected, label("method", a.Method), label("seam", a.Seam)))
	}
}

func (r *requestMetrics) decided(d *proxy.Decision) {
	if d.Action != recovery.GiveUp {
		r.pending = d
	}
}

// settleRecovery counts the recovery under way, if any. Each is counted once,
// by its own send: a retry that is cut and then resumed did not succeed.
func (r *requestMetrics) settleRecovery(outcome string) {
	if d := r.pending; d != nil {
		r.all.recoveries.Add(r.ctx, 1, r.labels(d.Failed.Injected, label("upstream", d.Failed.Upstream),
			label("kind", d.Action), label("method", d.Next), label("cause", d.Failure.Cause), label("outcome", outcome)))
		r.pending = nil
	}
}

func (r *requestMetrics) ended(res *requestResult) {
	m, spent := r.all, res.spent
	r.countActive(-1)
	switch res.Outcome {
	case proxy.OutcomeComplete, proxy.OutcomeRecovered:
		r.settleRecovery("succeeded")
	case proxy.OutcomeFailed:
		r.settleRecovery("failed")
	case proxy.OutcomeCancelled, proxy.OutcomeRefused:
		r.settleRecovery("cancelled")
	}
	method := label("method", cmp.Or(res.Method, proxy.MethodOriginal))
	m.requests.Add(r.ctx, 1, r.labels(res.Injected, label("outcome", res.Outcome), method))
	if res.Failure != nil {
		m.failures.Add(r.ctx, 1, r.labels(res.Injected, label("upstream", res.upstream),
			label("reason", cmp.Or(string(res.reason), "refused")), label("cause", res.Failure.Cause)))
	}
	if res.Recovering > 0 {
		m.recovering.Record(r.ctx, res.Recovering.Seconds(), r.labels(res.Injected, method))
	}
	r.countExtra(res, method)

	if !r.isInference() {
		return
	}
	r.countInference(res)
	r.countCost(res)
	m.overhead.Record(r.ctx, spent.Sidecar.Seconds())
	if !r.req.Side { // side requests run beside the agent's work, and do not lengthen it
		m.spend(r.ctx, "model", spent.Model)
		m.spend(r.ctx, "recovery", spent.Recovery)
		m.spend(r.ctx, "sidecar", spent.Sidecar)
		m.spend(r.ctx, "agent_reading", spent.Reading)
	}
}

// countExtra counts in kinds that do not overlap, since each has its own price.
func (r *requestMetrics) countExtra(res *requestResult, method attribute.KeyValue) {
	add := func(kind string, n int64) {
		if n > 0 {
			r.all.extraTokens.Add(r.ctx, n, r.labels(res.Injected, method, label("type", kind)))
		}
	}
	add("input", res.Extra.Input-res.Extra.CacheRead-res.Extra.CacheWrite)
	add("cache_read", res.Extra.CacheRead)
	add("cache_write", res.Extra.CacheWrite)
	add("output", res.Extra.Output)
}

// countCost never counts an unknown cost as zero: such a request is counted apart.
func (r *requestMetrics) countCost(res *requestResult) {
	m := r.all
	if b := res.CacheBreak; b != nil {
		cause := r.labels(res.Injected, label("cause", b.Cause))
		m.cacheBreaks.Add(r.ctx, 1, cause)
		m.cacheBreakCost.Add(r.ctx, b.USD, cause)
	}
	if !res.Usage.Priced {
		if res.Usage.Input+res.Usage.Output+res.Extra.Input > 0 {
			m.unpriced.Add(r.ctx, 1, r.labels(res.Injected))
		}
		return
	}
	add := func(on string, usd float64) {
		if usd > 0 {
			m.cost.Add(r.ctx, usd, r.labels(res.Injected, label("spent_on", on)))
		}
	}
	add("answers", res.Usage.CostUSD)
	add("recovery", res.Extra.CostUSD)
}

func (r *requestMetrics) countInference(res *requestResult) {
	m := r.all
	attrs := append(make([]attribute.KeyValue, 0, 6),
		label("gen_ai.operation.name", r.req.Operation), label("gen_ai.provider.name", r.provider), label("gen_ai.request.model", r.model))
	attrs = append(attrs, server(res.upstream)...)
	call := labels(attrs...)

	ending := call
	if res.Failure != nil {
		ending = labels(append(slices.Clone(attrs), label("error.type", res.Failure.Cause))...)
	}
	m.duration.Record(r.ctx, res.End.Sub(r.req.Start).Seconds(), ending)
	if r.req.Stream && res.FirstChunk > 0 {
		m.firstChunk.Record(r.ctx, res.FirstChunk.Seconds(), call)
		m.longestGap.Record(r.ctx, res.LongestGap.Seconds(), call)
	}

	tokens := labels(append(attrs, label("gen_ai.token.modality", "unknown"))...)
	add := func(counter metric.Int64Counter, n int64, with metric.AddOption) {
		if n > 0 {
			counter.Add(r.ctx, n, with)
		}
	}
	add(m.input, res.Usage.Input, tokens)
	add(m.cacheRead, res.Usage.CacheRead, tokens)
	add(m.cacheWrite, res.Usage.CacheWrite, tokens)
	add(m.output, res.Usage.Output, tokens)
	add(m.reasoning, res.Usage.Reasoning, call)
}
