// Package price works out what a model call costs, in US dollars.
//
// table.tsv holds the data of pydantic's genai-prices, under table.LICENSE.
// update.py rewrites it.
package price

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// An Override is a price from the configuration.
type Override struct {
	// Model is a name, or the start of one and then a star. Case is ignored. NAME@TIER is for that tier alone.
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
	found map[[2]string]listing
}

// A Send is what one request to a model is priced by.
type Send struct {
	Host string
	At   time.Time
	// Asked is the model's name in the request, and Served that in the answer.
	Asked, Served string
	// Tier is the speed or service tier, and InRegion whether inference was kept to one at a premium.
	Tier     string
	InRegion bool
	Tokens   Tokens
}

// A Quote is the price of a send.
type Quote struct {
	Parts
	// ReadRate is what one token costs when it is read from the cache.
	ReadRate float64
	// Dearest means that the model has no price, so that its maker's dearest was taken.
	// Estimated means that some rate is a guess, which errs on the high side.
	Dearest, Estimated bool
}

// These stand in for rates that the table lacks. Each is the highest that a provider has published.
const (
	dearestSearches     = 35
	dearestFileSearches = 2.5
	regionPremium       = 1.1
)

func dearestPremium(tier string) float64 {
	switch tier {
	case "priority":
		return 2.5
	case "fast", "ultrafast":
		return 6
	}
	return 1
}

// Vertex AI asks a premium outside its global endpoint, for Claude from 4.5 on.
var (
	vertexRegion = regexp.MustCompile(`-aiplatform\.googleapis\.com|^aiplatform\.\w+\.rep\.`)
	earlyClaude  = regexp.MustCompile(`claude-(3|[a-z]+-4(-[01])?(@|-20|$))`)
)

// Price returns what a send costs, unless neither its model nor its maker is known.
func (l *List) Price(s Send) (q Quote, known bool) {
	listed := l.listing(s)
	rates, known := listed.rates(s, s.Tier)
	premium := 1.0
	if !known {
		premium = dearestPremium(s.Tier)
		rates, known = listed.rates(s, "")
	}
	if !known || rates.Output == nil && s.Tokens.Output > 0 {
		if listed.dearest == nil {
			return Quote{}, false
		}
		rates, q.Dearest = *listed.dearest, true
	}
	t := s.Tokens
	q.Estimated = q.Dearest || premium > 1 || t.Images+t.Containers > 0 || t.Searches > 0 && rates.Searches == 0
	rates.Searches = cmp.Or(rates.Searches, cmp.Or(listed.dearest, new(Rates)).Searches, dearestSearches)
	rates.FileSearches = cmp.Or(rates.FileSearches, dearestFileSearches)
	if s.InRegion || strings.Contains(s.Asked, "claude") && vertexRegion.MatchString(s.Host) && !earlyClaude.MatchString(s.Asked) {
		premium *= regionPremium
	}
	q.Parts, q.ReadRate = rates.cost(t, premium), premium*rates.rate(rates.CacheRead)/1e6
	return q, true
}

func (l listing) rates(s Send, tier string) (Rates, bool) {
	for _, t := range slices.Backward(l.tariffs) {
		if t.Tier == tier && t.applies(s.At, s.Tokens.Input) {
			return t.Rates, true
		}
	}
	return Rates{}, false
}

// Knows reports whether a model, by the answer's name or the request's, has a price of its own at host, and whether its maker's can stand in.
func (l *List) Knows(host string, names ...string) (own, makers bool) {
	listed := l.listing(Send{Host: host, Served: names[0], Asked: names[len(names)-1]})
	return len(listed.tariffs) > 0, listed.dearest != nil
}

func (l *List) listing(s Send) (found listing) {
	names := []string{strings.ToLower(s.Served), strings.ToLower(s.Asked)}
	if bedrockID.MatchString(names[1]) { // only the request says whether the profile is global
		slices.Reverse(names)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	for _, name := range names {
		listed := l.lookUp(strings.ToLower(s.Host), name)
		if found.dearest = cmp.Or(found.dearest, listed.dearest); len(found.tariffs) == 0 {
			found.tariffs = listed.tariffs
		}
	}
	if i := slices.IndexFunc(l.Overrides, func(o Override) bool { return slices.ContainsFunc(names, o.matches) }); i >= 0 {
		found.tariffs = []tariff{{Rates: l.Overrides[i].Rates}}
	}
	for _, o := range l.Overrides {
		if model, forTier := strings.CutSuffix(o.Model, "@"+s.Tier); forTier && slices.ContainsFunc(names, Override{Model: model}.matches) {
			found.tariffs = []tariff{{Rates: o.Rates, Tier: s.Tier}}
		}
	}
	return found
}

func (l *List) lookUp(host, name string) listing {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := [2]string{host, name}
	found, ok := l.found[key]
	if !ok {
		if l.found == nil || len(l.found) == maxRemembered {
			l.found = map[[2]string]listing{}
		}
		found = lookUp(host, name)
		l.found[key] = found
	}
	return found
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
