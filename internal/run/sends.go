package run

import (
	"cmp"
	"slices"
	"time"

	"agent-sidecar/internal/run/price"
	"agent-sidecar/proxy"
)

const (
	// guessedOutput is what a send that a pod died in is taken to have generated.
	guessedOutput = 1000
	maxInFlight   = 256
)

// Sending notes a send, so that it is not free if the pod dies in it.
func (c *Call) Sending(a proxy.Attempt) {
	if c.Recorder.Sending(a); !c.billed() || a.Method == proxy.MethodCursor {
		return
	}
	a.End, a.Usage.Output = a.Start, min(cmp.Or(c.request.MaxTokens, guessedOutput), guessedOutput)
	c.run.record(Event{Time: a.Start, Sending: c.describe(a)})
}

// Attempted counts one send.
func (c *Call) Attempted(a proxy.Attempt) {
	c.requestID = a.RequestID
	if c.readPrompt(); c.billed() {
		entry := c.bill(a)
		c.attempts = append(c.attempts, entry)
		c.run.with(func(*State) []Event {
			// The first send that is billed has met the cache as the call before left it.
			if c.outline != nil && entry.Tokens.Input > 0 && (entry.counted() || a.Failure == nil) {
				entry.Outline, c.outline = c.run.prompts.shorten(c.outline, c.conversation), nil
				_, _, c.cacheBreak = c.run.prompts.apply(entry)
			}
			return []Event{{Time: a.End, Attempt: entry}}
		})
		if entry.Cost != nil {
			a.Usage.CostUSD, a.Usage.Priced = *entry.Cost, true
		}
	}
	c.Recorder.Attempted(a)
}

func tokensOf(u proxy.Usage) price.Tokens {
	return price.Tokens{
		Input: u.Input, CacheRead: u.CacheRead, CacheWrite: u.CacheWrite, CacheWrite1h: u.CacheWriteLong, AudioInput: u.AudioInput,
		Output: u.Output, AudioOutput: u.AudioOutput, ImageOutput: u.ImageOutput,
		Searches: u.Searches, FileSearches: u.FileSearches, Images: u.Images, Containers: u.Containers,
	}
}

func (c *Call) describe(a proxy.Attempt) *Attempt {
	entry := &Attempt{
		Call: c.number, Conversation: c.conversation, Start: a.Start.UTC(), Took: a.End.Sub(a.Start),
		Host: a.Upstream, Model: c.request.Model, Method: string(a.Method), Tier: a.Terms.Tier, InRegion: a.Terms.InRegion,
		Tokens: tokensOf(a.Usage), Estimated: a.Usage.Estimated,
	}
	if a.Model != entry.Model {
		entry.Served = a.Model
	}
	if a.Failure != nil {
		entry.Cause = string(a.Failure.Cause)
	}
	for _, s := range a.Shares {
		entry.Shares = append(entry.Shares, Share{Model: s.Model, Tokens: tokensOf(s.Usage)})
	}
	if a.Usage.Priced {
		entry.Cost = &a.Usage.CostUSD
	} else if entry.Tokens == (price.Tokens{}) {
		entry.Cost = new(0.0)
	}
	entry.price(c.run.opts.Prices)
	return entry
}

// price fills in the cost and its parts. A cost that is there already stands, and is shared out as the list would.
func (a *Attempt) price(list *price.List) {
	send := price.Send{Host: a.Host, At: a.Start, Asked: a.Model, Served: a.Served, Tier: a.Tier, InRegion: a.InRegion, Tokens: a.Own()}
	whole, known := list.Price(send)
	for i := range a.Shares {
		s, pass := &a.Shares[i], send
		if pass.Tokens = s.Tokens; s.Model != "" {
			pass.Asked, pass.Served, pass.Tier = s.Model, "", ""
		}
		q, ok := list.Price(pass)
		s.Parts, known = q.Parts, known && ok
		whole.Parts, whole.Dearest, whole.Estimated = whole.Plus(1, q.Parts), whole.Dearest || q.Dearest, whole.Estimated || q.Estimated
	}
	switch {
	case !known || whole.Total() == 0 && a.Cost != nil:
	case a.Cost == nil:
		a.Cost, a.Parts, a.ReadRate, a.Dearest, a.Guessed = new(whole.Total()), &whole.Parts, whole.ReadRate, whole.Dearest, whole.Estimated
	default:
		k := *a.Cost / whole.Total()
		a.Parts, a.ReadRate = new(price.Parts{}.Plus(k, whole.Parts)), k*whole.ReadRate
		for i := range a.Shares {
			a.Shares[i].Parts = price.Parts{}.Plus(k, a.Shares[i].Parts)
		}
	}
}

// reprice gives a stored attempt the price that it lacked, if the list has it now.
func (a *Attempt) reprice(list *price.List) {
	if own, _ := list.Knows(a.Host, a.Served, a.Model); a.Dearest && own {
		a.Cost = nil
	}
	if a.Cost == nil || a.Parts == nil && *a.Cost != 0 {
		a.price(list)
	}
}

func (c *Call) bill(a proxy.Attempt) *Attempt {
	entry := c.describe(a)
	if a.Method != proxy.MethodCursor {
		c.latest = *entry
		return entry
	}
	// A cursor reads on in the same generation, so at best it has a better count of it.
	before := c.latest
	if a.Usage.Input > 0 && !a.Usage.Estimated {
		c.latest = *entry
	}
	entry.Tokens, entry.Estimated = c.latest.Tokens.Minus(before.Tokens), false
	if entry.Cost, entry.Parts = nil, nil; c.latest.Cost != nil {
		entry.Cost = new(*c.latest.Cost - *cmp.Or(before.Cost, new(0.0)))
	}
	if c.latest.Parts != nil {
		entry.Parts = new(c.latest.Parts.Plus(-1, *cmp.Or(before.Parts, new(price.Parts))))
	}
	return entry
}

// sent notes that a call's send has begun, or with nil that it is over.
func (s *State) sent(call int, begun *Attempt) {
	s.InFlight = slices.DeleteFunc(s.InFlight, func(a *Attempt) bool { return a.Call == call })
	if begun != nil && len(s.InFlight) < maxInFlight {
		s.InFlight = append(s.InFlight, begun)
	}
}

// abandonSends counts the sends that a pod died in, as they were estimated.
func (s *State) abandonSends() {
	for _, a := range s.InFlight {
		s.Totals.Add(a)
		s.Invocations.bill(a)
	}
	s.InFlight = nil
}

// CountInFlight bills the sends that the newest pod has not ended, by their estimates.
// One that still seems to live may have been killed a moment ago.
func (h *History) CountInFlight(live bool) {
	for _, a := range h.InFlight {
		sent := *a
		if !live {
			sent.Cause = string(CauseSilent)
		}
		h.attempted(a.Start, &sent)
	}
	h.abandonSends()
}

func (h *History) attempted(at time.Time, a *Attempt) {
	call := h.call(Answer{Call: a.Call, Conversation: a.Conversation, Start: a.Start, Model: a.Model})
	call.Attempts, call.End = append(call.Attempts, a), at
	call.Bill.Add(a)
	h.explain(call, a)
}
