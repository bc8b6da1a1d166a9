package anthropic

import (
	"slices"
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
	"agent-sidecar/proxy/internal/upstream"
)

func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	switch {
	case c.stored:
		return dialect.Resumption{}, dialect.StoredResponse
	case c.structured || cut.Said() == "":
		return c.req.Again(cut), ""
	case !c.sent.work.answered():
		return dialect.Resumption{}, "server_tool_unanswered"
	}
	body := c.req.Editable()
	if body == nil || !c.messages.IsArray() {
		return dialect.Resumption{}, dialect.UnreadableBody
	}

	thinking := body.Get("thinking")
	if limit := c.info.MaxTokens; limit > 0 {
		// The API wants the limit above the thinking budget.
		body.Update("max_tokens", max(cut.Remaining(limit), min(thinking.Get("budget_tokens").Int()+1, limit)))
	}
	answer, endsInText := c.answer(cut.Said())
	history := dialect.Elements(c.messages)
	thinks := thinking.IsObject() && thinking.Get("type").Str != "disabled"
	if cut.MayPrefill() && endsInText && !thinks && c.takesPrefill() {
		body.Set("messages", dialect.Array(history, answer)...)
		return c.req.With(dialect.Prefill, body, seam.AfterPrefill(cut.Text, c.req.Prefill == "llamacpp")), ""
	}
	body.Set("messages", dialect.Array(history, answer, message("user", textBlock(cut.Message())))...)
	return c.req.Continue(body, cut), ""
}

// answer returns what the agent has as the assistant's message. Thinking may be left out, and is.
func (c *call) answer(said string) (_ upstream.Body, endsInText bool) {
	var blocks []upstream.Body
	from := 0
	addText := func(to int) {
		to = min(to, len(said))
		if endsInText = strings.TrimSpace(said[from:to]) != ""; endsInText {
			blocks = append(blocks, textBlock(said[from:to]))
		}
		from = to
	}
	for _, block := range c.sent.work.blocks {
		addText(block.offset)
		blocks = append(blocks, upstream.Body{block.whole()})
	}
	addText(len(said))
	return message("assistant", blocks...), endsInText
}

func message(role string, blocks ...upstream.Body) upstream.Body {
	return slices.Concat(upstream.Body{`{"role":"` + role + `","content":`}, dialect.Array("", blocks...), upstream.Body{"}"})
}

func textBlock(text string) upstream.Body {
	return upstream.Body{`{"type":"text","text":`, dialect.Quote(text), "}"}
}

// takesPrefill goes by a list of older models, since every model from 4.6 on answers prefill with 400.
func (c *call) takesPrefill() bool {
	if c.req.Prefill != "" {
		return c.req.Prefill == "always" || c.req.Prefill == "llamacpp"
	}
	model := strings.NewReplacer("@", "-", ".", "-").Replace(c.info.Model)
	return slices.ContainsFunc([]string{
		"claude-3-", "claude-haiku-4-5-", "claude-sonnet-4-5-", "claude-opus-4-5-", "claude-opus-4-1-",
		"claude-sonnet-4-0-", "claude-opus-4-0-", "claude-sonnet-4-2025", "claude-opus-4-2025",
	}, func(family string) bool { return strings.Contains(model+"-", family) })
}
