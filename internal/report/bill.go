package report

import (
	"cmp"
	"math"
	"slices"
	"time"

	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
)

const (
	maxCostlyResults = 10
	// leastCostly keeps the results that are a line or two out of the list.
	leastCostly = 256
)

// A Bill explains a run's cost.
type Bill struct {
	Spending       Spending `json:"spending"`
	ByModel        []Share  `json:"by_model"`
	ByConversation []Share  `json:"by_conversation"`

	CacheBreaks   []CacheBreak   `json:"cache_breaks"`
	CostlyResults []CostlyResult `json:"costly_results"`
	// Context has the prompt's size at each call that is part of the agent's work.
	Context []ContextSize `json:"context"`
}

// Spending says where dollars went. Its members add up to the cost, or to the part of it that has a price.
type Spending struct {
	Input       float64 `json:"uncached_input_usd"`
	CacheWrites float64 `json:"cache_write_usd"`
	CacheReads  float64 `json:"cache_read_usd"`
	Output      float64 `json:"output_usd"`
	ServerTools float64 `json:"server_tools_usd"`
	// Discarded is all that failed attempts cost. Other is what a gateway has stated only as a sum.
	Discarded float64 `json:"discarded_usd"`
	Other     float64 `json:"other_usd"`
}

// A Share is what one model or one conversation has cost.
type Share struct {
	Name  string `json:"name"`
	Calls int    `json:"calls"`
	Usage
	Spending Spending `json:"spending"`

	bill run.Bill
	last *run.ModelCall
}

// A CacheBreak is a call that paid again for a prompt that should have been cached.
type CacheBreak struct {
	// Step is the one that the call led to, or 0. After is the last before it in its conversation.
	Step         int       `json:"step"`
	After        int       `json:"after_step"`
	Time         time.Time `json:"time"`
	Conversation string    `json:"conversation"`
	Cause        string    `json:"cause"`
	Detail       string    `json:"detail"`
	Tokens       int64     `json:"tokens"`
	// USD is what it cost beyond a cache read, or nil if the model has no price.
	USD *float64 `json:"usd"`
}

// A CostlyResult is a tool's result, and what it cost as input to the calls after it.
type CostlyResult struct {
	Step   int     `json:"step"`
	Tool   string  `json:"tool"`
	Gist   string  `json:"gist,omitempty"`
	Bytes  int     `json:"bytes"`
	Tokens int64   `json:"tokens"`
	Calls  int     `json:"calls"`
	USD    float64 `json:"usd"`
}

// A ContextSize is the input of one call.
type ContextSize struct {
	Time         time.Time `json:"time"`
	Conversation string    `json:"conversation"`
	Step         int       `json:"step,omitempty"`
	Tokens       int64     `json:"tokens"`
	Cached       int64     `json:"cached"`
}

// rounded drops the noise of binary fractions.
func rounded(usd float64) float64 { return math.Round(usd*1e10) / 1e10 }

func (s *Spending) add(a *run.Attempt, discarded bool) {
	p := cmp.Or(a.Parts, new(price.Parts))
	switch {
	case a.Cost == nil:
	case discarded:
		s.Discarded += *a.Cost
	default:
		s.Input, s.CacheWrites, s.CacheReads = s.Input+p.Input, s.CacheWrites+p.CacheWrite, s.CacheReads+p.CacheRead
		s.Output, s.ServerTools, s.Other = s.Output+p.Output, s.ServerTools+p.ServerTools, s.Other+*a.Cost-p.Total()
	}
}

func (s *Spending) parts() []*float64 {
	return []*float64{&s.Input, &s.CacheWrites, &s.CacheReads, &s.Output, &s.ServerTools, &s.Discarded, &s.Other}
}

func (s *Spending) round() {
	for _, usd := range s.parts() {
		*usd = max(rounded(*usd), 0)
	}
}

type shares map[string]*Share

func (all shares) add(name string, call *run.ModelCall, a *run.Attempt, discarded bool) {
	s := cmp.Or(all[name], &Share{Name: name})
	if all[name] = s; s.last != call {
		s.Calls, s.last = s.Calls+1, call
	}
	s.bill.Add(a)
	s.Spending.add(a, discarded)
}

func (all shares) dearestFirst() []Share {
	list := make([]Share, 0, len(all))
	for _, s := range all {
		s.Spending.round()
		s.Usage = usageOf(s.bill)
		list = append(list, *s)
	}
	slices.SortFunc(list, func(a, b Share) int { return cmp.Or(cmp.Compare(b.Priced, a.Priced), cmp.Compare(a.Name, b.Name)) })
	return list
}

// addBill needs the steps.
func (r *Report) addBill(h *run.History) {
	b := Bill{CacheBreaks: []CacheBreak{}, CostlyResults: []CostlyResult{}, Context: []ContextSize{}}
	ledTo := stepsByOrigin(h)
	models, conversations, lastStep := shares{}, shares{}, map[string]int{}
	for _, c := range h.Calls {
		var input price.Tokens
		for i, a := range c.Attempts {
			discarded := run.Wasted(c.Attempts, i)
			b.Spending.add(a, discarded)
			conversations.add(c.Conversation, c, a, discarded)
			for model, part := range a.ByModel() {
				models.add(model, c, part, discarded)
			}
			if a.Method != "cursor" && a.Tokens.Input > 0 && (input.Input == 0 || a.Outline != nil) {
				input = a.Own()
			}
		}
		if !c.Side && input.Input > 0 {
			b.Context = append(b.Context, ContextSize{c.Start, c.Conversation, ledTo[c], input.Input, input.CacheRead})
		}
		if broke := c.CacheBreak; broke != nil {
			shown := CacheBreak{ledTo[c], lastStep[c.Conversation], c.Start, c.Conversation, broke.Cause, broke.Detail, broke.Tokens, nil}
			if broke.Priced {
				shown.USD = new(rounded(broke.USD))
			}
			b.CacheBreaks = append(b.CacheBreaks, shown)
		}
		lastStep[c.Conversation] = cmp.Or(ledTo[c], lastStep[c.Conversation])
	}
	// What a summary knows of and the journal has lost belongs to no call.
	b.Spending.Other += h.Totals.Priced
	for _, s := range conversations {
		b.Spending.Other -= s.bill.Priced
	}
	b.Spending.round()
	slices.SortStableFunc(b.Context, func(a, b ContextSize) int { return a.Time.Compare(b.Time) })
	b.ByModel, b.ByConversation = models.dearestFirst(), conversations.dearestFirst()
	r.Bill = b
	r.addCostlyResults(h.ResultCosts)
}

func (r *Report) addCostlyResults(costs []*run.ResultCost) {
	costs = slices.DeleteFunc(slices.Clone(costs), func(c *run.ResultCost) bool { return c.Bytes < leastCostly })
	slices.SortStableFunc(costs, func(a, b *run.ResultCost) int {
		return cmp.Or(cmp.Compare(b.USD, a.USD), cmp.Compare(b.Tokens*int64(b.Calls), a.Tokens*int64(a.Calls)))
	})
	for _, c := range costs[:min(len(costs), maxCostlyResults)] {
		result := CostlyResult{Step: c.Step, Bytes: c.Bytes, Tokens: c.Tokens, Calls: c.Calls, USD: rounded(c.USD)}
		if i := slices.IndexFunc(r.Steps, func(s Step) bool { return s.Step == c.Step }); i >= 0 && c.Call >= 0 && c.Call < len(r.Steps[i].Calls) {
			result.Tool, result.Gist = r.Steps[i].Calls[c.Call].Name, r.Steps[i].Calls[c.Call].Gist
		}
		r.CostlyResults = append(r.CostlyResults, result)
	}
}

func stepsByOrigin(h *run.History) map[*run.ModelCall]int {
	ledTo := make(map[*run.ModelCall]int, len(h.Steps))
	for _, s := range h.Steps {
		ledTo[s.Origin] = s.Number
	}
	return ledTo
}
