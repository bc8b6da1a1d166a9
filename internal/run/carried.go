package run

import (
	"cmp"
	"slices"
)

// maxCarried is how many of a conversation's results are followed, the largest first.
const maxCarried = 64

// A ResultCost is what a tool's result has cost as input, in all the calls whose prompts held it.
type ResultCost struct {
	ResultSize
	// Tokens is its share of the first such call's input.
	Tokens int64
	Calls  int
	USD    float64
}

type carriedResult struct {
	*ResultCost
	// message is the hash of the one that holds it, and at its index.
	message string
	at      int
}

// explain folds in an attempt's prompt.
func (h *History) explain(call *ModelCall, a *Attempt) {
	now, last, broke := h.prompts.apply(a)
	if now == nil {
		return
	}
	call.CacheBreak = broke
	if last != nil {
		now.carried = slices.DeleteFunc(now.locate(last.carried), func(c carriedResult) bool { return c.at < 0 })
	}
	t := a.Own()
	// Sizes are estimates, which the provider's count puts to scale.
	total := sizeOf(now.Tools) + sizeOf(now.System) + sizeOf(now.Messages)
	scale := float64(t.Input) / float64(max(total, 1))
	if now.Partial { // only the growth is the messages'
		scale = 1
		if last != nil {
			scale = float64(max(t.Input-last.attempt.Own().Total(), 0)) / float64(max(sizeOf(now.Messages), 1))
		}
	}
	fresh := 0
	for _, m := range a.Outline.Messages {
		for _, size := range m.Results {
			cost := &ResultCost{ResultSize: size, Tokens: int64(float64(size.Size) * scale)}
			h.ResultCosts = append(h.ResultCosts, cost)
			now.carried = append(now.carried, carriedResult{cost, m.Hash, fresh})
		}
		fresh += max(m.Repeat, 1)
	}
	// What was not cached is the prompt's end, so the newest results take their share of it first.
	uncached := t.Input - t.CacheRead
	for i, at := len(now.carried)-1, len(now.Messages); i >= 0; i-- {
		c := now.carried[i]
		if !now.Partial && c.at < at {
			uncached, at = uncached-int64(float64(sizeOf(now.Messages[c.at+1:at]))*scale), c.at
		}
		paid := min(max(uncached, 0), c.Tokens)
		if c.Calls, uncached = c.Calls+1, uncached-paid; a.Parts != nil {
			c.USD += a.paidFor(paid) + float64(c.Tokens-paid)*a.ReadRate
		}
	}
	for len(now.carried) > maxCarried {
		smallest := slices.MinFunc(now.carried, func(a, b carriedResult) int { return cmp.Compare(a.Tokens, b.Tokens) })
		now.carried = slices.DeleteFunc(now.carried, func(c carriedResult) bool { return c == smallest })
	}
}

// locate finds the results' messages in this prompt. One that is gone gets the index -1.
func (p *lastPrompt) locate(results []carriedResult) []carriedResult {
	for i := range results {
		c := &results[i]
		if !p.Partial && (c.at >= len(p.Messages) || p.Messages[c.at].Hash != c.message) {
			c.at = slices.IndexFunc(p.Messages, func(m Part) bool { return m.Hash == c.message })
		}
	}
	return results
}
