package gemini

import (
	"cmp"
	"slices"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// Resume goes on from a checkpoint token if the agent has nothing past one, and
// else asks for a continuation. There is no prefill: newer models refuse it.
func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	if c.sent.token != "" && !slices.Contains(cut.Refused, dialect.Native) {
		if body := c.Req.Editable(); body != nil {
			body.Delete("continuation_token")
			body.Set("continuationToken", c.sent.token)
			res := c.Req.With(dialect.Native, body, nil)
			res.SameUpstream = true
			return res, ""
		}
	}
	if c.sent.media {
		return dialect.Resumption{}, cmp.Or(c.About.Obstacle, nonTextContent)
	}
	history, last := "", c.History // the API takes one item for a list
	if c.History.IsArray() {
		history, last = dialect.CutLast(c.History)
	}
	return c.Regenerate(cut, last.IsObject(), func(body *dialect.Object) dialect.Resumption {
		if c.limit != "" {
			config := dialect.Split(body.Get(c.config).Raw)
			config.Update(c.limit, cut.Remaining(c.About.MaxTokens, 0))
			body.Set(c.config, config.Pieces()...)
		}
		turns := append(withAnswer(dialect.Split(last.Raw), c.answer(cut.TrimmedText())), dialect.Message("user", "parts", "", dialect.TextPart(cut.Message())))
		body.Set("contents", dialect.Array(history, turns...)...)
		return c.Req.Continue(body, cut)
	})
}

// answer returns the parts that the agent has, less the thoughts.
func (c *call) answer(said string) (parts []upstream.Body) {
	from := 0
	addText := func(to int) {
		if to = min(to, len(said)); to > from {
			parts, from = append(parts, dialect.TextPart(said[from:to])), to
		}
	}
	for _, work := range c.sent.work {
		addText(work.offset)
		parts = append(parts, upstream.Body{work.part})
	}
	addText(len(said))
	return parts
}

// withAnswer returns the request's last turn, followed by the model's parts.
func withAnswer(last *dialect.Object, parts []upstream.Body) []upstream.Body {
	switch role := last.Get("role").Str; {
	case role == "model" && last.Get("parts").IsArray(): // the agent's own prefill
		last.Set("parts", dialect.Array(dialect.Elements(last.Get("parts")), parts...)...)
		return []upstream.Body{last.Pieces()}
	case role == "": // only a request of one turn may leave it out
		last.Set("role", `"user"`)
	}
	return []upstream.Body{last.Pieces(), dialect.Message("model", "parts", "", parts...)}
}
