package run

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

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
	Time time.Duration
}

// Any reports whether a limit is set.
func (l Limits) Any() bool { return l != Limits{} }

// warnShare is how much of a limit may be used without a warning.
const warnShare = 0.8

// A gauge is one limit, and how much of it is used.
type gauge struct {
	key       string
	used, max float64
	text      func(float64) string
	// billed is set for a limit that only the journal's attempts can count.
	billed bool
}

func (l Limits) gauges(t Totals) []gauge {
	if !l.Any() {
		return nil
	}
	counted := func(noun string) func(float64) string {
		return func(n float64) string { return humanize.Comma(int64(n)) + " " + noun }
	}
	return slices.DeleteFunc([]gauge{
		{"max_run_steps", float64(t.Steps), float64(l.Steps), counted("steps"), false},
		{"max_run_tokens", float64(t.Tokens.Total()), float64(l.Tokens), counted("tokens"), true},
		{"max_run_cost", t.Priced, l.Cost, price.Dollars, true},
		{"max_run_time", float64(t.Time), float64(l.Time), func(n float64) string { return time.Duration(n).Round(time.Second / 10).String() }, false},
	}, func(g gauge) bool { return g.max == 0 })
}

// past allows for the rounding in a sum of prices.
func (g gauge) past(share float64) bool { return g.used >= g.max*share*(1-1e-9) }

func (g gauge) flag() string { return "--" + strings.ReplaceAll(g.key, "_", "-") }

func (g gauge) alarm(kind telemetry.AlarmKind, verb string, t Totals) *telemetry.Alarm {
	used := g.text(g.used)
	if len(t.Dearest) > 0 && g.key == "max_run_cost" {
		used += fmt.Sprintf(" (with %q at its maker's dearest price; give its own with --prices)", t.Dearest[0])
	} else if (t.Estimated || t.Guessed) && g.billed {
		used += " (partly estimated)"
	}
	return &telemetry.Alarm{
		Kind: kind, Limit: g.key,
		Detail: fmt.Sprintf("the run %s its limit: it has used %s, and %s allows %s", verb, used, g.flag(), g.text(g.max)),
	}
}

// near returns a warning of a limit that has come near or counts by an estimate, unless this pod has given it.
func (l Limits) near(s *State) *telemetry.Alarm {
	if l.Cost > 0 && len(s.Totals.Dearest) > 0 && !slices.Contains(s.Pod.Warned, "prices") {
		return &telemetry.Alarm{Kind: telemetry.AlarmPriceEstimated, Limit: "prices", Detail: fmt.Sprintf(
			"model %q has no price, so --max-run-cost counts it at its maker's dearest, as an estimate; give its own with --prices", s.Totals.Dearest[0])}
	}
	for _, g := range l.gauges(s.Totals) {
		if g.past(warnShare) && !slices.Contains(s.Pod.Warned, g.key) {
			return g.alarm(telemetry.AlarmLimitNear, "is near", s.Totals)
		}
	}
	return nil
}

// spent returns why there may be no more model calls, or nil.
func (l Limits) spent(s *State) *telemetry.Alarm {
	for _, g := range l.gauges(s.Totals) {
		switch {
		case g.past(1):
			return g.alarm(telemetry.AlarmLimitReached, "has reached", s.Totals)
		case g.billed && s.Lost:
			return &telemetry.Alarm{Kind: telemetry.AlarmJournalDamaged, Limit: g.key, Detail: fmt.Sprintf(
				"%s cannot be kept, since part of the journal is lost: the run has used %s and an unknown amount more; "+
					"carry on without that limit, or in a new run with --from", g.flag(), g.text(g.used))}
		}
	}
	if l.Cost > 0 && len(s.Totals.Unpriced) > 0 {
		return unpriced(s.Totals.Unpriced[0])
	}
	return nil
}

// outOfSteps returns why there may be no more steps, or nil. The answer that
// passes one of the other limits keeps its step, since it has been paid for.
func (l Limits) outOfSteps(s *State) *telemetry.Alarm { return Limits{Steps: l.Steps}.spent(s) }

// Unpriced returns the error for a cost limit that cannot count a model.
func Unpriced(model string) error { return errors.New(unpriced(model).Detail) }

func unpriced(model string) *telemetry.Alarm {
	return &telemetry.Alarm{
		Kind: telemetry.AlarmPriceUnknown, Limit: "max_run_cost",
		Detail: fmt.Sprintf("--max-run-cost cannot be kept, since the price of model %q is unknown, as is its maker; give it with --prices, or use --max-run-tokens", model),
	}
}
