package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"agent-sidecar/internal/run/price"
)

func TestLimitsAsPeopleWriteThem(t *testing.T) {
	const refused = -1
	for text, want := range map[string]int64{
		"500000": 5e5, "500k": 5e5, "2.5M": 25e5, "2 m": 2e6, "1,500,000": 15e5, "1_500_000": 15e5, "1e6": 1e6, "0": 0,
		"1.500": refused, "1,5M": refused, "1,50": refused, "-1": refused, "5MB": refused, "0.0001k": refused, "1e99": refused,
	} {
		var got int64
		if err := tokens(&got).Set(text); (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("tokens %q: got %d, %v", text, got, err)
		}
	}
	for text, want := range map[string]float64{
		"5": 5, "$5": 5, "0.25": 0.25, ".5": 0.5, "5 USD": 5,
		"5,00": refused, "1,000": refused, "€5": refused, "-5": refused, "NaN": refused, "inf": refused,
	} {
		var got float64
		if err := dollars(&got).Set(text); (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("dollars %q: got %v, %v", text, got, err)
		}
	}
}

func TestLabelsAsPeopleWriteThem(t *testing.T) {
	for _, file := range []string{
		"label: {team: pay, n: 42, none: }", "\uFEFFlabel:\r\n  team: 'pay' # ours\r\n  n: 42\r\n", "label: team = pay, n=42,", "label: [team=pay, n=42]",
	} {
		if diff := cmp.Diff(map[string]string{"team": "pay", "n": "42"}, mustLoad(t, file).Run.Labels.Present()); diff != "" {
			t.Errorf("%q: %s", file, diff)
		}
	}
}

func TestPricesAndFaultyLabels(t *testing.T) {
	want := []price.Override{
		{Model: "us.house-v1:0", Rates: price.Rates{Input: 3, Output: new(15.0), CacheRead: new(0.3)}},
		{Model: "local*", Rates: price.Rates{Output: new(0.0)}},
	}
	inFile := mustLoad(t, "prices:\n  us.house-v1:0:\n    input: 3\n    output: $15\n    cache_read: 0.3\n  local*: {input: 0, output: 0}\n").Run.Prices
	var inFlag []price.Override
	err := priceList{&inFlag}.Set("us.house-v1:0 input=3 output=15 cache_read=0.3, local* input=0 output=0")
	if diff := cmp.Diff(want, inFile) + cmp.Diff(want, inFlag); diff != "" || err != nil {
		t.Error(err, diff)
	}

	for file, want := range map[string]string{
		"prices:\n  m: {input: 3}":                          `c.yaml:2: prices: "m" needs both input and output`,
		"prices:\n  m: {input: 3, outptu: 1}":               `did you mean "output"?`,
		"prices:\n  m: {input: 0,3, output: 1}":             `unknown key "3"`,
		"prices:\n  m: {input: 0.000003, output: 0.000015}": "for a million tokens, and 0.000003 looks like one for a single token; write 3",
		"label:\n  my team: a":                              "is not a label's key",
		"label:\n  team: [a, b]":                            "want a single value",
		"label: [team]":                                     "write KEY=VALUE",
		"label:\n  team: |\n    a\n    b":                   "must be one line",
		"prices:\n  - model: m":                             "want a line for each",
		"prices:\n  a*b: {input: 3, output: 1}":             "is not a model's name",
		"prices:\n  m: &p {input: 3, output: 1}\n  M: *p":   "has two prices",
	} {
		c := Default()
		c.origins = map[string]string{}
		if err := c.parseFile("c.yaml", []byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
	if err := (priceList{&inFlag}).Set("m input=3 output=0,75"); err == nil {
		t.Error("a decimal comma was taken for the end of a price")
	}
}
