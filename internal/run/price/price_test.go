package price

import (
	"cmp"
	"encoding/json"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)

func TestCost(t *testing.T) {
	const unknown, bedrock = -1, "bedrock-runtime.eu-west-1.amazonaws.com"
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
		{"peak hours", "api.deepseek.com", "deepseek-chat-v3", plain, 0, 0.038},
		{"off-peak hours", "api.deepseek.com", "deepseek-chat-v3", plain, 6, 0.019},
		{"a gateway passes on the maker's price", "127.0.0.1:4000", "anthropic/claude-sonnet-4-5", plain, 0, 0.45},
		{"a cloud resells", "acme.openai.azure.com", "gpt-4o-2024-08-06 my-deployment", plain, 0, 0.35},
		{"the request's name, if the answer's has no price", "api.openai.com", "internal-name gpt-4o", plain, 0, 0.35},
		{"a newer version is not priced as an older one", "api.anthropic.com", "claude-opus-5-99", plain, 0, 2.25},
		{"nor is a model that a host is not known to serve", "api.groq.com", "gpt-4o", plain, 0, 21},
		{"no known maker", "llm", "mystery-7b", plain, 0, unknown},
		{"Bedrock's global profile", bedrock, "claude-haiku-4-5-20251001 global.anthropic.claude-haiku-4-5-20251001-v1:0", plain, 0, 0.15},
		{"and a regional one", bedrock, "claude-haiku-4-5-20251001 eu.anthropic.claude-haiku-4-5-20251001-v1:0", plain, 0, 0.165},
		{"the same behind a gateway", "llm", "claude-haiku-4-5-20251001 eu.anthropic.claude-haiku-4-5-20251001-v1:0", plain, 0, 0.165},
		{"another maker's there", "llm", "openai.gpt-oss-120b-1:0", plain, 0, 0.021},
		{"Vertex AI's global endpoint", "aiplatform.googleapis.com", "claude-haiku-4-5@20251001", plain, 0, 0.15},
		{"and a regional one", "us-east5-aiplatform.googleapis.com", "claude-haiku-4-5@20251001", plain, 0, 0.165},
		{"which early models have at no premium", "us-east5-aiplatform.googleapis.com", "claude-sonnet-4@20250514", plain, 0, 0.45},
		{"audio and images have their rates", "llm", "gemini-2.5-flash-image", Tokens{Output: 2000, ImageOutput: 1000}, 0, 0.0325},
		{"no name", "api.openai.com", "", plain, 0, unknown},
		{"output without a rate", "llm", "text-embedding-3-small", plain, 0, unknown},
		{"an override by prefix, with cached tokens at the input rate", "llm", "house-7b", Tokens{Input: 1e6, CacheRead: 5e5, Output: 1e6}, 0, 3},
		{"an override may be free", "llm", "LOCAL", plain, 0, 0},
		{"an override of the request's name beats the table", "api.openai.com", "gpt-4o-mini-2024-07-18 gpt-4o-mini", Tokens{Input: 1e6, CacheRead: 5e5}, 0, 5},
	} {
		served, asked, _ := strings.Cut(c.models, " ")
		q, known := list.Price(Send{Host: c.host, At: noon.Add(c.hour * time.Hour), Tokens: c.tokens, Served: served, Asked: cmp.Or(asked, served)})
		got := q.Total()
		if known != (c.want != unknown) || known && math.Abs(got-c.want) > 1e-9 {
			t.Errorf("%s: got %v (known: %v), want %v", c.name, got, known, c.want)
		}
	}
}

func TestTermsChangeThePrice(t *testing.T) {
	list := &List{Overrides: []Override{{"house", Rates{Input: 1}}, {"house@fast", Rates{Input: 3}}}}
	for _, c := range []struct {
		send      Send
		want      float64
		estimated bool
	}{
		{Send{Asked: "claude-opus-5-5"}, 0.4, false},
		{Send{Asked: "claude-opus-5-5", Tier: "fast"}, 0.8, false},
		{Send{Asked: "claude-opus-5-5", Tier: "fast", InRegion: true}, 0.88, false},
		{Send{Asked: "gpt-5.5", Tier: "priority"}, 1.25, false},
		{Send{Asked: "gpt-5.5", Tier: "flex"}, 0.25, false},
		{Send{Asked: "gpt-4o", Tier: "flex"}, 0.25, false},
		{Send{Asked: "claude-opus-4-6", Tier: "fast"}, 3, true},
		{Send{Asked: "claude-new"}, 1.5, true},
		{Send{Asked: "house", Tier: "fast"}, 0.3, false},
		{Send{Asked: "house", Tier: "priority"}, 0.25, true},
		{Send{Asked: "house", Tokens: Tokens{Searches: 2}}, 0.17, true},
	} {
		c.send.At, c.send.Tokens.Input = noon, 100_000
		if q, known := list.Price(c.send); !known || math.Abs(q.Total()-c.want) > 1e-9 || q.Estimated != c.estimated {
			t.Errorf("%+v: got %+v, want %v (estimated: %v)", c.send, q, c.want, c.estimated)
		}
	}
}

func TestAPriceHoldsFromItsDate(t *testing.T) {
	cost := func(month time.Month) float64 {
		q, _ := new(List).Price(Send{Host: "api.openai.com", At: time.Date(2025, month, 1, 0, 0, 0, 0, time.UTC), Tokens: Tokens{Input: 1e6}, Asked: "o3"})
		return q.Total()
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
