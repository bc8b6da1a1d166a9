package gemini

import (
	"cmp"
	"math/bits"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing"
)

// maxCandidates is how many fit a bit set. The API allows 8.
const maxCandidates = 64

// The bits of an event's Tag.
const (
	tagCheckpoint = 1 << iota // it has a token, and the answer goes on
	tagMedia                  // it has an image or the like, which no continuation goes on from
	tagToolWork               // it has a call or a result of the server's own tools
)

// received is what the current attempt has read.
type received struct {
	summary        dialect.Summary
	usage          string // the latest, since each is a running total
	seen, finished uint64 // candidates, a bit each
	searches       int64
	pastCheckpoint bool
	serverTool     bool
	thinking       bool     // the last part was a thought
	texts          []string // of the current event
}

func (c *call) Read(raw framing.Event) dialect.Event {
	ev := dialect.Event{Event: raw, Kind: dialect.Heartbeat}
	if raw.Data == "" {
		ev.Open = c.got.thinking
		return ev
	}
	if c.response(&ev); ev.Fault != nil {
		return dialect.Failed(raw, *ev.Fault)
	}
	if ev.Open = c.got.thinking; ev.Kind == dialect.Reasoning && ev.Tag&tagToolWork != 0 {
		ev.Kind = dialect.Passive // unlike thoughts, a continuation's tool work is kept
	}

	// A token resumes at its checkpoint, so the agent must have nothing past the newest one.
	switch checkpoint := ev.Tag&tagCheckpoint != 0; {
	case !c.usesCheckpoints() || ev.Kind == dialect.Tool:
	case checkpoint:
		ev.Kind, ev.Open, c.got.pastCheckpoint = dialect.Content, false, true
	case c.got.pastCheckpoint && ev.Kind == dialect.Content:
		ev.Kind = dialect.Passive
	}
	return ev
}

func (c *call) response(ev *dialect.Event) {
	r := &c.got
	known, failed, blocked := false, false, false
	ev.Kind = dialect.Opening // until it turns out to say something
	for key, value := range gjson.Parse(ev.Data).ForEach {
		switch key.Str {
		case "candidates":
			known = true
			for _, candidate := range value.ForEach {
				r.candidate(ev, candidate)
			}
		case "usageMetadata":
			known, r.usage = true, value.Raw
			c.About.Terms.NoteTier(cmp.Or(value.Get("serviceTier").Str, value.Get("trafficType").Str))
		case "responseId":
			r.summary.ID = cmp.Or(r.summary.ID, value.Str)
		case "modelVersion":
			r.summary.Model = cmp.Or(r.summary.Model, value.Str)
		case "promptFeedback":
			if reason := value.Get("blockReason").Str; reason != "" {
				blocked, r.summary.FinishReason = true, reason
			}
		case "error":
			failed = dialect.IsError(value)
		}
	}
	if !known || failed {
		ev.Fault = dialect.ErrorIn(ev.Event)
	}
	ev.Text, r.texts = strings.Join(r.texts, ""), r.texts[:0]
	c.Acted = c.Acted || c.mcp && r.serverTool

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
	for key, value := range candidate.ForEach {
		switch key.Str {
		case "index":
			bit = 1 << (value.Uint() % maxCandidates)
		case "content":
			for _, part := range value.Get("parts").ForEach {
				r.part(ev, part)
			}
		case "groundingMetadata":
			r.searches = max(r.searches, int64(len(value.Get(`webSearchQueries.#(!="")#`).Array())))
		case "finishReason":
			reason = value.Str
		case "continuationToken":
			token = value.Str != ""
		}
	}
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
	var tag uint8
	kind, size := dialect.Opening, 0
	for key, value := range part.ForEach {
		if value.Type == gjson.Null {
			continue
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
			if n := len(r.summary.Calls); n > 0 {
				r.summary.Calls[n-1].Add(cmp.Or(value.Get("args").Raw, value.Get("partialArgs").Raw))
			}
			kind, size, r.summary.HalfCall = dialect.Tool, len(value.Raw), value.Get("willContinue").Bool()
		case "inlineData", "fileData":
			kind, size, tag = max(kind, dialect.Content), 1, tagMedia
		case "executableCode", "codeExecutionResult", "toolCall", "toolResponse":
			// A server-side tool's work waits for the text, so that a cut in it is a plain retry.
			r.serverTool = r.serverTool || key.Str == "toolCall"
			kind, size, tag = max(kind, dialect.Reasoning), len(value.Raw), tagToolWork
		}
	}
	switch {
	case kind == dialect.Tool:
	case thought:
		kind = dialect.Reasoning
	default:
		ev.Tag |= tag
	}
	if size+len(text) > 0 {
		r.thinking = thought
	}
	if text != "" && !thought {
		r.texts, kind = append(r.texts, text), max(kind, dialect.Content)
	}
	ev.Kind, ev.Output = max(ev.Kind, kind), ev.Output+size+len(text)
}

// Answer reads a whole answer, which has the form of one event.
func (c *call) Answer(body string) *dialect.Fault {
	ev := dialect.Event{Event: framing.Event{Data: body}}
	c.response(&ev)
	return ev.Fault
}

func (c *call) Summary() dialect.Summary {
	s := c.got.summary
	s.Usage = readUsage(gjson.Parse(c.got.usage))
	s.Uncounted.Input, s.Uncounted.Searches = gjson.Get(c.got.usage, "toolUsePromptTokenCount").Int(), c.got.searches
	if s.Usage.Input > 0 {
		s.Uncounted.Output = max(gjson.Get(c.got.usage, "totalTokenCount").Int()-s.Usage.Input-s.Usage.Output-s.Uncounted.Input, 0)
	}
	if strings.HasPrefix(cmp.Or(s.Model, c.About.Model), "gemini-2") { // these are billed by the prompt, and later ones by the query
		s.Uncounted.Searches = min(c.got.searches, 1)
	}
	s.CutShort = s.FinishReason != "STOP" && s.FinishReason != "" && !strings.HasSuffix(s.FinishReason, "_CALL")
	switch s.FinishReason {
	case "STOP", "SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY", "IMAGE_RECITATION", "IMAGE_PROHIBITED_CONTENT":
		s.TurnOver = len(s.Calls) == 0 // there is no reason for tool calls
	}
	return s
}

func readUsage(usage gjson.Result) dialect.Usage {
	thoughts := usage.Get("thoughtsTokenCount").Int()
	of := func(details, modality string) int64 {
		return usage.Get(details + `.#(modality=="` + modality + `").tokenCount`).Int()
	}
	return dialect.Usage{
		AudioInput:  max(of("promptTokensDetails", "AUDIO")-of("cacheTokensDetails", "AUDIO"), 0),
		AudioOutput: of("candidatesTokensDetails", "AUDIO"),
		ImageOutput: of("candidatesTokensDetails", "IMAGE"),
		Input:       usage.Get("promptTokenCount").Int(),
		CacheRead:   usage.Get("cachedContentTokenCount").Int(),
		Output:      usage.Get("candidatesTokenCount").Int() + thoughts,
		Reasoning:   thoughts,
	}
}
