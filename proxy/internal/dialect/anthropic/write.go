package anthropic

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
)

const none = -1

// delivered is the message as the agent has it.
type delivered struct {
	blocks   int      // how many have been started
	length   int      // of all the text
	openText int      // the text block that has not been stopped, or none
	cited    []string // the passages that it cites
	work     serverWork
}

// splicing makes a later attempt part of the first attempt's message.
type splicing struct {
	// index maps this attempt's blocks to the agent's numbers. One that is not in it is dropped.
	index map[int]int
	// waiting holds the start and citations of a text block until it has new text: the API refuses an empty one.
	waiting []dialect.Event
	// Whether the seam took text from that block, and from any.
	cutInto, repeated bool
}

func (c *call) Write(out []byte, ev *dialect.Event) []byte {
	if c.Start.Spliced {
		return c.splice(out, ev)
	}
	c.sent.note(ev, ev.Index)
	return append(out, ev.Raw...)
}

func (d *delivered) note(ev *dialect.Event, index int) {
	switch ev.Tag {
	case tagTextStart:
		d.blocks, d.openText, d.cited = index+1, index, nil
	case tagBlockStart:
		d.blocks = index + 1
		d.work.begin(index, d.length, gjson.Get(ev.Data, "content_block"))
	case tagDelta:
		d.work.add(index, ev.Data)
	case tagCitation:
		d.cited = append(d.cited, citedText(ev))
	case tagBlockStop:
		if index == d.openText {
			d.openText = none
		}
	}
	d.length += len(ev.Text)
}

func citedText(ev *dialect.Event) string {
	citation := gjson.Get(ev.Data, "delta.citation")
	return cmp.Or(citation.Get("cited_text").Str, citation.Raw)
}

func (c *call) splice(out []byte, ev *dialect.Event) []byte {
	s := &c.splicing
	_, known := s.index[ev.Index]
	switch {
	case ev.Tag == tagMessageStart:
		return out
	case ev.Tag == tagMessageDelta:
		return c.emit(c.closeText(out), "message_delta", string(c.joinUsage(dialect.Doc(ev.Data))))
	case ev.Ends == dialect.Terminal:
		return append(c.closeText(out), ev.Raw...)
	case ev.Tag == tagOther:
		return append(out, ev.Raw...)
	case ev.Tag == tagBlockStart:
		if ev.Kind != dialect.Tool && (ev.Trimmed && c.Start.Method == dialect.Replay || c.sent.work.has(gjson.Get(ev.Data, "content_block"))) {
			return out
		}
		out = c.closeText(out)
		s.index[ev.Index] = c.sent.blocks
	case ev.Tag == tagTextStart:
		s.waiting, s.cutInto = []dialect.Event{*ev}, false
		return c.beginText(out, ev)
	case !known && len(s.waiting) > 0 && ev.Index == s.waiting[0].Index:
		if ev.Tag == tagCitation {
			s.waiting = append(s.waiting, *ev)
		}
		return c.beginText(out, ev)
	}
	return c.forward(out, ev)
}

// beginText gives the waiting block its place once an event has new text for it.
func (c *call) beginText(out []byte, ev *dialect.Event) []byte {
	s, d := &c.splicing, &c.sent
	if ev.Trimmed && ev.Output > 0 {
		s.cutInto, s.repeated = true, true
	}
	if ev.Text == "" {
		return out
	}
	start, citations := s.waiting[0], s.waiting[1:]
	// The block that was cut goes on, unless the model had ended it just there.
	if d.openText != none && len(s.index) == 0 && (s.cutInto || !s.repeated || c.About.Structured) {
		s.index[ev.Index] = d.openText
	} else {
		out = c.closeText(out)
		s.index[ev.Index] = d.blocks
		start.Text, start.Data = "", string(dialect.Doc(start.Data).SetString("content_block.text", ""))
		out = c.forward(out, &start)
	}
	for i := range citations {
		out = c.forward(out, &citations[i])
	}
	s.waiting = nil
	d.length += len(ev.Text)
	return c.emit(out, "content_block_delta", `{"type":"content_block_delta","index":`+strconv.Itoa(d.openText)+
		`,"delta":{"type":"text_delta","text":`+dialect.Quote(ev.Text)+`}}`)
}

// forward passes on an event of a block under the agent's number for it.
func (c *call) forward(out []byte, ev *dialect.Event) []byte {
	index, known := c.splicing.index[ev.Index]
	if !known || ev.Tag == tagCitation && slices.Contains(c.sent.cited, citedText(ev)) {
		return out
	}
	data := dialect.Doc(ev.Data).SetInt("index", int64(index))
	if ev.Clipped > 0 && ev.Tag == tagText {
		if ev.Text == "" {
			return out
		}
		data = data.SetString("delta.text", ev.Text)
	}
	c.sent.note(ev, index)
	return c.emit(out, ev.Name, string(data))
}

func (c *call) closeText(out []byte) []byte {
	if open := c.sent.openText; open != none {
		c.sent.openText = none
		return c.emit(out, "content_block_stop", `{"type":"content_block_stop","index":`+strconv.Itoa(open)+`}`)
	}
	return out
}

func (c *call) emit(out []byte, name, data string) []byte {
	return c.Req.Framing.Append(out, name, data)
}

// joinUsage rewrites the counts that would overwrite those of the first message_start.
func (c *call) joinUsage(data dialect.Doc) dialect.Doc {
	u := c.Start.Joined(c.got.summary.Usage)
	return data.
		Update("usage.input_tokens", u.Input-u.CacheRead-u.CacheWrite).
		Update("usage.cache_read_input_tokens", u.CacheRead).
		Update("usage.cache_creation_input_tokens", u.CacheWrite).
		Update("usage.output_tokens", u.Output)
}

func (c *call) Kept() int64 { return c.sent.work.bytes }

func (c *call) Trailer(out []byte) []byte {
	return c.emit(out, "message_stop", `{"type":"message_stop"}`)
}

func (c *call) KeepAlive(out []byte) []byte { return c.emit(out, "ping", `{"type":"ping"}`) }

func (c *call) Fail(out []byte, f dialect.Fault) ([]byte, bool) {
	// Agents match on an error's wording, so the upstream's own goes as it is.
	return c.emit(out, "error", string(f.Nested(errorBody).SetString("type", "error"))), true
}
