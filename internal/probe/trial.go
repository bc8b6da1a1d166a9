package probe

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"agent-sidecar/proxy"
)

// Outcome says what became of a cut answer.
type Outcome string

// The outcomes. The first three took one recovery.
const (
	Resent     Outcome = "resent"      // the agent had no text yet, so the request was sent again
	Exact      Outcome = "exact"       // the model went straight on, or repeated the quoted words to the letter
	Joined     Outcome = "joined"      // it repeated other words, or in another style
	AskedAgain Outcome = "asked_again" // a recovery failed, and a later one worked
	Failed     Outcome = "failed"      // the agent got an error
)

// Bill is what some sends cost. USD is 0 for a model with no known price.
type Bill struct {
	Tokens int64   `json:"tokens"`
	USD    float64 `json:"usd,omitempty"`
}

func (b *Bill) add(more Bill) { b.Tokens, b.USD = b.Tokens+more.Tokens, b.USD+more.USD }

// Trial is one cut answer.
type Trial struct {
	Task    Task    `json:"task"`
	At      int     `json:"cut_at_byte"`
	Outcome Outcome `json:"outcome"`
	// Before and After are the text that the agent got on each side of the cut.
	Before    string `json:"before"`
	After     string `json:"after"`
	Arguments string `json:"arguments,omitempty"`
	// FinishReason is the protocol's word for why the answer ended.
	FinishReason string `json:"finish_reason,omitempty"`
	// Damage is a fault that a program can see. Others take a reader.
	Damage     string     `json:"damage,omitempty"`
	Recoveries []Recovery `json:"recoveries"`
	Seconds    float64    `json:"seconds_lost"`
	Bill
}

// Recovery is one send after the cut.
type Recovery struct {
	Method  proxy.Method `json:"method"`
	Seam    proxy.Seam   `json:"seam,omitempty"`
	Failure string       `json:"failure,omitempty"`
	Text    string       `json:"text"` // as the model sent it
	// Delivered is whether the agent got any of it, which it can before a failure too.
	Delivered bool `json:"delivered"`
}

func newTrial(task Task, at int, x *exchange, api protocol) Trial {
	t := Trial{Task: task, At: at, FinishReason: x.result.FinishReason, Seconds: x.result.Recovering.Seconds()}
	streams, delivered := x.streams, false
	for _, a := range x.attempts {
		text, first := "", len(streams) == len(x.streams)
		if a.Status == http.StatusOK && len(streams) > 0 {
			text, _ = api.read(streams[0].Bytes())
			streams = streams[1:]
		}
		if first {
			t.Before, delivered = text, a.Delivered
			continue
		}
		r := Recovery{Method: a.Method, Seam: a.Seam, Text: text, Delivered: a.Delivered}
		if a.Failure != nil {
			r.Failure = a.Failure.Message
		}
		t.Recoveries = append(t.Recoveries, r)
	}

	var answer string
	answer, t.Arguments = api.read(x.received.Bytes())
	for !strings.HasPrefix(answer, t.Before) || !delivered && t.Before != "" {
		t.Before = t.Before[:len(t.Before)-1] // the proxy held the rest
	}
	t.After = answer[len(t.Before):]

	switch seam := x.result.Seam; {
	case x.result.Outcome != proxy.OutcomeRecovered:
		t.Outcome = Failed
		return t
	case len(t.Recoveries) > 1:
		t.Outcome = AskedAgain
	case t.Before == "":
		t.Outcome = Resent
	case seam == proxy.SeamExact || seam == proxy.SeamAnchored || seam == proxy.SeamNothingAdded:
		t.Outcome = Exact
	default:
		t.Outcome = Joined
	}
	t.Damage = t.damage(x.result)
	return t
}

// atLimit matches each protocol's word for an answer that the output limit stopped.
var atLimit = regexp.MustCompile(`(?i)length|max_|incomplete`)

func (t Trial) damage(result proxy.Result) string {
	// An earlier recovery may have given the agent the start of that text.
	parts := slices.DeleteFunc(slices.Clone(t.Recoveries), func(r Recovery) bool { return !r.Delivered })
	switch {
	case len(parts) == 1 && !endsIn(parts[0].Text, t.After):
		return "the text after the cut is not the end of what the model sent"
	case strings.Contains(t.After, "last_words") || strings.Contains(t.After, "answer_complete"):
		return "the answer has the tags of the continuation message"
	case len(result.ToolCalls) > 0 && !wholeJSON(t.Arguments) && !atLimit.MatchString(result.FinishReason):
		return "a tool call's arguments are not whole"
	}
	return ""
}

// marker matches the tag by which a continuation says that nothing is missing, or as much of it as the limit allowed.
var marker = regexp.MustCompile(`\s*(</?answer_complete[^>]*>?\s*)+$|\s*</?[a-z_]*$`)

// endsIn reports whether a continuation ends in some text, but for its marker.
func endsIn(sent, text string) bool {
	return strings.HasSuffix(sent, text) || strings.HasSuffix(marker.ReplaceAllString(sent, ""), text)
}

// wholeJSON reports whether text is JSON values, one after another.
func wholeJSON(text string) bool {
	for values := json.NewDecoder(strings.NewReader(text)); ; {
		if err := values.Decode(new(json.RawMessage)); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}
