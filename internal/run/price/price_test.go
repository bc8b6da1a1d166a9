package price

import (
	"encoding/json"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)

func TestCost(t *testing.T) {
	const unknown = -1
	plain := Tokens{Input: 100_000, Output: 10_000}
	list := &List{Overrides: []Override{
		{"House-*", Rates{Input: 1, Output: new(2.0)}},
		{"local", Rates{Output: new(0.0)}},
		{"gpt-4o-mini", Rates{Input: 10, Output: new(10.0), CacheRead: new(0.0)}},
	}}
	for _, c := range []struct {
		name, host, models string
		tokens             Tokens
		hour               time.Duration
		want               float64
	}{
		{"list price", "api.anthropic.com", "claude-sonnet-4-5-20250929", plain, 0, 0.45},
		{"each kind of cached token has its rate", "api.anthropic.com", "claude-sonnet-4-5",
			Tokens{Input: 100_000, CacheRead: 60_000, CacheWrite: 30_000, CacheWrite1h: 10_000}, 0, 0.03 + 0.018 + 0.075 + 0.06},
		{"a tier reprices the whole request", "api.anthropic.com", "claude-sonnet-4-5", Tokens{Input: 200_001, Output: 1000}, 0, 1.200006 + 0.0225},
		{"searches", "api.anthropic.com", "claude-sonnet-4-5", Tokens{Searches: 3}, 0, 0.03},
		{"peak hours", "api.deepseek.com", "deepseek-chat", plain, 0, 0.038},
		{"off-peak hours", "api.deepseek.com", "deepseek-chat", plain, 6, 0.019},
		{"a gateway passes on the maker's price", "127.0.0.1:4000", "anthropic/claude-sonnet-4-5", plain, 0, 0.45},
		{"a cloud resells", "acme.openai.azure.com", "gpt-4o-2024-08-06 my-deployment", plain, 0, 0.35},
		{"the request's name, if the answer's has no price", "api.openai.com", "internal-name gpt-4o", plain, 0, 0.35},
		{"a newer version is not priced as an older one", "api.anthropic.com", "claude-opus-5-99", plain, 0, unknown},
		{"a host does not get another's price", "api.groq.com", "gpt-4o", plain, 0, unknown},
		{"no name", "api.openai.com", "", plain, 0, unknown},
		{"output without a rate", "api.openai.com", "text-embedding-3-small", plain, 0, unknown},
		{"an override by prefix, with cached tokens at the input rate", "llm", "house-7b", Tokens{Input: 1e6, CacheRead: 5e5, Output: 1e6}, 0, 3},
		{"an override may be free", "llm", "LOCAL", plain, 0, 0},
		{"an override of the request's name beats the table", "api.openai.com", "gpt-4o-mini-2024-07-18 gpt-4o-mini", Tokens{Input: 1e6, CacheRead: 5e5}, 0, 5},
	} {
		got, known := list.Cost(c.host, noon.Add(c.hour*time.Hour), c.tokens, strings.Fields(c.models)...)
		if known != (c.want != unknown) || known && math.Abs(got-c.want) > 1e-9 {
			t.Errorf("%s: got %v (known: %v), want %v", c.name, got, known, c.want)
		}
	}
}

func TestAPriceHoldsFromItsDate(t *testing.T) {
	cost := func(month time.Month) float64 {
		usd, _ := new(List).Cost("api.openai.com", time.Date(2025, month, 1, 0, 0, 0, 0, time.UTC), Tokens{Input: 1e6}, "o3")
		return usd
	}
	if before, after := cost(time.May), cost(time.July); before != 10 || after != 2 {
		t.Errorf("o3 cost %v before its price fell and %v after, want 10 and 2", before, after)
	}
}

func TestEveryLineOfTheTableCanBeRead(t *testing.T) {
	if !regexp.MustCompile(`^genai-prices [\d.]+, copied on \d{4}-\d\d-\d\d$`).MatchString(Source()) {
		t.Errorf("the source is %q", Source())
	}
	for line := range strings.Lines(table) {
		kind, value, _ := strings.Cut(line, "\t")
		if kind == "source" {
			continue
		}
		var row struct {
			provider
			model
		}
		decoder := json.NewDecoder(strings.NewReader(value))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&row); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		for _, all := range append(append(row.Match, row.Makes...), []string{row.Host}) {
			for _, expression := range all {
				if _, err := regexp.Compile(strings.TrimPrefix(expression, "!")); err != nil {
					t.Errorf("%s: %v", line, err)
				}
			}
		}
	}
}
