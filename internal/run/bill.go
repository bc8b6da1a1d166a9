package run

import (
	"cmp"
	"iter"
	"maps"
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
	one := Bill{Tokens: a.Tokens, Estimated: a.Estimated, Guessed: a.Guessed}
	if a.Cost == nil {
		one.Unpriced = []string{a.Model}
	} else if one.Priced = *a.Cost; a.Dearest {
		one.Dearest = []string{a.Model}
	}
	*b = b.Plus(one)
}

// Plus returns the sum.
func (b Bill) Plus(c Bill) Bill {
	return Bill{
		Tokens: b.Tokens.Plus(c.Tokens), Estimated: b.Estimated || c.Estimated, Guessed: b.Guessed || c.Guessed,
		Priced: b.Priced + c.Priced, Unpriced: withNames(b.Unpriced, c.Unpriced), Dearest: withNames(b.Dearest, c.Dearest),
	}
}

func withNames(names, more []string) []string {
	for _, name := range more {
		if len(names) < maxUnpriced && !slices.Contains(names, name) {
			names = append(slices.Clip(names), name)
		}
	}
	return names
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
	// Models splits the bill. It is replaced and never changed, so a copy of the totals can share it.
	Models map[string]Bill `json:"models,omitempty"`
}

// maxModels bounds a summary, since an agent chooses the names. The rest are summed under one.
const maxModels = 32

// Add counts an attempt.
func (t *Totals) Add(a *Attempt) {
	t.Bill.Add(a)
	models := make(map[string]Bill, len(t.Models)+1)
	maps.Copy(models, t.Models)
	for model, part := range a.ByModel() {
		if _, listed := models[model]; !listed && len(models) >= maxModels {
			model = "(others)"
		}
		bill := models[model]
		bill.Add(part)
		models[model] = bill
	}
	t.Models = models
}

// ByModel splits an attempt among the model that was asked and those that it called on.
func (a *Attempt) ByModel() iter.Seq2[string, *Attempt] {
	return func(yield func(string, *Attempt) bool) {
		rest := *a
		for _, s := range a.Shares {
			if s.Model == "" || a.Parts == nil || a.Cost == nil {
				continue
			}
			rest.Tokens, rest.Parts, rest.Cost = rest.Tokens.Minus(s.Tokens), new(rest.Parts.Plus(-1, s.Parts)), new(*rest.Cost-s.Parts.Total())
			if !yield(s.Model, &Attempt{Model: s.Model, Tokens: s.Tokens, Parts: &s.Parts, Cost: new(s.Parts.Total()), Guessed: a.Guessed}) {
				return
			}
		}
		yield(cmp.Or(a.Model, a.Served), &rest)
	}
}
