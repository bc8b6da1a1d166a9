package price

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"iter"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Each line of table is a kind, a tab and a JSON value. The kind is "source",
// "provider", or the id of the provider whose model the line describes. It is
// searched in place, so that prices nobody asks for take no memory.
//
//go:embed table.tsv
var table string

type provider struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// Makes matches the names of its own models, and Resells lists those whose prices it passes on.
	Makes   pattern  `json:"makes"`
	Resells []string `json:"resells"`
	// Dearest has the highest of each rate among its own models, or is nil.
	Dearest *Rates `json:"dearest"`
}

type model struct {
	Match pattern `json:"match"`
	// Of the Tariffs that apply, the last one holds.
	Tariffs []tariff `json:"tariffs"`
}

type tariff struct {
	Rates
	// Tier is a speed or a service tier, or "" for the standard.
	Tier string `json:"tier"`
	// Since is a date, and Hours two times of day, in UTC.
	Since string   `json:"since"`
	Hours []string `json:"hours"`
	// Above is the number of input tokens past which the whole request has these rates.
	Above int64 `json:"above"`
}

func (t tariff) applies(at time.Time, input int64) bool {
	if t.Above > 0 && input <= t.Above || t.Since != "" && at.UTC().Format(time.DateOnly) < t.Since {
		return false
	}
	if len(t.Hours) != 2 {
		return true
	}
	from, to, now := t.Hours[0], t.Hours[1], at.UTC().Format("15:04")
	if to < from {
		return now >= from || now < to
	}
	return now >= from && now < to
}

// A pattern matches a name that fits every expression of one of its lists. A leading ! negates.
type pattern [][]string

func (p pattern) matches(name string) bool {
	return slices.ContainsFunc(p, func(all []string) bool {
		return !slices.ContainsFunc(all, func(expression string) bool {
			expression, negated := strings.CutPrefix(expression, "!")
			return regexp.MustCompile(expression).MatchString(name) == negated
		})
	})
}

func rows[T string | provider | model](kind string) iter.Seq[T] {
	return func(yield func(T) bool) {
		for line := range strings.Lines(table) {
			if k, value, _ := strings.Cut(line, "\t"); k == kind {
				var row T
				_ = json.Unmarshal([]byte(value), &row) // a test reads every line
				if !yield(row) {
					return
				}
			}
		}
	}
}

// Source names the built-in table, and says how old it is.
func Source() string { return slices.Collect(rows[string]("source"))[0] }

var compactDate = regexp.MustCompile(`-(20\d\d)(\d\d)(\d\d)\b`)

// A listing is what the table says of a model at a host.
type listing struct {
	// tariffs is empty if the host's price is not known, and dearest nil if the maker is not.
	tariffs []tariff
	dearest *Rates
}

// lookUp takes a host that the table does not know for a gateway, which passes on the maker's price.
func lookUp(host, name string) (found listing) {
	providers := slices.Collect(rows[provider]("provider"))
	seller := slices.IndexFunc(providers, func(p provider) bool { return regexp.MustCompile(p.Host).MatchString(host) })
	if seller >= 0 {
		found.tariffs = providers[seller].tariffs(name)
	}
	// Gateways put a provider's name in front, and Bedrock a region's.
	for _, name := range slices.Compact([]string{name, name[strings.LastIndexByte(name, '/')+1:]}) {
		for _, p := range providers {
			makes := p.Makes.matches(name)
			if makes {
				found.dearest = cmp.Or(found.dearest, p.Dearest)
			}
			if seller < 0 && found.tariffs == nil && (makes || p.ID == "aws" && bedrockID.MatchString(name)) {
				found.tariffs = p.tariffs(name)
			}
		}
	}
	if seller >= 0 && providers[seller].ID == "openai" { // its names follow no pattern, and it sells no other maker's
		found.dearest = cmp.Or(found.dearest, providers[seller].Dearest)
	}
	return found
}

// bedrockID matches a name that begins with a profile's or a maker's, and a dot.
var bedrockID = regexp.MustCompile(`(^|/)[a-z-]+\.[a-z]`)

func (p provider) tariffs(name string) []tariff {
	for _, name := range slices.Compact([]string{name, compactDate.ReplaceAllString(name, "-$1-$2-$3")}) {
		for _, id := range append([]string{p.ID}, p.Resells...) {
			for m := range rows[model](id) {
				if m.Match.matches(name) {
					return m.Tariffs
				}
			}
		}
	}
	return nil
}
