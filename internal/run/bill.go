package run

import (
	"slices"
	"time"

	"agent-sidecar/internal/run/price"
)

// A Bill sums attempts.
type Bill struct {
	Tokens price.Tokens `json:"tokens"`
	// Estimated is whether some of the tokens are.
	Estimated bool `json:"estimated,omitempty"`
	// Priced is the cost of the attempts that have a price, and Unpriced names the models of the others.
	Priced   float64  `json:"priced_usd"`
	Unpriced []string `json:"unpriced,omitempty"`
	// Dearest names the models that were counted at their maker's dearest price. Guessed is whether any rate is an estimate.
	Dearest []string `json:"dearest,omitempty"`
	Guessed bool     `json:"guessed,omitempty"`
}

// maxUnpriced is enough names for a message.
const maxUnpriced = 8

// Add counts an attempt.
func (b *Bill) Add(a *Attempt) {
	b.Tokens, b.Estimated = b.Tokens.Plus(a.Tokens), b.Estimated || a.Estimated
	if b.Guessed = b.Guessed || a.Guessed; a.Dearest {
		b.Dearest = withName(b.Dearest, a.Model)
	}
	if a.Cost != nil {
		b.Priced += *a.Cost
	} else {
		b.Unpriced = withName(b.Unpriced, a.Model)
	}
}

func withName(names []string, name string) []string {
	if len(names) == maxUnpriced || slices.Contains(names, name) {
		return names
	}
	return append(slices.Clip(names), name)
}

// Cost returns the whole cost, or nil if any part of it is unknown.
func (b Bill) Cost() *float64 {
	if len(b.Unpriced) > 0 {
		return nil
	}
	return &b.Priced
}

// Wasted reports whether the i-th attempt of a call was paid for in vain. One
// that a cursor read on from was not: its generation went on.
func Wasted(attempts []*Attempt, i int) bool {
	return attempts[i].Cause != "" && (i+1 == len(attempts) || attempts[i+1].Method != "cursor")
}

// Totals is what a run has used so far, across its pods.
type Totals struct {
	Steps int `json:"steps"`
	// Time leaves out that between pods. Restarts counts the agent's within them.
	Time     time.Duration `json:"time_ns,omitempty"`
	Restarts int           `json:"restarts,omitempty"`
	Bill
}
