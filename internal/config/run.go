package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"agent-sidecar/internal/run/price"
)

// The values of Run.OnLoop.
const (
	loopWarn = "warn"
	LoopStop = "stop"
)

// Run holds the settings of a run's journal, limits and report. A limit of zero is none.
type Run struct {
	MaxSteps  int
	MaxTokens int64
	MaxCost   float64
	MaxTime   time.Duration
	OnLoop    string
	// These bound what run and wrap do for a headless agent.
	MaxWait, MaxIdle time.Duration
	MaxRestarts      int
	// JournalArguments and JournalConversation are nil for "auto".
	JournalArguments, JournalConversation *bool
	Prices                                []price.Override
	TraceURL                              string
	Labels                                Labels
}

// Commas are taken only between groups of three digits, since elsewhere they are a decimal mark.
var (
	tokenCount = regexp.MustCompile(`(?i)^(\d+|[1-9]\d{0,2}(?:[,_]\d{3})+)$|^(\d+(?:\.\d+)?) ?(k|m|b|e\d\d?)$`)
	dollarSum  = regexp.MustCompile(`(?i)^\$? ?(\d+\.?\d*|\.\d+)(?: ?usd)?$`)
)

func tokens(to *int64) value {
	return scalar[int64]{to, func(s string) (int64, error) {
		text := strings.NewReplacer(",", "", "_", "", " ", "", "k", "e3", "m", "e6", "b", "e9").Replace(strings.ToLower(s))
		n, err := strconv.ParseFloat(text, 64)
		if !tokenCount.MatchString(s) || err != nil || n > 1e15 || n > 0 && n < 1 {
			return 0, fmt.Errorf("%q is not a number of tokens; write one such as 500000, 500k or 2.5M", s)
		}
		return int64(math.Round(n)), nil
	}, func(n int64) string { return strconv.FormatInt(n, 10) }}
}

func parseDollars(s string) (float64, error) {
	if match := dollarSum.FindStringSubmatch(s); match != nil {
		if usd, err := strconv.ParseFloat(match[1], 64); err == nil {
			return usd, nil
		}
	}
	return 0, fmt.Errorf("%q is not a sum in US dollars; write one such as 5 or 0.25, with a point and no comma", s)
}

func dollars(to *float64) value {
	return scalar[float64]{to, parseDollars, func(usd float64) string { return strconv.FormatFloat(usd, 'f', -1, 64) }}
}

// autoSwitch is a switch that may be left to the sidecar, which nil stands for.
func autoSwitch(to **bool) value {
	return scalar[*bool]{to, func(s string) (*bool, error) {
		if strings.EqualFold(s, "auto") {
			return nil, nil
		}
		on, err := parseBool(s)
		if err != nil {
			return nil, fmt.Errorf("%q is not one of true, false, auto", s)
		}
		return &on, nil
	}, func(on *bool) string {
		if on == nil {
			return "auto"
		}
		return strconv.FormatBool(*on)
	}}
}

func traceURL(to *string) value {
	return checked(to, func(s string) (string, error) {
		u, err := url.Parse(s)
		if s != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || !strings.Contains(s, "{trace_id}")) {
			return "", errors.New("want an http:// or https:// URL with {trace_id} in it and no password, such as https://jaeger.example.com/trace/{trace_id}")
		}
		return s, nil
	})
}

var slugPattern = regexp.MustCompile(`^[a-z0-9_-]{0,50}$`)

func monitorSlug(to *string) value {
	return checked(to, func(s string) (string, error) {
		if !slugPattern.MatchString(s) {
			// The value is not quoted: it may be a check-in URL, with its key.
			return "", errors.New("want a monitor's slug, of up to 50 small letters, digits, dashes and underscores, such as nightly-agent")
		}
		return s, nil
	})
}

// priceList is written "MODEL input=3 output=15", with commas between models. In the file it is a mapping.
type priceList struct{ to *[]price.Override }

// rateSettings binds the keys of one model's price.
func rateSettings(r *price.Rates, input **float64) []setting {
	rate := func(to **float64) value {
		return scalar[*float64]{to, func(s string) (*float64, error) {
			usd, err := parseDollars(s)
			return &usd, err
		}, func(*float64) string { return "" }}
	}
	return []setting{
		{key: "input", value: rate(input)},
		{key: "output", value: rate(&r.Output)},
		{key: "cache_read", value: rate(&r.CacheRead)},
		{key: "cache_write", value: rate(&r.CacheWrite)},
		{key: "cache_write_1h", value: rate(&r.CacheWrite1h)},
	}
}

// leastPrice is far below any model's price for a million tokens, and above any for one.
const leastPrice = 0.001

// add appends a model, whose rates fill sets.
func (p priceList) add(model string, fill func([]setting) error) error {
	o := price.Override{Model: model}
	var input *float64
	switch err := fill(rateSettings(&o.Rates, &input)); {
	case err != nil:
		return err
	case model == "" || strings.Contains(strings.TrimSuffix(model, "*"), "*"):
		return fmt.Errorf("%q is not a model's name, or the start of one and then a *", model)
	case input == nil || o.Output == nil:
		return fmt.Errorf("%.80q needs both input and output, in dollars for a million tokens", model)
	}
	for _, usd := range []*float64{input, o.Output} {
		if *usd > 0 && *usd < leastPrice {
			return fmt.Errorf("%.80q: prices are in dollars for a million tokens, and %s looks like one for a single token; write %.6g", model, strconv.FormatFloat(*usd, 'f', -1, 64), *usd*1e6)
		}
	}
	for _, other := range *p.to {
		if strings.EqualFold(other.Model, model) {
			return fmt.Errorf("%.80q has two prices", model)
		}
	}
	o.Input = *input
	*p.to = append(*p.to, o)
	return nil
}

func (p priceList) Set(s string) error { return p.setAll([]string{s}) }

func (p priceList) setAll(items []string) error {
	*p.to = nil
	for item := range strings.SplitSeq(strings.Join(items, ","), ",") {
		words := strings.Fields(item)
		form := fmt.Errorf("%.80q is not a price; write 'MODEL input=3 output=0.75', in dollars for a million tokens, with commas only between models", item)
		if len(words) < 3 || strings.Contains(words[0], "=") {
			return form
		}
		err := p.add(words[0], func(rates []setting) error {
			for _, word := range words[1:] {
				key, text, ok := strings.Cut(word, "=")
				if !ok {
					return form
				}
				rate, ok := find(rates, key)
				if !ok {
					return unknownKey(key, keys(rates))
				}
				if err := rate.value.Set(text); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p priceList) String() string {
	models := make([]string, len(*p.to))
	for i, o := range *p.to {
		models[i] = o.Model
	}
	return strings.Join(models, ",")
}

var errReported = errors.New("the reader has noted the fault")

// prices reads a mapping from models to their rates.
func (r *fileReader) prices(n *yaml.Node, key string, list priceList) {
	if n.Kind != yaml.MappingNode || len(n.Content) > 2*maxListItems {
		r.fail(n, key, fmt.Errorf(`want a line for each of up to %d models, such as "my-model: {input: 3, output: 15}"`, maxListItems))
		return
	}
	for i := 0; i+1 < len(n.Content); i += 2 {
		name := n.Content[i]
		err := list.add(name.Value, func(rates []setting) error {
			faults := len(r.errs)
			if r.mapping(resolve(n.Content[i+1]), key+"."+name.Value+".", rates, "", nil); len(r.errs) > faults {
				return errReported
			}
			return nil
		})
		if err != nil && !errors.Is(err, errReported) {
			r.fail(name, key, err)
		}
	}
}
