package chat

import (
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/sse"
)

const deltaPath = "choices.0.delta."

func (c *call) Write(out []byte, ev *dialect.Event) []byte {
	chunk := dialect.Doc(ev.Data)
	if !strings.HasPrefix(ev.Data, "{") {
		return append(out, ev.Raw...)
	}
	if !c.start.Spliced {
		// Azure opens with a chunk whose id is empty.
		if c.pinned.id == "" && chunk.Get("id").Str != "" {
			keepFirst(&c.pinned.id, chunk.Get("id").Raw)
			keepFirst(&c.pinned.created, chunk.Get("created").Raw)
			keepFirst(&c.pinned.model, chunk.Get("model").Raw)
		}
		return append(out, ev.Raw...)
	}
	if ev.Ends == 0 && (ev.Kind == dialect.Opening || ev.Kind != dialect.Tool && ev.Trimmed && ev.Text == "") {
		return out
	}
	return sse.Append(out, ev.Name, string(c.splice(chunk, ev)))
}

// splice makes a chunk of a later attempt part of the first attempt's answer.
func (c *call) splice(chunk dialect.Doc, ev *dialect.Event) dialect.Doc {
	pin := func(path, value string) {
		if value != "" && chunk.Get(path).Exists() {
			chunk = chunk.SetRaw(path, value)
		}
	}
	pin("id", c.pinned.id)
	pin("created", c.pinned.created)
	pin("model", c.pinned.model)
	for _, field := range []string{"role", "reasoning_content", "reasoning", "reasoning_details", "thinking_blocks"} {
		chunk = chunk.Delete(deltaPath + field)
	}
	if ev.Trimmed || chunk.Get(deltaPath+"content").IsArray() {
		chunk = chunk.SetString(deltaPath+"content", ev.Text)
	}
	if usage := chunk.Get("usage"); usage.IsObject() {
		u := c.start.Joined(readUsage(usage))
		chunk = chunk.
			Update("usage.prompt_tokens", u.Input).
			Update("usage.prompt_tokens_details.cached_tokens", u.CacheRead).
			Update("usage.completion_tokens", u.Output).
			Update("usage.total_tokens", u.Input+u.Output)
	}
	return chunk
}

func (c *call) Trailer(out []byte) []byte { return sse.Append(out, "", done) }

func (c *call) Fail(out []byte, f dialect.Fault) ([]byte, bool) {
	body := dialect.OpenAIError(f.Status, f.Words())
	if own := dialect.Doc(f.Body).Get("error"); own.IsObject() {
		body = `{"error":` + dialect.OneLine(own.Raw) + `}`
	}
	return sse.Append(out, "", body), true
}
