package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
)

// TotalLine sums up a run in one line.
func TotalLine(t run.Totals, changed *int) string {
	u, parts := usageOf(t.Bill), []string{plain.Count(t.Steps, "step")}
	if t.Restarts > 0 {
		parts = append(parts, plain.Count(t.Restarts, "restart"))
	}
	if changed != nil {
		parts = append(parts, plain.Count(*changed, "file")+" changed")
	}
	return strings.Join(append(parts, secondsText(t.Time.Seconds()), u.tokensText(), "cost "+u.costText()), ", ")
}

// ShortCost gives the cost in a word.
func (u Usage) ShortCost() string {
	switch {
	case u.Cost == nil:
		return "unknown"
	case u.CostEstimated:
		return "~" + price.Dollars(*u.Cost)
	}
	return price.Dollars(*u.Cost)
}

func (u Usage) costText() string {
	if u.Cost != nil && len(u.Dearest) > 0 {
		return u.ShortCost() + " (an estimate: " + quotedList(u.Dearest) + " is counted at its maker's dearest price; give its own with --prices)"
	}
	if u.Cost != nil || len(u.Unpriced) == 0 {
		return u.ShortCost()
	}
	text := "unknown (no price for " + quotedList(u.Unpriced)
	if u.Priced > 0 {
		text += "; the rest cost " + price.Dollars(u.Priced)
	}
	return text + ")"
}

func quotedList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = fmt.Sprintf("%q", name)
	}
	return strings.Join(quoted, ", ")
}

// LabelsText writes labels as they are given, in the order of their keys.
func LabelsText(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return CommandText(pairs)
}

func (u Usage) tokensText() string {
	text := plain.Count(u.Tokens.Input+u.Tokens.Output, "token")
	if u.Estimated {
		text += " (partly estimated)"
	}
	return text
}

func secondsText(seconds float64) string {
	return plain.Duration(time.Duration(seconds * float64(time.Second)).Round(time.Millisecond))
}

// gistKeys are the arguments that say most about a call, the best first.
var gistKeys = []string{"command", "cmd", "pattern", "file_path", "filePath", "path", "absolute_path", "url", "query", "description"}

const maxGist = 200

// gist returns the part of a call's arguments that a person would name it by. They may be cut short.
func gist(arguments string) string {
	text := arguments
	if text == "{}" {
		return ""
	}
	for _, value := range gjson.GetMany(arguments, gistKeys...) {
		if value.IsArray() {
			var words []string
			for _, word := range value.Array() {
				words = append(words, word.String())
			}
			value.Str = strings.Join(words, " ")
		}
		if value.Str != "" {
			text = value.Str
			break
		}
	}
	return plain.Clip(strings.Join(strings.Fields(text), " "), maxGist)
}
