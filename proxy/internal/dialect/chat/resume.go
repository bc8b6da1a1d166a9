package chat

import (
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
	"agent-sidecar/proxy/internal/upstream"
)

func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	return c.Regenerate(cut, c.History.IsArray(), func(body *dialect.Object) dialect.Resumption { return c.extend(body, cut) })
}

func (c *call) extend(body *dialect.Object, cut dialect.Cut) dialect.Resumption {
	for _, limit := range []string{"max_tokens", "max_completion_tokens"} {
		body.Update(limit, cut.Remaining(body.Get(limit).Int(), 0))
	}
	history, answer, begun := c.ownPrefill()
	answer.Set("content", dialect.Quote(begun+cut.TrimmedText()))
	if reasoning := c.sent.reasoning.String(); reasoning != "" {
		answer.Set("reasoning_content", dialect.Quote(reasoning))
	}

	profile := c.Req.Prefill
	if profile == "" || profile == "never" || !cut.MayPrefill() {
		answer.Delete("prefix")
		body.Delete("continue_final_message", "add_generation_prompt")
		ask := upstream.Body{`{"role":"user","content":`, dialect.Quote(cut.Message()), "}"}
		body.Set("messages", dialect.Array(history, answer.Pieces(), ask)...)
		return c.Req.Continue(body, cut)
	}

	switch profile {
	case "vllm":
		body.Set("continue_final_message", "true")
		body.Set("add_generation_prompt", "false")
		body.Delete("echo")
	case "deepseek", "mistral":
		answer.Set("prefix", "true")
	}
	body.Set("messages", dialect.Array(history, answer.Pieces())...)
	res := c.Req.With(dialect.Prefill, body, seam.AfterPrefill(begun+cut.Text, profile == "mistral" || profile == "llamacpp"))
	if profile == "deepseek" {
		res.Request.Path = betaPath(res.Request.Path)
	}
	return res
}

// ownPrefill returns the assistant's message with which the agent itself ended
// its request and its text, or else a new one, and the messages before it.
func (c *call) ownPrefill() (history string, answer *dialect.Object, text string) {
	history, last := dialect.CutLast(c.History)
	if last.Get("role").Str == "assistant" && last.Get("content").Type == gjson.String && !last.Get("tool_calls.0").Exists() {
		return history, dialect.Split(last.Raw), last.Get("content").Str
	}
	return dialect.Elements(c.History), dialect.Split(`{"role":"assistant"}`), ""
}

// betaPath moves a path to where DeepSeek takes prefill.
func betaPath(path string) string {
	const endpoint = "/chat/completions"
	base := strings.TrimSuffix(path, endpoint)
	return strings.TrimSuffix(strings.TrimSuffix(base, "/v1"), "/beta") + "/beta" + endpoint
}
