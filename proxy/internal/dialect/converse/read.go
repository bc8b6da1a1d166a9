package converse

import (
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/dialect/bedrock"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/recovery"
)

// The events that Write cares about.
const (
	tagOther uint8 = iota
	tagMessageStart
	tagText
	tagCitation
	tagBlock // the start or a delta of any other block
	tagBlockStop
	tagMessageStop
	tagMetadata
)

// received is what the current attempt has read.
type received struct {
	started bool
	summary dialect.Summary
	blocks  map[int]block // the open ones that are not text
}

type block struct {
	kind dialect.Kind
	call int // its place among the summary's calls, if it is one
}

func (c *call) Read(raw framing.Event) dialect.Event {
	r, data := &c.got, gjson.Parse(raw.Data)
	ev := dialect.Event{Event: raw, Index: int(data.Get("contentBlockIndex").Int())}
	switch raw.Name {
	case "contentBlockDelta":
		r.delta(&ev, data.Get("delta"))
	case "contentBlockStart":
		if start := data.Get("start"); len(start.Map()) > 0 {
			r.blocks[ev.Index] = c.block(start)
			ev.Tag, ev.Kind = tagBlock, r.blocks[ev.Index].kind
		} else { // AWS gives text no start, but gateways do
			ev.Tag, ev.Kind = tagText, dialect.Opening
		}
	case "contentBlockStop":
		ev.Tag, ev.Kind = tagBlockStop, r.blocks[ev.Index].kind
		delete(r.blocks, ev.Index)
	case "messageStart":
		if r.started {
			return dialect.Broke(raw, recovery.CauseMalformed, "a second message began inside the first")
		}
		r.started, ev.Tag, ev.Kind = true, tagMessageStart, dialect.Opening
	case "messageStop":
		r.summary.FinishReason = strings.Clone(data.Get("stopReason").Str)
		ev.Tag, ev.Ends = tagMessageStop, dialect.Finish
	case "metadata":
		r.usage(data.Get("usage"))
		c.About.Terms.NoteTier(data.Get("serviceTier.type").Str)
		if ev.Tag = tagMetadata; r.summary.FinishReason != "" {
			ev.Ends = dialect.Terminal
		}
	case bedrock.Heartbeat: // of another sidecar
		ev.Kind = dialect.Heartbeat
	}
	ev.Open = len(r.blocks) > 0
	return ev
}

// block takes note of a block, from its start or from all of it.
func (c *call) block(content gjson.Result) block {
	use, calls := content.Get("toolUse"), &c.got.summary.Calls
	name := strings.Clone(use.Get("name").Str)
	if use.Get("type").Str == "server_tool_use" {
		c.Acted = c.Acted || !onlyReads(name)
	} else if use.Exists() {
		call := dialect.ToolCall{ID: strings.Clone(use.Get("toolUseId").Str), Name: name}
		call.Add(use.Get("input").Raw)
		*calls = append(*calls, call)
		return block{kind: dialect.Tool, call: len(*calls) - 1}
	}
	return block{kind: dialect.Passive}
}

func (r *received) delta(ev *dialect.Event, delta gjson.Result) {
	if text := delta.Get("text"); text.Exists() {
		ev.Tag, ev.Kind, ev.Text, ev.Output = tagText, dialect.Content, text.Str, len(text.Str)
		if text.Str == "" {
			ev.Kind = dialect.Opening
		}
		return
	}
	if delta.Get("citation").Exists() {
		ev.Tag = tagCitation
		return
	}
	b, input := r.blocks[ev.Index], delta.Get("toolUse.input").Str
	if reasoning := delta.Get("reasoningContent"); reasoning.Exists() {
		b.kind, ev.Output = dialect.Reasoning, len(reasoning.Get("text").Str)
	} else if ev.Output = len(input); b.kind == dialect.Tool {
		r.summary.Calls[b.call].Add(input)
	}
	r.blocks[ev.Index], ev.Tag, ev.Kind = b, tagBlock, b.kind
}

// usage adds in the cached tokens, which inputTokens leaves out.
func (r *received) usage(usage gjson.Result) {
	read, written := usage.Get("cacheReadInputTokens").Int(), usage.Get("cacheWriteInputTokens").Int()
	r.summary.Usage = dialect.Usage{
		Input: usage.Get("inputTokens").Int() + read + written, Output: usage.Get("outputTokens").Int(),
		CacheRead: read, CacheWrite: written, CacheWriteLong: usage.Get(`cacheDetails.#(ttl=="1h").inputTokens`).Int(),
	}
}

func (c *call) Answer(body string) *dialect.Fault {
	answer := gjson.Parse(body)
	c.got.summary.FinishReason = strings.Clone(answer.Get("stopReason").Str)
	c.got.usage(answer.Get("usage"))
	c.About.Terms.NoteTier(answer.Get("serviceTier.type").Str)
	for _, content := range answer.Get("output.message.content").Array() {
		c.block(content)
	}
	return nil
}

func (c *call) Summary() dialect.Summary {
	s := c.got.summary
	s.HalfCall = len(c.got.blocks) > 0 && len(s.Calls) > 0
	s.Judge()
	return s
}
