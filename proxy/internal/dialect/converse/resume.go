package converse

import (
	"slices"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
	"agent-sidecar/proxy/internal/upstream"
)

func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	switch {
	case c.sent.serverWork: // a second generation would not see it
		return dialect.Resumption{}, dialect.ServerTool
	case c.structured || cut.Said() == "" || !c.messages.IsArray(): // a managed prompt brings its own messages
		return c.req.Again(cut), ""
	}
	body := c.req.Editable()
	if body == nil {
		return dialect.Resumption{}, dialect.UnreadableBody
	}
	if limit := c.info.MaxTokens; limit > 0 {
		// Claude wants the limit above the thinking budget.
		limit = max(cut.Remaining(limit), min(c.thinking.Get("budget_tokens").Int()+1, limit))
		body.Set("inferenceConfig", string(dialect.Doc(body.Get("inferenceConfig").Raw).SetInt("maxTokens", limit)))
	}

	history, begun := dialect.Elements(c.messages), ""
	// Roles must alternate, so an answer that the agent began itself is added to.
	if head, last := dialect.CutLast(c.messages); last.Get("role").Str == "assistant" {
		history, begun = head, dialect.Elements(last.Get("content"))
	}
	answer := message("assistant", begun, cut.Said())
	if cut.MayPrefill() && c.req.Prefill == "always" {
		body.Set("messages", dialect.Array(history, answer)...)
		return c.req.With(dialect.Prefill, body, seam.AfterPrefill(cut.Text, false)), ""
	}
	body.Set("messages", dialect.Array(history, answer, message("user", "", cut.Message()))...)
	return c.req.Continue(body, cut), ""
}

// message returns one that ends in text, after some blocks that are JSON already.
func message(role, blocks, text string) upstream.Body {
	content := dialect.Array(blocks, upstream.Body{`{"text":`, dialect.Quote(text), "}"})
	return slices.Concat(upstream.Body{`{"role":"` + role + `","content":`}, content, upstream.Body{"}"})
}
