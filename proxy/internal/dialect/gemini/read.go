package gemini

import (
	"cmp"
	"math/bits"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/sse"
)

// maxCandidates is how many fit a bit set. The API allows 8.
const maxCandidates = 64

// The bits of an event's Tag.
const (
	tagCheckpoint = 1 << iota // it has a token, and the answer goes on
	tagNonText                // it has a part that a continuation could not show the model
)

// received is what the current attempt has read.
type received struct {
	summary        dialect.Summary
	usage          string // the latest, since each is a running total
	seen, finished uint64 // candidates, a bit each
	pastCheckpoint bool
	serverTool     bool
	texts          []string // of the current event
}

func (c *call) Read(raw sse.Event) dialect.Event {
	ev := dialect.Event{Event: raw, Kind: dialect.Heartbeat}
	if raw.Data == "" {
		// An error may come as bare JSON.
		if strings.HasPrefix(raw.Raw, "{") && gjson.Get(raw.Raw, "error").IsObject() {
			return dialect.Failed(raw, dialect.ParseError(0, strings.TrimSpace(raw.Raw)))
		}
		return ev
	}
	if bad, garbled := dialect.Garbled(raw); garbled {
		return bad
	}
	if c.response(&ev); ev.Fault != nil {
		return dialect.Failed(raw, *ev.Fault)
	}
	if ev.Kind == dialect.Reasoning && ev.Tag&tagNonText != 0 {
		ev.Kind = dialect.Passive // unlike thoughts, a continuation's tool work is kept
	}

	// A token resumes at its checkpoint, so the agent must have nothing past the newest one.
	switch checkpoint := ev.Tag&tagCheckpoint != 0; {
	case !c.usesCheckpoints() || ev.Kind == dialect.Tool:
	case checkpoint:
		ev.Kind, c.got.pastCheckpoint = dialect.Content, true
	case c.got.pastCheckpoint && ev.Kind == dialect.Content:
		ev.Kind = dialect.Passive
	}
	return ev
}

func (c *call) response(ev *dialect.Event) {
	r := &c.got
	known, blocked := false, false
	ev.Kind = dialect.Opening // until it turns out to say something
	gjson.Parse(ev.Data).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "candidates":
			known = true
			value.ForEach(func(_, candidate gjson.Result) bool {
				r.candidate(ev, candidate)
				return true
			})
		case "usageMetadata":
			known, r.usage = true, value.Raw
		case "responseId":
			r.summary.ID = cmp.Or(r.summary.ID, value.Str)
		case "modelVersion":
			r.summary.Model = cmp.Or(r.summary.Model, value.Str)
		case "promptFeedback":
			if reason := value.Get("blockReason").Str; reason != "" {
				blocked, r.summary.FinishReason = true, reason
			}
		case "error":
			if value.Type != gjson.Null {
				ev.Fault = new(dialect.ParseError(0, ev.Data))
			}
		}
		return true
	})
	ev.Text, r.texts = strings.Join(r.texts, ""), r.texts[:0]
	c.acted = c.acted || c.mcp && r.serverTool

	// Usage and signatures may follow the finish reason, so only the EOF is terminal.
	if blocked || r.finished == r.seen && bits.OnesCount64(r.finished) >= c.candidates {
		ev.Ends = dialect.Finish
	}
	if ev.Kind == dialect.Opening && (!known || ev.Ends != 0) {
		ev.Kind = dialect.Passive
	}
}

func (r *received) candidate(ev *dialect.Event, candidate gjson.Result) {
	bit, reason, token := uint64(1), "", false
	candidate.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "index":
			bit = 1 << (value.Uint() % maxCandidates)
		case "content":
			value.ForEach(func(key, parts gjson.Result) bool {
				if key.Str == "parts" {
					parts.ForEach(func(_, part gjson.Result) bool {
						r.part(ev, part)
						return true
					})
				}
				return true
			})
		case "finishReason":
			reason = value.Str
		case "continuationToken":
			token = value.Str != ""
		}
		return true
	})
	r.seen |= bit
	switch {
	case reason != "" && reason != "FINISH_REASON_UNSPECIFIED":
		r.finished, r.summary.FinishReason = r.finished|bit, reason
	case token:
		ev.Tag |= tagCheckpoint
	}
}

func (r *received) part(ev *dialect.Event, part gjson.Result) {
	var text string
	var thought bool
	kind, size := dialect.Opening, 0
	part.ForEach(func(key, value gjson.Result) bool {
		if value.Type == gjson.Null {
			return true
		}
		switch key.Str {
		case "text":
			text = value.Str
		case "thought":
			thought = value.Bool()
		case "functionCall":
			// Of a call whose arguments are streamed, only the first part has the name.
			if name := value.Get("name").Str; name != "" {
				r.summary.Calls = append(r.summary.Calls, dialect.ToolCall{ID: value.Get("id").Str, Name: name})
			}
			kind, size = dialect.Tool, len(value.Raw)
		case "inlineData", "fileData":
			kind, size = max(kind, dialect.Content), 1
		case "executableCode", "codeExecutionResult", "toolCall", "toolResponse":
			// A server-side tool's work waits for the text, so that a cut in it is a plain retry.
			r.serverTool = r.serverTool || key.Str == "toolCall"
			kind, size = max(kind, dialect.Reasoning), len(value.Raw)
		}
		return true
	})
	switch {
	case kind == dialect.Tool:
	case thought:
		kind = dialect.Reasoning
	case size > 0:
		ev.Tag |= tagNonText
	}
	if text != "" && !thought {
		r.texts, kind = append(r.texts, text), max(kind, dialect.Content)
	}
	ev.Kind, ev.Output = max(ev.Kind, kind), ev.Output+size+len(text)
}

// Answer reads a whole answer, which has the form of one event.
func (c *call) Answer(body string) *dialect.Fault {
	ev := dialect.Event{Event: sse.Event{Data: body}}
	c.response(&ev)
	return ev.Fault
}

func (c *call) Summary() dialect.Summary {
	s := c.got.summary
	s.Usage = readUsage(gjson.Parse(c.got.usage))
	switch s.FinishReason {
	case "STOP", "SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY", "IMAGE_RECITATION", "IMAGE_PROHIBITED_CONTENT":
		s.TurnOver = len(s.Calls) == 0 // there is no reason for tool calls
	}
	return s
}

func readUsage(usage gjson.Result) dialect.Usage {
	thoughts := usage.Get("thoughtsTokenCount").Int()
	return dialect.Usage{
		Input:     usage.Get("promptTokenCount").Int(),
		CacheRead: usage.Get("cachedContentTokenCount").Int(),
		Output:    usage.Get("candidatesTokenCount").Int() + thoughts,
		Reasoning: thoughts,
	}
}
