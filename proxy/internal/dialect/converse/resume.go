package converse

import (
	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
)

func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	switch {
	case c.sent.serverWork: // a second generation would not see it
		return dialect.Resumption{}, dialect.ServerTool
	case !c.History.IsArray() && cut.TrimmedText() != "": // a managed prompt brings its own messages
		return c.Req.Replay(cut), ""
	}
	return c.Regenerate(cut, true, func(body *dialect.Object) dialect.Resumption {
		if limit := c.About.MaxTokens; limit > 0 {
			limit = cut.Remaining(limit, c.thinking.Get("budget_tokens").Int())
			body.Set("inferenceConfig", string(dialect.Doc(body.Get("inferenceConfig").Raw).SetInt("maxTokens", limit)))
		}
		history, begun := dialect.Elements(c.History), ""
		// Roles must alternate, so an answer that the agent began itself is added to.
		if head, last := dialect.CutLast(c.History); last.Get("role").Str == "assistant" {
			history, begun = head, dialect.Elements(last.Get("content"))
		}
		answer := dialect.Message("assistant", "content", begun, dialect.TextPart(cut.TrimmedText()))
		if cut.MayPrefill() && c.Req.Prefill == "always" {
			body.Set("messages", dialect.Array(history, answer)...)
			return c.Req.With(dialect.Prefill, body, seam.AfterPrefill(cut.Text, false))
		}
		body.Set("messages", dialect.Array(history, answer, dialect.Message("user", "content", "", dialect.TextPart(cut.Message())))...)
		return c.Req.Continue(body, cut)
	})
}
