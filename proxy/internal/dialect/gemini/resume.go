package gemini

import (
	"slices"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/upstream"
)

// Resume goes on from a checkpoint token if the agent has nothing past one, and
// else asks for a continuation. There is no prefill: newer models refuse it.
func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	body := c.req.Editable()
	switch {
	case body == nil:
		return dialect.Resumption{}, dialect.UnreadableBody
	case c.sent.token != "" && !slices.Contains(cut.Refused, dialect.Native):
		body.Delete("continuation_token")
		body.Set("continuationToken", c.sent.token)
		res := c.req.With(dialect.Native, body, nil)
		res.SameUpstream = true
		return res, ""
	case c.obstacle != "":
		return dialect.Resumption{}, c.obstacle
	case c.hasToken: // the answer's beginning is in the token, where no message can quote it
		return dialect.Resumption{}, continuationToken
	case c.sent.media:
		return dialect.Resumption{}, nonTextContent
	case c.structured || cut.Said() == "":
		return c.req.Again(cut), ""
	}

	history, last := "", c.contents // the API takes one item for a list
	if c.contents.IsArray() {
		history, last = dialect.CutLast(c.contents)
	}
	if !last.IsObject() {
		return dialect.Resumption{}, dialect.UnreadableBody
	}
	if c.limit != "" {
		config := dialect.Split(body.Get(c.config).Raw)
		config.Update(c.limit, cut.Remaining(c.info.MaxTokens))
		body.Set(c.config, config.Pieces()...)
	}
	turns := append(withAnswer(dialect.Split(last.Raw), c.answer(cut.Said())), turn("user", textPart(cut.Message())))
	body.Set("contents", dialect.Array(history, turns...)...)
	return c.req.Continue(body, cut), ""
}

// answer returns the parts that the agent has, less the thoughts.
func (c *call) answer(said string) (parts []upstream.Body) {
	from := 0
	addText := func(to int) {
		if to = min(to, len(said)); to > from {
			parts, from = append(parts, textPart(said[from:to])), to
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
	return []upstream.Body{last.Pieces(), turn("model", parts...)}
}

func turn(role string, parts ...upstream.Body) upstream.Body {
	return slices.Concat(upstream.Body{`{"role":"` + role + `","parts":`}, dialect.Array("", parts...), upstream.Body{"}"})
}

func textPart(text string) upstream.Body { return upstream.Body{`{"text":`, dialect.Quote(text), "}"} }
