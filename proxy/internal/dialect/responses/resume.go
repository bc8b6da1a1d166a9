package responses

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// Reconnect reads on in a background response. If the agent has none of it,
// that is from its start: another POST would leave the first one running.
func (c *call) Reconnect() (dialect.Resumption, bool) {
	if c.running == "" || !c.About.Stream || c.sent.unnumbered {
		return dialect.Resumption{}, false
	}
	query := url.Values{"stream": {"true"}}
	if c.sent.sequence != none {
		query.Set("starting_after", strconv.Itoa(c.sent.sequence))
	}
	for _, field := range c.include.Array() {
		query.Add("include[]", field.Str)
	}
	get := c.Req.Request
	get.Method, get.Body, get.Header = http.MethodGet, nil, get.Header.Clone()
	get.Path += "/" + url.PathEscape(c.running)
	get.Query = strings.TrimPrefix(get.Query+"&"+query.Encode(), "&")
	get.Header.Del("Content-Type")
	return dialect.Resumption{Method: dialect.Cursor, Request: get}, true
}

func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	return c.Regenerate(cut, true, func(body *dialect.Object) dialect.Resumption {
		history, items := dialect.Elements(c.History), c.answer(cut.TrimmedText())
		if c.History.Type == gjson.String {
			history, items = "", append([]upstream.Body{inputMessage("user", c.History.Raw, "")}, items...)
		}
		body.Set("input", dialect.Array(history, append(items, inputMessage("user", dialect.Quote(cut.Message()), ""))...)...)
		body.Update("max_output_tokens", cut.Remaining(c.About.MaxTokens, 0))
		return c.Req.Continue(body, cut)
	})
}

// answer returns what the agent has as input items. Reasoning is left out: it is refused unless the very
// item that followed it comes too. The others lose their ids, which name a response that was never stored.
func (c *call) answer(said string) (items []upstream.Body) {
	starts := c.sent.starts
	for _, raw := range c.sent.items {
		switch item := dialect.Doc(raw); item.Get("type").Str {
		case "reasoning", "":
		case "message":
			if len(starts) == 0 {
				continue
			}
			m, end := starts[0], len(said)
			if starts = starts[1:]; len(starts) > 0 {
				end = min(starts[0].offset, end)
			}
			if m.offset < end {
				items = append(items, inputMessage("assistant", dialect.Quote(said[m.offset:end]), m.phase))
			}
		default:
			items = append(items, upstream.Body{string(item.Delete("id"))})
		}
	}
	return items
}

// inputMessage takes its text as a JSON string.
func inputMessage(role, text, phase string) upstream.Body {
	kind := "input_text"
	if role == "assistant" {
		kind = "output_text"
	}
	if phase != "" {
		phase = `,"phase":` + dialect.Quote(phase)
	}
	return upstream.Body{`{"type":"message","role":"` + role + `"` + phase + `,"content":[{"type":"` + kind + `","text":`, text, `}]}`}
}

func array(values []string) string { return "[" + strings.Join(values, ",") + "]" }
