// Package price works out what a model call costs, in US dollars.
//
// table.tsv holds the data of pydantic's genai-prices, under table.LICENSE.
// update.py rewrites it.
package price

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// Tokens counts what one send is billed for.
type Tokens struct {
	// Input includes CacheRead and CacheWrite, and CacheWrite includes CacheWrite1h.
	Input        int64 `json:"input,omitempty"`
	Output       int64 `json:"output,omitempty"`
	CacheRead    int64 `json:"cache_read,omitempty"`
	CacheWrite   int64 `json:"cache_write,omitempty"`
	CacheWrite1h int64 `json:"cache_write_1h,omitempty"`
	Searches     int64 `json:"searches,omitempty"`
}

// Total counts cached tokens in full, like any other.
func (t Tokens) Total() int64 { return t.Input + t.Output }

// Plus returns the sum.
func (t Tokens) Plus(u Tokens) Tokens {
	return Tokens{t.Input + u.Input, t.Output + u.Output, t.CacheRead + u.CacheRead,
		t.CacheWrite + u.CacheWrite, t.CacheWrite1h + u.CacheWrite1h, t.Searches + u.Searches}
}

// Minus returns the difference.
func (t Tokens) Minus(u Tokens) Tokens {
	return t.Plus(Tokens{-u.Input, -u.Output, -u.CacheRead, -u.CacheWrite, -u.CacheWrite1h, -u.Searches})
}

// Rates are dollars for a million tokens. A cache rate that is nil falls back:
// a one-hour write to a write, and a write or a read to Input.
type Rates struct {
	Input        float64  `json:"input"`
	Output       *float64 `json:"output"`
	CacheRead    *float64 `json:"cache_read"`
	CacheWrite   *float64 `json:"cache_write"`
	CacheWrite1h *float64 `json:"cache_write_1h"`
	// Searches and Requests are dollars for a thousand.
	Searches float64 `json:"searches"`
	Requests float64 `json:"requests"`
}

func (r Rates) cost(t Tokens) (usd float64, known bool) {
	if r.Output == nil && t.Output > 0 {
		return 0, false
	}
	rate := func(choices ...*float64) float64 { return *cmp.Or(append(choices, &r.Input)...) }
	millions := float64(max(t.Input-t.CacheRead-t.CacheWrite, 0))*r.Input +
		float64(t.CacheRead)*rate(r.CacheRead) +
		float64(max(t.CacheWrite-t.CacheWrite1h, 0))*rate(r.CacheWrite) +
		float64(t.CacheWrite1h)*rate(r.CacheWrite1h, r.CacheWrite) +
		float64(t.Output)*rate(r.Output)
	return millions/1e6 + (float64(t.Searches)*r.Searches+r.Requests)/1e3, true
}

// An Override is a price from the configuration.
type Override struct {
	// Model is a name, or the start of one and then a star. Case is ignored.
	Model string
	Rates
}

func (o Override) matches(model string) bool {
	if prefix, open := strings.CutSuffix(strings.ToLower(o.Model), "*"); open {
		return strings.HasPrefix(model, prefix)
	}
	return strings.EqualFold(o.Model, model)
}

// maxRemembered bounds the look-ups that are kept, since an agent chooses the names.
const maxRemembered = 256

// A List prices calls by its overrides, and else by the built-in table. It is
// safe for concurrent use, and its zero value has no overrides.
type List struct {
	// Overrides are tried in order.
	Overrides []Override

	mu    sync.Mutex
	found map[[2]string][]tariff
}

// Cost prices one send to host, at a time. models are the names that the model
// goes by, the most exact first: the answer's, then the request's.
func (l *List) Cost(host string, at time.Time, t Tokens, models ...string) (usd float64, known bool) {
	for _, tariff := range slices.Backward(l.tariffs(host, models)) {
		if tariff.applies(at, t.Input) {
			return tariff.cost(t)
		}
	}
	return 0, false
}

// Knows reports whether model has a price at host.
func (l *List) Knows(host, model string) bool { return len(l.tariffs(host, []string{model})) > 0 }

func (l *List) tariffs(host string, models []string) []tariff {
	for _, o := range l.Overrides {
		if slices.ContainsFunc(models, func(m string) bool { return o.matches(strings.ToLower(m)) }) {
			return []tariff{{Rates: o.Rates}}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, model := range models {
		if model == "" {
			continue
		}
		key := [2]string{host, model}
		found, ok := l.found[key]
		if !ok {
			if l.found == nil || len(l.found) == maxRemembered {
				l.found = map[[2]string][]tariff{}
			}
			found = lookUp(strings.ToLower(host), strings.ToLower(model))
			l.found[key] = found
		}
		if len(found) > 0 {
			return found
		}
	}
	return nil
}

// Dollars writes a sum with enough digits that a small one does not look free.
func Dollars(usd float64) string {
	switch {
	case usd == 0 || usd >= 1:
		return fmt.Sprintf("$%.2f", usd)
	case usd < 0.00005:
		return "<$0.0001"
	}
	return fmt.Sprintf("$%.4f", usd)
}
