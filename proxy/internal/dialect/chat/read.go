package chat

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/sse"
	"agent-sidecar/recovery"
)

const done = "[DONE]"

// received is what the current attempt has read.
type received struct {
	summary  dialect.Summary
	finished map[int64]bool   // by choice
	calls    map[[2]int64]int // from choice and call index to the place in summary.Calls
	content  bool             // anything has been generated
	thinking bool
	// odd is set by a refusal or audio, which no continuation can go on from.
	odd bool
}

func (c *call) Read(raw sse.Event) dialect.Event {
	ev := dialect.Event{Event: raw, Kind: dialect.Heartbeat}
	switch {
	case raw.Data == "" || raw.Name == "ping":
	case strings.HasPrefix(raw.Data, done):
		// Servers send it after errors too. Some ignore n, so count the choices that came.
		if n := len(c.got.finished); n == 0 || c.got.done() < n {
			return dialect.Failed(raw, dialect.Broken(recovery.CauseTruncated, "the stream ended without a finish reason"))
		}
		ev.Kind, ev.Ends = dialect.Passive, dialect.Terminal
	default:
		if bad, garbled := dialect.Garbled(raw); garbled {
			return bad
		}
		if c.chunk(&ev); raw.Name == "error" && ev.Fault == nil {
			ev.Fault = new(dialect.ParseError(0, raw.Data))
		}
		if ev.Fault != nil {
			return dialect.Failed(raw, *ev.Fault)
		}
	}
	ev.Open = c.got.thinking || c.got.odd
	return ev
}

func (c *call) chunk(ev *dialect.Event) {
	r := &c.got
	known := false
	gjson.Parse(ev.Data).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "id":
			keepFirst(&r.summary.ID, value.Str)
		case "model":
			keepFirst(&r.summary.Model, value.Str)
		case "choices":
			known = true
			value.ForEach(func(_, choice gjson.Result) bool {
				r.choice(ev, choice)
				return true
			})
		case "usage":
			if value.IsObject() {
				r.summary.Usage = readUsage(value)
			}
		case "error":
			if value.Type != gjson.Null {
				ev.Fault = new(dialect.ParseError(0, ev.Data))
			}
		}
		return true
	})
	switch {
	case ev.Kind != dialect.Heartbeat || ev.Ends != 0:
		r.content = true
	case !known:
		ev.Kind = dialect.Passive
	case !r.content:
		ev.Kind = dialect.Opening
	}
	if ev.Ends != 0 && ev.Kind == dialect.Heartbeat {
		ev.Kind = dialect.Passive
	}
	if ev.Ends != 0 && r.done() < c.choices {
		ev.Ends = 0
	}
}

func (r *received) choice(ev *dialect.Event, choice gjson.Result) {
	var index int64
	var delta gjson.Result
	var reason string
	choice.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "index":
			index = value.Int()
		case "delta", "message":
			delta = value
		case "finish_reason":
			reason = value.Str
		}
		return true
	})
	r.delta(ev, index, delta)

	switch reason {
	case "":
		if _, seen := r.finished[index]; !seen {
			r.finished[index] = false
		}
	case "error", "abort", "network_error", "insufficient_system_resource":
		if ev.Fault == nil {
			ev.Fault = new(dialect.Broken(recovery.CauseServerError, "the answer ended with the finish reason "+reason))
		}
	default:
		r.finished[index], r.summary.FinishReason, ev.Ends = true, strings.Clone(reason), dialect.Finish
	}
}

func (r *received) done() int {
	n := 0
	for _, finished := range r.finished {
		if finished {
			n++
		}
	}
	return n
}

func (r *received) delta(ev *dialect.Event, choice int64, delta gjson.Result) {
	// An event with several things in it is held as the most delicate of them.
	raise := func(kind dialect.Kind, size int) {
		if size > 0 {
			ev.Kind, ev.Output = max(ev.Kind, kind), ev.Output+size
			r.thinking = ev.Kind == dialect.Reasoning
		}
	}
	delta.ForEach(func(key, value gjson.Result) bool {
		if value.Type == gjson.Null || value.Raw == "[]" || value.Raw == `""` {
			return true
		}
		switch key.Str {
		case "content":
			text := value.Str
			if value.IsArray() { // Mistral's reasoning models send typed parts
				for _, part := range value.Get("#.text").Array() {
					text += part.Str
				}
				raise(dialect.Reasoning, 1)
			}
			ev.Text += text
			raise(dialect.Content, len(text))
		case "reasoning_content", "reasoning":
			raise(dialect.Reasoning, max(len(value.Str), 1))
		case "reasoning_details", "thinking_blocks":
			raise(dialect.Reasoning, 1)
		case "refusal", "audio":
			r.odd = true
			raise(dialect.Content, 1)
		case "tool_calls":
			value.ForEach(func(position, call gjson.Result) bool {
				if index := call.Get("index"); index.Exists() {
					position = index
				}
				r.toolCall([2]int64{choice, position.Int()}, call.Get("id").Str, cmp.Or(call.Get("function.name").Str, call.Get("custom.name").Str))
				raise(dialect.Tool, max(len(call.Get("function.arguments").Str), 1))
				return true
			})
		case "function_call":
			r.toolCall([2]int64{choice, -1}, "", value.Get("name").Str)
			raise(dialect.Tool, len(value.Raw))
		}
		return true
	})
}

func (r *received) toolCall(key [2]int64, id, name string) {
	calls := &r.summary.Calls
	at, seen := r.calls[key]
	// Some servers give every call the index 0, and tell them apart by id.
	if !seen || id != "" && (*calls)[at].ID != "" && id != (*calls)[at].ID {
		at = len(*calls)
		r.calls[key], *calls = at, append(*calls, dialect.ToolCall{})
	}
	call := &(*calls)[at]
	keepFirst(&call.ID, id)
	keepFirst(&call.Name, name)
}

// keepFirst copies value into a string that is still empty.
func keepFirst(kept *string, value string) {
	if *kept == "" {
		*kept = strings.Clone(value)
	}
}

func readUsage(usage gjson.Result) dialect.Usage {
	return dialect.Usage{
		Input:      usage.Get("prompt_tokens").Int(),
		CacheRead:  usage.Get("prompt_tokens_details.cached_tokens").Int(),
		CacheWrite: usage.Get("prompt_tokens_details.cache_write_tokens").Int(),
		Output:     usage.Get("completion_tokens").Int(),
		Reasoning:  usage.Get("completion_tokens_details.reasoning_tokens").Int(),
	}
}

// Answer reads a whole answer as one chunk, with "message" where a chunk has "delta".
func (c *call) Answer(body string) *dialect.Fault {
	ev := dialect.Event{Event: sse.Event{Data: body}, Kind: dialect.Heartbeat}
	c.chunk(&ev)
	return ev.Fault
}

func (c *call) Summary() dialect.Summary {
	s := c.got.summary
	s.TurnOver = len(s.Calls) == 0 && (s.FinishReason == "stop" || s.FinishReason == "content_filter")
	return s
}
