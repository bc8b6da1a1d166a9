package anthropic

import (
	"slices"
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
	"agent-sidecar/proxy/internal/upstream"
)

func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	res, obstacle := c.Regenerate(cut, c.History.IsArray(), func(body *dialect.Object) dialect.Resumption {
		thinking := body.Get("thinking")
		body.Update("max_tokens", cut.Remaining(c.About.MaxTokens, thinking.Get("budget_tokens").Int()))
		answer, endsInText := c.answer(cut.TrimmedText())
		history := dialect.Elements(c.History)
		thinks := thinking.IsObject() && thinking.Get("type").Str != "disabled"
		if cut.MayPrefill() && endsInText && !thinks && c.takesPrefill() {
			body.Set("messages", dialect.Array(history, answer)...)
			return c.Req.With(dialect.Prefill, body, seam.AfterPrefill(cut.Text, c.Req.Prefill == "llamacpp"))
		}
		body.Set("messages", dialect.Array(history, answer, dialect.Message("user", "content", "", textBlock(cut.Message())))...)
		return c.Req.Continue(body, cut)
	})
	if res.Seam != nil && res.Method != dialect.Replay && !c.sent.work.answered() {
		return dialect.Resumption{}, "server_tool_unanswered"
	}
	return res, obstacle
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
		blocks = append(blocks, upstream.Body{block.assembled()})
	}
	addText(len(said))
	return dialect.Message("assistant", "content", "", blocks...), endsInText
}

func textBlock(text string) upstream.Body {
	return upstream.Body{`{"type":"text","text":`, dialect.Quote(text), "}"}
}

// takesPrefill goes by a list of older models, since every model from 4.6 on answers prefill with 400.
func (c *call) takesPrefill() bool {
	if c.Req.Prefill != "" {
		return c.Req.Prefill == "always" || c.Req.Prefill == "llamacpp"
	}
	model := strings.NewReplacer("@", "-", ".", "-").Replace(c.About.Model)
	return slices.ContainsFunc([]string{
		"claude-3-", "claude-haiku-4-5-", "claude-sonnet-4-5-", "claude-opus-4-5-", "claude-opus-4-1-",
		"claude-sonnet-4-0-", "claude-opus-4-0-", "claude-sonnet-4-2025", "claude-opus-4-2025",
	}, func(family string) bool { return strings.Contains(model+"-", family) })
}
