package chat

import (
	"slices"
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing/sse"
)

const deltaPath = "choices.0.delta."

// delivered is what the agent has been given.
type delivered struct {
	// The first chunk's identity, as raw JSON. Some SDKs drop a chunk with another.
	id, created, model string
	reasoning          strings.Builder // from reasoning_content, which some servers want back
}

func (c *call) Write(out []byte, ev *dialect.Event) []byte {
	d, chunk := &c.sent, dialect.Doc(ev.Data)
	if !strings.HasPrefix(ev.Data, "{") {
		return append(out, ev.Raw...)
	}
	if c.hidesUsage && ev.Tag&tagUsage != 0 && !chunk.Get("choices.0").Exists() {
		return out // a client that did not ask for it may take every chunk to have a choice
	}
	if !c.Start.Spliced {
		// Azure opens with a chunk whose id is empty.
		if d.id == "" && chunk.Get("id").Str != "" {
			d.id, d.created, d.model = chunk.Get("id").Raw, chunk.Get("created").Raw, chunk.Get("model").Raw
		}
		if ev.Tag&tagReasoningContent != 0 {
			d.reasoning.WriteString(chunk.Get(deltaPath + "reasoning_content").Str)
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
	chunk = chunk.Replace("id", c.sent.id).Replace("created", c.sent.created).Replace("model", c.sent.model)
	if ev.Tag&tagMessage != 0 {
		chunk = chunk.SetRaw("choices.0.delta", chunk.Get("choices.0.message").Raw)
	}
	chunk = chunk.Delete("choices.0.message") // it has only this attempt's text, with the repeat and the marker
	for _, field := range []string{"role", "reasoning_content", "reasoning", "reasoning_details", "thinking_blocks"} {
		chunk = chunk.Delete(deltaPath + field)
	}
	if ev.Kind == dialect.Tool && len(c.got.signatures) > 0 {
		chunk = c.withSignatures(chunk)
	}
	if ev.Trimmed || ev.Clipped > 0 || chunk.Get(deltaPath+"content").IsArray() {
		chunk = chunk.SetString(deltaPath+"content", ev.Text)
	}
	if usage := chunk.Get("usage"); usage.IsObject() {
		last, _ := readUsage(usage)
		u := c.Start.Joined(last)
		chunk = chunk.
			Update("usage.prompt_tokens", u.Input).
			Update("usage.prompt_tokens_details.cached_tokens", u.CacheRead).
			Update("usage.completion_tokens", u.Output).
			Update("usage.total_tokens", u.Input+u.Output)
	}
	return chunk
}

// withSignatures gives the first chunk of the calls the signatures that belong to them, without
// which the agent's next request is refused. Those of reasoning are bound to our prompt, and stay out.
func (c *call) withSignatures(chunk dialect.Doc) dialect.Doc {
	var kept []string
	for _, s := range c.got.signatures {
		id, format := s.entry.Get("id").Str, s.entry.Get("format").Str
		named := id != "" && slices.ContainsFunc(c.got.calls.all, func(call toolCall) bool { return call.ID == id })
		if named || strings.HasPrefix(format, "google") || s.afterCall && !strings.HasPrefix(format, "anthropic") {
			kept = append(kept, s.entry.Raw)
		}
	}
	if c.got.signatures = nil; kept == nil {
		return chunk
	}
	return chunk.SetRaw(deltaPath+"reasoning_details", "["+strings.Join(kept, ",")+"]")
}

func (c *call) Kept() int64 { return int64(c.sent.reasoning.Cap()) }

func (c *call) Trailer(out []byte) []byte { return sse.Append(out, "", done) }

func (c *call) Fail(out []byte, f dialect.Fault) ([]byte, bool) {
	return sse.Append(out, "", string(f.Nested(dialect.OpenAIError))), true
}
