package chat

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/recovery"
)

const done = "[DONE]"

// The bits of an event's Tag.
const (
	tagReasoningContent = 1 << iota
	tagRefusal
	tagMessage // it has a whole message in place of a delta
	tagUsage   // it has usage, and may have nothing else
)

// received is what the current attempt has read.
type received struct {
	summary  dialect.Summary
	finished map[int64]bool // by choice
	calls    toolCalls
	streamed bool // the answer is a stream
	hasDelta bool
	content  bool // anything has been generated
	thinking bool
	// No continuation can go on from these two.
	refusal, audio bool
	// counted means that the last chunk was a closing count of tokens.
	counted bool

	keepsSignatures bool
	signatures      []signature
}

// signature is a signed entry of reasoning_details.
type signature struct {
	entry     gjson.Result
	afterCall bool
}

func (c *call) Read(raw framing.Event) dialect.Event {
	ev := dialect.Event{Event: raw, Kind: dialect.Heartbeat}
	switch c.got.streamed = true; {
	case raw.Data == "" || raw.Name == "ping":
	case strings.HasPrefix(raw.Data, done):
		if fault := c.unfinished(); fault != nil {
			return dialect.Failed(raw, *fault)
		}
		ev.Kind, ev.Ends = dialect.Passive, dialect.Terminal
	default:
		if c.chunk(&ev); ev.Fault != nil {
			return dialect.Failed(raw, *ev.Fault)
		}
	}
	ev.Open = c.got.thinking || c.got.refusal || c.got.audio
	return ev
}

// unfinished judges a [DONE], which servers send after a failure too. Some
// ignore n, so it counts the choices that came; some never give a finish reason.
func (c *call) unfinished() *dialect.Fault {
	r := &c.got
	switch {
	case !r.content:
		return new(dialect.Broken(recovery.CauseTruncated, "the stream ended without an answer"))
	case r.done() == len(r.finished) || r.counted || c.Req.TrustDone:
		return nil
	}
	return new(dialect.Broken(recovery.CauseTruncated,
		"the stream ended with [DONE] but no finish reason or usage; if this server always ends so, set trust_done: true on its route"))
}

func (c *call) chunk(ev *dialect.Event) {
	r := &c.got
	known, failed, hasUsage, hadUsage := false, ev.Name == "error", false, r.summary.Usage != dialect.Usage{}
	for key, value := range gjson.Parse(ev.Data).ForEach {
		switch key.Str {
		case "id":
			r.summary.ID = cmp.Or(r.summary.ID, value.Str)
		case "model":
			r.summary.Model = cmp.Or(r.summary.Model, value.Str)
		case "choices":
			known = true
			for _, choice := range value.ForEach {
				r.choice(ev, choice)
			}
		case "usage":
			if value.IsObject() {
				r.summary.Usage, r.summary.Uncounted = readUsage(value)
				hasUsage, ev.Tag = r.summary.Usage.Output > 0, ev.Tag|tagUsage
			}
		case "x_groq":
			if usage := value.Get("usage"); usage.IsObject() {
				r.summary.Usage, r.summary.Uncounted = readUsage(usage)
			}
		case "service_tier":
			c.About.Terms.NoteTier(value.Str)
		case "error":
			failed = failed || dialect.IsError(value)
		}
	}
	if failed {
		ev.Fault = new(dialect.ParseError(0, ev.Data))
	} else if !known {
		ev.Fault = dialect.ErrorIn(ev.Event)
	}

	generated := ev.Kind != dialect.Heartbeat || ev.Tag&tagRefusal != 0
	if generated || hasUsage { // a running count on every chunk proves nothing
		r.counted = hasUsage && (!generated || !hadUsage)
	}
	r.content = r.content || generated || ev.Ends != 0
	switch {
	case ev.Kind != dialect.Heartbeat:
	case generated || ev.Ends != 0 || !known:
		ev.Kind = dialect.Passive
	case !r.content:
		ev.Kind = dialect.Opening
	}
	if ev.Ends != 0 && r.done() < c.choices {
		ev.Ends = 0
	}
}

func (r *received) choice(ev *dialect.Event, choice gjson.Result) {
	var index int64
	var delta, message gjson.Result
	var reason string
	for key, value := range choice.ForEach {
		switch key.Str {
		case "index":
			index = value.Int()
		case "delta":
			delta = value
		case "message":
			message = value
		case "finish_reason":
			reason = value.Str
		case "error":
			if dialect.IsError(value) {
				ev.Fault = new(dialect.ParseError(0, `{"error":`+value.Raw+`}`))
			}
		}
	}
	// Some servers add the message so far to each delta, and some an empty delta to a whole answer.
	if r.hasDelta = r.hasDelta || delta.IsObject(); message.IsObject() && (!r.streamed || !r.hasDelta) {
		delta, ev.Tag = message, ev.Tag|tagMessage
	}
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
		r.finished[index], r.summary.FinishReason, ev.Ends = true, reason, dialect.Finish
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
	for key, value := range delta.ForEach {
		if value.Type == gjson.Null || value.Raw == "[]" || value.Raw == `""` {
			continue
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
		case "reasoning_content":
			ev.Tag |= tagReasoningContent
			fallthrough
		case "reasoning":
			raise(dialect.Reasoning, max(len(value.Str), 1))
		case "reasoning_details":
			r.keepSignatures(value, delta)
			fallthrough
		case "thinking_blocks":
			raise(dialect.Reasoning, 1)
		case "refusal": // it is short, and waits for the end so that a cut in it is a plain retry
			r.refusal, ev.Tag, ev.Output = true, ev.Tag|tagRefusal, ev.Output+len(value.Str)
		case "audio":
			r.audio = true
			raise(dialect.Content, 1)
		case "tool_calls":
			for position, call := range value.ForEach {
				if index := call.Get("index"); index.Exists() {
					position = index
				}
				p := piece{id: call.Get("id").Str, name: call.Get("function.name").Str, arguments: call.Get("function.arguments").String()}
				if custom := call.Get("custom"); custom.IsObject() {
					p.name, p.arguments, p.custom = custom.Get("name").Str, custom.Get("input").Str, true
				}
				r.calls.add(callKey{choice, position.Int()}, p)
				raise(dialect.Tool, max(len(p.arguments), 1))
			}
		case "function_call":
			r.calls.add(callKey{choice, -1}, piece{name: value.Get("name").Str, arguments: value.Get("arguments").Str})
			raise(dialect.Tool, len(value.Raw))
		}
	}
}

func (r *received) keepSignatures(details, delta gjson.Result) {
	if !r.keepsSignatures {
		return
	}
	for _, entry := range details.Array() {
		if entry.Get("data").Str != "" || entry.Get("signature").Str != "" {
			r.signatures = append(r.signatures, signature{entry, len(r.calls.all) > 0 || delta.Get("tool_calls.0").Exists()})
		}
	}
}

func readUsage(usage gjson.Result) (u, uncounted dialect.Usage) {
	return dialect.OpenAIUsage(usage, "prompt_tokens", "completion_tokens")
}

// Answer reads a whole answer as one chunk, with "message" where a chunk has "delta".
func (c *call) Answer(body string) *dialect.Fault {
	ev := dialect.Event{Event: framing.Event{Data: body}, Kind: dialect.Heartbeat}
	c.chunk(&ev)
	return ev.Fault
}

func (c *call) Summary() dialect.Summary {
	s := c.got.summary
	c.got.calls.summarise(&s)
	if c.searches && c.got.content {
		s.Usage.Searches = max(s.Usage.Searches, 1)
	}
	if s.Judge(); s.FinishReason == "stop" || s.FinishReason == "" { // an answer with no reason ends only where the server gives none
		s.TurnOver, s.CutShort = len(s.Calls) == 0, c.got.refusal
	}
	return s
}
