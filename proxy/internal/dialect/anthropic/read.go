package anthropic

import (
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/sse"
)

// The events that Write cares about.
const (
	tagOther uint8 = iota
	tagMessageStart
	tagTextStart
	tagBlockStart
	tagDelta
	tagBlockStop
	tagMessageDelta
)

// received is what the current attempt has read.
type received struct {
	summary  dialect.Summary
	uncached int64                // input_tokens, which leaves out the cached ones
	blocks   map[int]dialect.Kind // the open ones; text is Content
	notText  int                  // how many of those are not text
}

func (c *call) Read(raw sse.Event) dialect.Event {
	if !raw.HasData || raw.Name == "ping" {
		return dialect.Event{Event: raw, Kind: dialect.Heartbeat, Open: c.got.notText > 0}
	}
	if ev, garbled := dialect.Garbled(raw); garbled {
		return ev
	}
	ev := dialect.Event{Event: raw}
	name := raw.Name
	if name == "" {
		name = gjson.Get(raw.Data, "type").Str
	}
	switch name {
	case "content_block_delta":
		c.got.delta(&ev)
	case "content_block_start":
		c.blockStart(&ev)
	case "content_block_stop":
		ev.Tag, ev.Index = tagBlockStop, index(raw)
		if kind := c.got.close(ev.Index); kind != dialect.Content {
			ev.Kind = kind
		}
	case "message_start":
		ev.Tag, ev.Kind = tagMessageStart, dialect.Opening
		c.got.message(gjson.Get(raw.Data, "message"))
	case "message_delta":
		ev.Tag = tagMessageDelta
		c.got.usage(gjson.Get(raw.Data, "usage"))
		if reason := gjson.Get(raw.Data, "delta.stop_reason").Str; reason != "" {
			c.got.summary.FinishReason, ev.Ends = strings.Clone(reason), dialect.Finish
		}
	case "message_stop":
		ev.Ends = dialect.Terminal
	case "ping":
		ev.Kind = dialect.Heartbeat
	case "error":
		return dialect.Failed(raw, dialect.ParseError(0, raw.Data))
	}
	ev.Open = c.got.notText > 0
	return ev
}

func index(raw sse.Event) int { return int(gjson.Get(raw.Data, "index").Int()) }

func (c *call) blockStart(ev *dialect.Event) {
	block := gjson.Get(ev.Data, "content_block")
	ev.Tag, ev.Index = tagBlockStart, index(ev.Event)
	ev.Kind = c.block(block)
	c.got.close(ev.Index)
	c.got.blocks[ev.Index] = ev.Kind
	if ev.Kind != dialect.Content {
		c.got.notText++
		return
	}
	ev.Tag, ev.Text = tagTextStart, block.Get("text").Str
	if ev.Output = len(ev.Text); ev.Text == "" {
		ev.Kind = dialect.Opening
	}
}

// block takes note of a content block, and returns the kind of its events.
func (c *call) block(block gjson.Result) dialect.Kind {
	name := block.Get("name").Str
	switch block.Get("type").Str {
	case "text":
		return dialect.Content
	case "thinking", "redacted_thinking":
		return dialect.Reasoning
	case "tool_use":
		c.got.summary.Calls = append(c.got.summary.Calls, dialect.ToolCall{ID: strings.Clone(block.Get("id").Str), Name: strings.Clone(name)})
		return dialect.Tool
	case "mcp_tool_use":
		c.acted = true
	case "server_tool_use":
		readOnly := name == "web_search" || name == "web_fetch" || name == "advisor" || strings.HasPrefix(name, "tool_search")
		c.acted = c.acted || !readOnly
	}
	return dialect.Passive
}

func (r *received) close(index int) dialect.Kind {
	kind, open := r.blocks[index]
	if open && kind != dialect.Content {
		r.notText--
	}
	delete(r.blocks, index)
	return kind
}

func (r *received) delta(ev *dialect.Event) {
	ev.Tag, ev.Index = tagDelta, index(ev.Event)
	kind, open := r.blocks[ev.Index]
	if open && kind != dialect.Content {
		ev.Kind, ev.Output = kind, generated(ev.Data)
		return
	}
	text := gjson.Get(ev.Data, "delta.text")
	switch {
	case text.Str != "":
		ev.Kind, ev.Text, ev.Output = dialect.Content, text.Str, len(text.Str)
	case text.Exists():
		ev.Kind = dialect.Heartbeat
	}
}

// generated returns about how many bytes of thinking or arguments a delta holds, without decoding them.
func generated(data string) int {
	const envelope = len(`{"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":""}}`)
	if strings.Contains(data, `"signature_delta"`) {
		return 0
	}
	return max(len(data)-envelope, 0)
}

func (r *received) message(m gjson.Result) {
	r.summary.ID, r.summary.Model = strings.Clone(m.Get("id").Str), strings.Clone(m.Get("model").Str)
	r.usage(m.Get("usage"))
}

// usage takes running totals, each of which replaces the last if it is there.
func (r *received) usage(usage gjson.Result) {
	u := &r.summary.Usage
	for path, count := range map[string]*int64{
		"input_tokens":                          &r.uncached,
		"cache_read_input_tokens":               &u.CacheRead,
		"cache_creation_input_tokens":           &u.CacheWrite,
		"output_tokens":                         &u.Output,
		"output_tokens_details.thinking_tokens": &u.Reasoning,
	} {
		if value := usage.Get(path); value.Type == gjson.Number {
			*count = value.Int()
		}
	}
	u.Input = r.uncached + u.CacheRead + u.CacheWrite
}

func (c *call) Answer(body string) *dialect.Fault {
	m := gjson.Parse(body)
	if m.Get("type").Str == "error" {
		return new(dialect.ParseError(0, body))
	}
	c.got.message(m)
	c.got.summary.FinishReason = m.Get("stop_reason").Str
	m.Get("content").ForEach(func(_, block gjson.Result) bool {
		c.block(block)
		return true
	})
	return nil
}

func (c *call) Summary() dialect.Summary {
	s := c.got.summary
	switch s.FinishReason {
	case "end_turn", "stop_sequence", "refusal":
		s.TurnOver = len(s.Calls) == 0
	}
	return s
}
