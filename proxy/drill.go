package proxy

import (
	"math/rand/v2"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/recovery"
)

// drill returns after how many events to cut the coming attempt, or 0 to leave it alone.
func (r *relay) drill() int {
	const earliest, spread = 2, 30
	h := &r.history
	if h.sends > 0 || h.budget.Used >= h.budget.Max || r.passthrough() || rand.Float64() >= r.proxy.opts.DrillShare {
		return 0
	}
	return earliest + rand.IntN(spread)
}

// cutForDrill fails the attempt in place of an event when the drill's moment
// has come, or the answer is about to end. It never cuts what cannot be recovered.
func (r *relay) cutForDrill(ev *dialect.Event) *failure {
	a := r.try
	if a.cutIn == 0 {
		return nil
	}
	if a.cutIn--; a.cutIn > 0 && ev.Ends == 0 {
		return nil
	}
	a.cutIn = 0
	f := transient(recovery.CauseReset, "the stream was cut on purpose, as a drill")
	if _, obstacle := r.nextPlan(f); obstacle != "" {
		return nil
	}
	a.Injected = true
	return f
}
