package chat

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
)

func (c *call) Resume(cut dialect.Cut) (dialect.Resumption, string) {
	body, obstacle := c.req.Editable("messages")
	if obstacle = cmp.Or(c.obstacle, obstacle); obstacle != "" {
		return dialect.Resumption{}, obstacle
	}
	if cut.Said() == "" {
		return c.req.Again(), ""
	}
	for _, limit := range []string{"max_tokens", "max_completion_tokens"} {
		body = body.Update(limit, cut.Remaining(body.Get(limit).Int()))
	}
	body, last := withAnswer(body, cut.Said())

	profile := c.req.Prefill
	if profile == "" || profile == "never" || !cut.MayPrefill() {
		// The agent's own request may have been a prefill.
		body = body.Delete(last + ".prefix").Delete("continue_final_message").Delete("add_generation_prompt")
		body = body.SetRaw("messages.-1", message("user", cut.Message()))
		return c.req.With(dialect.Continuation, body, seam.AfterMessage(cut.Text)), ""
	}

	switch profile {
	case "vllm":
		body = body.SetRaw("continue_final_message", "true").SetRaw("add_generation_prompt", "false").Delete("echo")
	case "deepseek", "mistral":
		body = body.SetRaw(last+".prefix", "true")
	}
	echo := profile == "mistral" || profile == "llamacpp"
	prefill := strings.TrimSuffix(body.Get(last+".content").Str, cut.Said()) + cut.Text
	res := c.req.With(dialect.Prefill, body, seam.AfterPrefill(prefill, echo))
	if profile == "deepseek" {
		res.Request.Path = betaPath(res.Request.Path)
	}
	return res, ""
}

// withAnswer ends the messages with the assistant's text, and returns that message's path.
func withAnswer(body dialect.Doc, text string) (dialect.Doc, string) {
	n := int(body.Get("messages.#").Int())
	last := "messages." + strconv.Itoa(n-1)
	if m := body.Get(last); m.Get("role").Str == "assistant" && m.Get("content").Type == gjson.String && !m.Get("tool_calls.0").Exists() {
		return body.SetString(last+".content", m.Get("content").Str+text), last
	}
	return body.SetRaw("messages.-1", message("assistant", text)), "messages." + strconv.Itoa(n)
}

func message(role, text string) string {
	return `{"role":"` + role + `","content":` + dialect.Quote(text) + `}`
}

// betaPath moves a path to where DeepSeek takes prefill.
func betaPath(path string) string {
	const endpoint = "/chat/completions"
	base := strings.TrimSuffix(path, endpoint)
	return strings.TrimSuffix(strings.TrimSuffix(base, "/v1"), "/beta") + "/beta" + endpoint
}
