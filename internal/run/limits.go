package run

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/telemetry"
)

// Limits bound what a run may use, in all its pods together. Zero is no limit.
type Limits struct {
	Steps int
	// Tokens counts input and output, and cached input in full.
	Tokens int64
	// Cost is in dollars.
	Cost float64
}

// Any reports whether a limit is set.
func (l Limits) Any() bool { return l != Limits{} }

// warnShare is how much of a limit may be used without a warning.
const warnShare = 0.8

// A gauge is one limit, and how much of it is used.
type gauge struct {
	flag      string
	used, max float64
	text      func(float64) string
}

func (l Limits) gauges(t journal.Totals) [3]gauge {
	counted := func(noun string) func(float64) string {
		return func(n float64) string { return humanize.Comma(int64(n)) + " " + noun }
	}
	return [...]gauge{
		{"max-run-steps", float64(t.Steps), float64(l.Steps), counted("steps")},
		{"max-run-tokens", float64(t.Tokens.Total()), float64(l.Tokens), counted("tokens")},
		{"max-run-cost", t.Priced, l.Cost, price.Dollars},
	}
}

// past allows for the rounding in a sum of prices.
func (g gauge) past(share float64) bool { return g.max > 0 && g.used >= g.max*share*(1-1e-9) }

func (g gauge) alarm(kind telemetry.AlarmKind, verb string, estimated bool) *telemetry.Alarm {
	used := g.text(g.used)
	if estimated && g.flag != "max-run-steps" {
		used += " (partly estimated)"
	}
	return &telemetry.Alarm{
		Kind: kind, Limit: strings.ReplaceAll(g.flag, "-", "_"),
		Detail: fmt.Sprintf("the run %s its limit: it has used %s, and --%s allows %s", verb, used, g.flag, g.text(g.max)),
	}
}

// A budget holds a run's totals against its limits.
type budget struct {
	limits Limits
	totals journal.Totals
	warned [3]bool
}

// apply counts an entry, and warns once of each limit that has come near.
func (b *budget) apply(e journal.Entry) (alarms []*telemetry.Alarm) {
	b.totals.Apply(e)
	if !b.limits.Any() {
		return nil
	}
	for i, g := range b.limits.gauges(b.totals) {
		if g.past(warnShare) && !b.warned[i] {
			b.warned[i] = true
			alarms = append(alarms, g.alarm(telemetry.AlarmLimitNear, "is near", b.totals.Estimated))
		}
	}
	return alarms
}

// spent returns why there may be no more model calls, or nil.
func (b *budget) spent() *telemetry.Alarm {
	if !b.limits.Any() {
		return nil
	}
	for _, g := range b.limits.gauges(b.totals) {
		if g.past(1) {
			return g.alarm(telemetry.AlarmLimitReached, "has reached", b.totals.Estimated)
		}
	}
	if b.limits.Cost > 0 && len(b.totals.Unpriced) > 0 {
		return unpriced(b.totals.Unpriced[0])
	}
	return nil
}

// outOfSteps returns why there may be no more steps, or nil. The answer that
// passes one of the other limits keeps its step, since it has been paid for.
func (b *budget) outOfSteps() *telemetry.Alarm {
	if b.limits.Steps > 0 && b.totals.Steps >= b.limits.Steps {
		return b.spent()
	}
	return nil
}

func unpriced(model string) *telemetry.Alarm {
	return &telemetry.Alarm{
		Kind: telemetry.AlarmPriceUnknown, Limit: "max_run_cost",
		Detail: fmt.Sprintf("--max-run-cost cannot be kept, since the price of model %q is unknown; give it with --prices, or use --max-run-tokens", model),
	}
}
