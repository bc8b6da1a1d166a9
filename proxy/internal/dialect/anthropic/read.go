package anthropic

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/recovery"
)

// The events that Write cares about.
const (
	tagOther uint8 = iota
	tagMessageStart
	tagTextStart
	tagBlockStart
	tagText
	tagCitation
	tagDelta // of a block that is not text
	tagBlockStop
	tagMessageDelta
)

// received is what the current attempt has read.
type received struct {
	summary  dialect.Summary
	uncached int64 // input_tokens, which leaves out the cached ones
	blocks   map[int]openBlock
	notText  int  // how many of those are not text
	begun    bool // any block has
}

type openBlock struct {
	kind dialect.Kind // of its events; text is Content
	call int          // its place among the calls, if it is one
}

func (c *call) Read(raw framing.Event) dialect.Event {
	if !raw.HasData || raw.Name == "ping" {
		return dialect.Event{Event: raw, Kind: dialect.Heartbeat, Open: c.got.notText > 0}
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
		if c.got.begun { // a gateway has tried again behind our back
			return dialect.Broke(raw, recovery.CauseMalformed, "a second message began inside the first")
		}
		ev.Tag, ev.Kind = tagMessageStart, dialect.Opening
		c.message(gjson.Get(raw.Data, "message"))
	case "message_delta":
		ev.Tag = tagMessageDelta
		c.usage(gjson.Get(raw.Data, "usage"))
		if reason := gjson.Get(raw.Data, "delta.stop_reason").Str; reason == "compaction" && c.Start.Spliced {
			return dialect.Broke(raw, recovery.CauseBadContinuation, "the continuation stopped to compact")
		} else if reason != "" {
			c.got.summary.FinishReason, ev.Ends = reason, dialect.Finish
		}
	case "message_stop":
		if c.got.summary.FinishReason == "" && len(c.got.blocks) > 0 {
			return dialect.Broke(raw, recovery.CauseTruncated, "the message stopped inside a block, with no reason")
		}
		ev.Ends = dialect.Terminal
	case "ping":
		ev.Kind = dialect.Heartbeat
	default:
		if fault := dialect.ErrorIn(raw); fault != nil {
			return dialect.Failed(raw, *fault)
		}
	}
	ev.Open = c.got.notText > 0
	return ev
}

func index(raw framing.Event) int { return int(gjson.Get(raw.Data, "index").Int()) }

func (c *call) blockStart(ev *dialect.Event) {
	block := gjson.Get(ev.Data, "content_block")
	ev.Tag, ev.Index = tagBlockStart, index(ev.Event)
	ev.Kind = c.block(block)
	c.got.close(ev.Index)
	c.got.blocks[ev.Index], c.got.begun = openBlock{ev.Kind, len(c.got.summary.Calls) - 1}, true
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
	case "thinking", "redacted_thinking", "compaction": // a second generation's compaction would discard the first's text
		return dialect.Reasoning
	case "tool_use":
		call := dialect.ToolCall{ID: block.Get("id").Str, Name: name}
		if input := block.Get("input").Raw; input != "{}" {
			call.Add(input)
		}
		c.got.summary.Calls = append(c.got.summary.Calls, call)
		return dialect.Tool
	case "mcp_tool_use":
		c.Acted = true
	case "server_tool_use":
		c.Acted = c.Acted || !c.onlyReads(name)
	}
	return dialect.Passive
}

func (r *received) close(index int) dialect.Kind {
	block, open := r.blocks[index]
	if open && block.kind != dialect.Content {
		r.notText--
	}
	delete(r.blocks, index)
	return block.kind
}

func (r *received) delta(ev *dialect.Event) {
	ev.Index = index(ev.Event)
	if r.notText > 0 {
		if block, open := r.blocks[ev.Index]; open && block.kind != dialect.Content {
			ev.Tag, ev.Kind, ev.Output = tagDelta, block.kind, generated(ev.Data)
			if block.kind == dialect.Tool {
				r.summary.Calls[block.call].Add(gjson.Get(ev.Data, "delta.partial_json").Str)
			}
			return
		}
	}
	text := gjson.Get(ev.Data, "delta.text")
	switch ev.Tag = tagText; {
	case text.Str != "":
		ev.Kind, ev.Text, ev.Output = dialect.Content, text.Str, len(text.Str)
	case text.Exists():
		ev.Kind = dialect.Heartbeat
	default:
		ev.Tag = tagCitation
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

func (c *call) message(m gjson.Result) {
	c.got.summary.ID, c.got.summary.Model = m.Get("id").Str, m.Get("model").Str
	c.usage(m.Get("usage"))
}

func inRegion(geo string) bool { return geo != "" && geo != "global" && geo != "not_available" }

// usage takes running totals, each of which replaces the last if it is there.
func (c *call) usage(usage gjson.Result) {
	r, u := &c.got, &c.got.summary.Usage
	c.About.Terms.NoteTier(usage.Get("speed").Str)
	if geo := usage.Get("inference_geo").Str; geo != "" {
		c.About.Terms.InRegion = inRegion(geo)
	}
	if cost := usage.Get("cost"); cost.Type == gjson.Number && !usage.Get("is_byok").Bool() { // a gateway's
		u.CostUSD, u.Priced = cost.Num, true
	}
	for path, count := range map[string]*int64{
		"input_tokens":                             &r.uncached,
		"cache_read_input_tokens":                  &u.CacheRead,
		"cache_creation_input_tokens":              &u.CacheWrite,
		"cache_creation.ephemeral_1h_input_tokens": &u.CacheWriteLong,
		"output_tokens":                            &u.Output,
		"output_tokens_details.thinking_tokens":    &u.Reasoning,
		"server_tool_use.web_search_requests":      &u.Searches,
	} {
		if value := usage.Get(path); value.Type == gjson.Number {
			*count = value.Int()
		}
	}
	u.Input = r.uncached + u.CacheRead + u.CacheWrite
	if iterations := usage.Get("iterations").Array(); len(iterations) > 0 {
		r.iterations(iterations)
	}
}

// iterations finds what the totals leave out: compactions, advisors, and what a model wrote before it
// refused and a fallback took over. A refusal before any output is free.
func (r *received) iterations(all []gjson.Result) {
	s := &r.summary
	s.Shares, s.Uncounted = nil, dialect.Usage{}
	last := all[len(all)-1]
	fellBack := last.Get("type").Str == "fallback_message"
	if fellBack {
		s.Model = cmp.Or(last.Get("model").Str, s.Model)
	}
	for _, pass := range all {
		read, write := pass.Get("cache_read_input_tokens").Int(), pass.Get("cache_creation_input_tokens").Int()
		share := dialect.Share{Model: pass.Get("model").Str, Usage: dialect.Usage{
			Input: pass.Get("input_tokens").Int() + read + write, Output: pass.Get("output_tokens").Int(),
			CacheRead: read, CacheWrite: write, CacheWriteLong: pass.Get("cache_creation.ephemeral_1h_input_tokens").Int(),
		}}
		if kind := pass.Get("type").Str; kind == "compaction" || kind == "advisor_message" || fellBack && share.Model != s.Model && share.Usage.Output > 0 {
			s.Shares, s.Uncounted = append(s.Shares, share), s.Uncounted.Plus(share.Usage)
		}
	}
}

func (c *call) Answer(body string) *dialect.Fault {
	m := gjson.Parse(body)
	if m.Get("type").Str == "error" || dialect.IsError(m.Get("error")) {
		return new(dialect.ParseError(0, body))
	}
	c.message(m)
	c.got.summary.FinishReason = m.Get("stop_reason").Str
	for _, block := range m.Get("content").ForEach {
		c.block(block)
	}
	return nil
}

func (c *call) Summary() dialect.Summary {
	s := c.got.summary
	s.HalfCall = c.got.notText > 0 && len(s.Calls) > 0
	s.Judge()
	return s
}
