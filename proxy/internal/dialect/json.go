package dialect

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// ValidJSON reports whether text is one JSON value.
func ValidJSON(text string) bool {
	const maxDepth = 10_000 // as in encoding/json; gjson recurses without a limit
	return (len(text) <= maxDepth || depth(text) <= maxDepth) && gjson.Valid(text)
}

// depth returns how deeply the brackets outside strings nest.
func depth(text string) (deepest int) {
	level, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '[' || c == '{':
			level++
			deepest = max(deepest, level)
		case c == ']' || c == '}':
			level--
		}
	}
	return deepest
}

// Readable reports whether a client is likely to take text as JSON. Python
// servers write NaN and Infinity, and Python clients read them.
func Readable(text string) bool {
	return ValidJSON(text) || ValidJSON(notNumbers.Replace(text))
}

var notNumbers = strings.NewReplacer("-Infinity", "null", "Infinity", "null", "NaN", "null")

// Quote returns text as a JSON string.
func Quote(text string) string { return string(gjson.AppendJSONString(nil, text)) }

// OneLine returns JSON without its line breaks, for clients that read one data line an event.
func OneLine(text string) string { return strings.NewReplacer("\n", "", "\r", "").Replace(text) }

// Doc is a small JSON object being edited. All that is not edited keeps its bytes.
// An edit that does not fit the document's shape changes nothing.
type Doc string

// Get returns the value at a gjson path.
func (d Doc) Get(path string) gjson.Result { return gjson.Get(string(d), path) }

// SetRaw sets the value at a path to the given JSON. The index -1 appends to an array.
func (d Doc) SetRaw(path, value string) Doc { return d.edited(sjson.SetRaw(string(d), path, value)) }

// SetString sets the value at a path to a string.
func (d Doc) SetString(path, value string) Doc { return d.SetRaw(path, Quote(value)) }

// SetInt sets the value at a path to a number.
func (d Doc) SetInt(path string, n int64) Doc { return d.edited(sjson.Set(string(d), path, n)) }

// Update sets the number at a path only if there is one.
func (d Doc) Update(path string, n int64) Doc {
	if d.Get(path).Type != gjson.Number {
		return d
	}
	return d.SetInt(path, n)
}

// Replace sets the value at a path to the given JSON, only if there is one and the JSON is not empty.
func (d Doc) Replace(path, value string) Doc {
	if value == "" || !d.Get(path).Exists() {
		return d
	}
	return d.SetRaw(path, value)
}

// Delete removes the value at a path.
func (d Doc) Delete(path string) Doc { return d.edited(sjson.Delete(string(d), path)) }

func (d Doc) edited(out string, err error) Doc {
	if err != nil {
		return d
	}
	return Doc(out)
}

// PathSegment returns what follows marker in a path, up to the next slash or colon.
func PathSegment(path, marker string) string {
	_, rest, _ := strings.Cut(path, marker)
	if end := strings.IndexAny(rest, "/:"); end >= 0 {
		return rest[:end]
	}
	return rest
}

// reportedCost returns what a gateway says, in an OpenAI usage object, that a call cost in US dollars.
func reportedCost(usage gjson.Result) (usd float64, ok bool) {
	const ticksInDollar = 1e10 // xAI's unit
	if ticks := usage.Get("cost_in_usd_ticks"); ticks.Type == gjson.Number {
		return ticks.Num / ticksInDollar, true
	}
	cost := usage.Get("cost")
	if cost.IsObject() { // Perplexity
		cost = cost.Get("total_cost")
	}
	if usage.Get("is_byok").Bool() { // the gateway's cost is then only its fee
		own := cmp.Or(usage.Get("cost_details.upstream_inference_cost").Num, usage.Get("market_cost").Num)
		return cost.Num + own, own > 0
	}
	return cost.Num, cost.Type == gjson.Number
}
