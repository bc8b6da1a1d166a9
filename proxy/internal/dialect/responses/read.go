package responses

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/recovery"
)

// The events that Write cares about. An event's Index is its sequence number, or none.
const (
	tagOther uint8 = iota
	tagComment
	tagReplayed // by a cursor, though the agent has it
	tagLifecycle
	tagItemAdded
	tagItemDone
	tagMessageAdded
	tagMessageDone
	tagTextAdded
	tagText
	tagAnnotation
	tagTextDone // of the text, or of its part
	tagPartAdded
	tagPartDone
	tagEnding
)

const none = -1

// received is what the current attempt has read.
type received struct {
	summary dialect.Summary
	calls   map[string]bool          // by id, with those that the server answered
	billed  map[string]dialect.Usage // the uses of the server's own tools, by id
	open    int                      // items, other than messages, that are not done
	hasText bool                     // the open message has had a delta
	// sealed means that the open message can take no more text: it is closing, or is a refusal or audio.
	sealed     bool
	refusal    bool
	begun      bool // any item has
	commentary bool // the last message was not the final answer
	goesOn     bool // the server said end_turn: false
}

// fields are those of an event that Read needs, taken in one pass.
type fields struct {
	kind, delta string
	sequence    int
	object      gjson.Result // the response, item or part
}

func readFields(raw framing.Event) fields {
	f := fields{kind: raw.Name, sequence: none}
	for key, value := range gjson.Parse(raw.Data).ForEach {
		switch key.Str {
		case "type":
			f.kind = value.Str
		case "delta":
			f.delta = value.Str
		case "sequence_number":
			if value.Type == gjson.Number {
				f.sequence = int(value.Int())
			}
		case "response", "item", "part":
			f.object = value
		}
	}
	return f
}

func (c *call) Read(raw framing.Event) dialect.Event {
	ev := dialect.Event{Event: raw, Index: none}
	switch {
	case strings.HasPrefix(raw.Data, "[DONE]"):
		return dialect.Broke(raw, recovery.CauseTruncated, "the stream ended without its terminal event")
	case !strings.HasPrefix(raw.Data, "{") && raw.Name != "error":
		ev.Kind, ev.Tag = dialect.Heartbeat, tagComment
	default:
		f := readFields(raw)
		ev.Index = f.sequence
		if raw.Name == "error" || f.kind == "response.error" || !strings.HasPrefix(f.kind, "response.") && dialect.ErrorIn(raw) != nil {
			return dialect.Failed(raw, c.streamError(raw.Data))
		}
		if c.Start.Method == dialect.Cursor && f.sequence != none && f.sequence <= c.sent.sequence {
			ev.Kind, ev.Tag = dialect.Heartbeat, tagReplayed
		} else {
			c.classify(&ev, f)
		}
	}
	ev.Open = c.got.open > 0 || c.got.sealed
	return ev
}

func (c *call) classify(ev *dialect.Event, f fields) {
	r := &c.got
	ev.Output = len(f.delta)
	switch name := strings.TrimPrefix(f.kind, "response."); name {
	case "output_text.delta":
		ev.Tag, ev.Kind, ev.Text = tagText, dialect.Content, f.delta
		if f.delta == "" {
			ev.Kind = dialect.Heartbeat
		} else {
			r.hasText, r.sealed = true, false
		}
	case "keepalive", "ping":
		ev.Kind = dialect.Heartbeat
	case "created", "queued", "in_progress":
		if name == "created" && r.begun { // a gateway has tried again behind our back
			*ev = dialect.Broke(ev.Event, recovery.CauseMalformed, "a second response began inside the first")
			return
		}
		ev.Tag, ev.Kind = tagLifecycle, dialect.Opening
		c.identify(f.object)
	case "output_item.added":
		r.begun = true
		c.itemAdded(ev, f.object)
	case "output_item.done":
		c.itemDone(ev, f.object)
	case "content_part.added":
		if ev.Tag = tagPartAdded; f.object.Get("type").Str == "output_text" {
			ev.Tag, ev.Kind = tagTextAdded, dialect.Opening
		}
	case "content_part.done":
		if ev.Tag = tagPartDone; f.object.Get("type").Str == "output_text" {
			ev.Tag, r.sealed = tagTextDone, true
		}
	case "output_text.done":
		ev.Tag, r.sealed = tagTextDone, true
	case "output_text.annotation.added":
		ev.Tag = tagAnnotation
	case "refusal.delta": // it is short, and waits for the end so that a cut in it is a plain retry
		r.refusal, r.sealed = true, true
	case "audio.delta", "audio.transcript.delta":
		ev.Kind, r.sealed = dialect.Content, true
	case "function_call_arguments.delta", "function_call_arguments.done", "custom_tool_call_input.delta", "custom_tool_call_input.done":
		ev.Kind = dialect.Tool
	case "failed", "completed", "incomplete", "cancelled", "done":
		c.ending(ev, name, f.object)
	default:
		if strings.HasPrefix(name, "reasoning") {
			ev.Kind = dialect.Reasoning
		}
	}
}

func (c *call) itemAdded(ev *dialect.Event, item gjson.Result) {
	if ev.Tag, ev.Kind = tagItemAdded, c.item(item); ev.Kind == dialect.Content {
		ev.Tag, ev.Kind = tagMessageAdded, dialect.Opening
	} else {
		c.got.open++
	}
}

func (c *call) itemDone(ev *dialect.Event, item gjson.Result) {
	r := &c.got
	if ev.Tag, ev.Kind = tagItemDone, c.item(item); ev.Kind != dialect.Content {
		r.open = max(r.open-1, 0)
		return
	}
	if !r.hasText { // some servers send a message whole, with no deltas
		ev.Text = messageText(item)
	}
	if ev.Tag, ev.Output = tagMessageDone, len(ev.Text); ev.Text == "" {
		ev.Kind = dialect.Passive
	}
	r.hasText, r.sealed = false, false
}

func (c *call) ending(ev *dialect.Event, name string, response gjson.Result) {
	if name == "failed" || response.Get("status").Str == "failed" {
		c.running = ""
		*ev = dialect.Failed(ev.Event, readError(response.Get("error")))
		return
	}
	c.finish(response)
	s := &c.got.summary
	s.FinishReason = cmp.Or(s.FinishReason, name)
	if ev.Tag, ev.Ends = tagEnding, dialect.Terminal; len(s.Calls) > 0 {
		ev.Kind = dialect.Tool // its snapshot holds them, whether or not they were streamed
	}
}

// identify reads what a response says of itself from the start.
func (c *call) identify(response gjson.Result) {
	s := &c.got.summary
	for key, value := range response.ForEach {
		switch key.Str {
		case "id":
			s.ID = cmp.Or(s.ID, value.Str)
		case "model":
			s.Model = cmp.Or(s.Model, value.Str)
		case "tools": // with those of a stored prompt
			c.hiddenTools = c.hiddenTools && slices.ContainsFunc(value.Array(), hasSideEffects)
		case "store": // OpenRouter and Ollama keep nothing, whatever they are asked
			c.unstored = c.unstored || value.Type == gjson.False
		}
	}
	if c.background {
		c.running = s.ID
	}
}

// finish reads a response in its last state.
func (c *call) finish(response gjson.Result) {
	c.identify(response)
	s := &c.got.summary
	s.FinishReason = cmp.Or(response.Get("incomplete_details.reason").Str, response.Get("status").Str)
	c.got.goesOn = response.Get("end_turn").Type == gjson.False
	s.Usage, s.Uncounted = dialect.OpenAIUsage(response.Get("usage"), "input_tokens", "output_tokens")
	c.About.Terms.NoteTier(response.Get("service_tier").Str)
	s.CutShort = response.Get("status").Str == "incomplete" || c.got.refusal
	if strings.HasSuffix(c.Req.Path, compactPath) {
		return // its output is the history, whose calls have been run
	}
	for _, item := range response.Get("output").ForEach {
		c.item(item)
	}
}

func (c *call) Answer(body string) *dialect.Fault {
	response := gjson.Parse(body)
	failure := response.Get("error")
	failed := failure.Type != gjson.Null || response.Get("status").Str == "failed"
	if c.finish(response); !failed {
		return nil
	}
	c.running = ""
	return new(readError(failure))
}

func (c *call) Summary() dialect.Summary {
	s := c.got.summary
	var used dialect.Usage
	for _, use := range c.got.billed {
		used = used.Plus(use)
	}
	used.Searches = max(used.Searches-s.Usage.Searches, 0) // a gateway may have counted them
	s.Uncounted = s.Uncounted.Plus(used)
	s.TurnOver = s.FinishReason == "completed" && len(s.Calls) == 0 && !c.got.goesOn && !c.got.commentary
	return s
}
