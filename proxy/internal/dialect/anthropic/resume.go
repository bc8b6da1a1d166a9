package anthropic

import (
	"slices"
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
)

func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	body, obstacle := c.req.Editable("messages")
	switch {
	case c.structured:
		return dialect.Resumption{}, dialect.StructuredOutput
	case c.stored:
		return dialect.Resumption{}, dialect.StoredResponse
	case obstacle != "":
		return dialect.Resumption{}, obstacle
	case cut.Said() == "":
		return c.req.Again(), ""
	}

	thinking := body.Get("thinking")
	if limit := c.info.MaxTokens; limit > 0 {
		// The API wants the limit above the thinking budget.
		body = body.SetInt("max_tokens", max(cut.Remaining(limit), min(thinking.Get("budget_tokens").Int()+1, limit)))
	}
	body = body.SetRaw("messages.-1", message("assistant", cut.Said()))
	thinks := thinking.IsObject() && thinking.Get("type").Str != "disabled"
	if cut.MayPrefill() && !thinks && c.takesPrefill() {
		return c.req.With(dialect.Prefill, body, seam.AfterPrefill(cut.Text, c.req.Prefill == "llamacpp")), ""
	}
	body = body.SetRaw("messages.-1", message("user", cut.Message()))
	return c.req.With(dialect.Continuation, body, seam.AfterMessage(cut.Text)), ""
}

func message(role, text string) string {
	return `{"role":"` + role + `","content":[{"type":"text","text":` + dialect.Quote(text) + `}]}`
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
