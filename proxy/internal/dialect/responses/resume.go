package responses

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
)

// Reconnect reads on in a background response. If the agent has none of it,
// that is from its start: another POST would leave the first one running.
func (c *call) Reconnect() (dialect.Resumption, bool) {
	if c.running == "" || !c.info.Stream || c.sent.unnumbered {
		return dialect.Resumption{}, false
	}
	query := url.Values{"stream": {"true"}}
	if c.sent.sequence != none {
		query.Set("starting_after", strconv.Itoa(c.sent.sequence))
	}
	for _, field := range c.include.Array() {
		query.Add("include[]", field.Str)
	}
	get := c.req.Request
	get.Method, get.Body, get.Header = http.MethodGet, nil, get.Header.Clone()
	get.Path += "/" + url.PathEscape(c.running)
	get.Query = strings.TrimPrefix(get.Query+"&"+query.Encode(), "&")
	get.Header.Del("Content-Type")
	return dialect.Resumption{Method: dialect.Cursor, Request: get}, true
}

// stored reports whether a later request may build on the server's copy of the answer, which a splice would not be in.
func (c *call) stored() bool { return !c.unstored || c.conversation || c.background }

func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	body := dialect.Doc(c.req.JSON())
	switch {
	case c.obstacle != "":
		return dialect.Resumption{}, c.obstacle
	case c.stored():
		return dialect.Resumption{}, dialect.StoredResponse
	case !dialect.ValidJSON(string(body)):
		return dialect.Resumption{}, dialect.UnreadableBody
	case cut.Said() == "":
		return c.req.Again(), ""
	}

	var input []string
	if c.input.Type == gjson.String {
		input = append(input, inputMessage("user", c.input.Str, ""))
	} else if history := strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(c.input.Raw, "["), "]")); history != "" {
		input = append(input, history)
	}
	// Reasoning is left out: it is refused unless the very item that followed it comes too.
	said := cut.Said()
	for i, m := range c.sent.starts {
		end := len(said)
		if i+1 < len(c.sent.starts) {
			end = min(c.sent.starts[i+1].offset, end)
		}
		if m.offset < end {
			input = append(input, inputMessage("assistant", said[m.offset:end], m.phase))
		}
	}
	input = append(input, inputMessage("user", cut.Message(), ""))
	body = body.SetRaw("input", array(input)).Update("max_output_tokens", cut.Remaining(c.info.MaxTokens))
	return c.req.With(dialect.Continuation, body, seam.AfterMessage(cut.Text)), ""
}

func inputMessage(role, text, phase string) string {
	kind := "input_text"
	if role == "assistant" {
		kind = "output_text"
	}
	if phase != "" {
		phase = `,"phase":` + dialect.Quote(phase)
	}
	return `{"type":"message","role":"` + role + `"` + phase + `,"content":[{"type":"` + kind + `","text":` + dialect.Quote(text) + `}]}`
}

func array(values []string) string { return "[" + strings.Join(values, ",") + "]" }
