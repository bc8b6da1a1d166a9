package converse

import (
	"strconv"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/dialect/bedrock"
)

const none = -1

// delivered is the message as the agent has it.
type delivered struct {
	blocks     int  // how many have begun
	openText   int  // the text block that has not been stopped, or none
	serverWork bool // it has a block that the server made: a tool's call or result, or an image
}

// splicing makes a later attempt part of the first attempt's message.
type splicing struct {
	// index maps this attempt's blocks to the agent's numbers. A text block is
	// entered at its first new text, since the API refuses an empty one.
	index map[int]int
	// citations came for a block that has not been entered.
	citations []dialect.Event
}

func (c *call) Write(out []byte, ev *dialect.Event) []byte {
	if c.Start.Spliced {
		return c.splice(out, ev)
	}
	c.sent.note(ev, ev.Index)
	return append(out, ev.Raw...)
}

func (d *delivered) note(ev *dialect.Event, index int) {
	switch {
	case ev.Tag == tagText:
		d.blocks, d.openText = index+1, index
	case ev.Tag == tagBlock:
		d.blocks, d.serverWork = index+1, d.serverWork || ev.Kind == dialect.Passive
	case ev.Tag == tagBlockStop && index == d.openText:
		d.openText = none
	}
}

func (c *call) splice(out []byte, ev *dialect.Event) []byte {
	s, data := &c.splicing, dialect.Doc(ev.Data)
	_, entered := s.index[ev.Index]
	switch {
	case ev.Tag == tagOther:
		return append(out, ev.Raw...)
	case ev.Tag == tagMessageStop:
		return append(c.closeText(out), ev.Raw...)
	case ev.Tag == tagMetadata:
		return c.Req.Framing.Append(out, ev.Name, string(c.joinUsage(data)))
	case ev.Tag == tagMessageStart, ev.Tag == tagText && ev.Text == "":
		return out
	case !entered && ev.Tag == tagCitation:
		s.citations = append(s.citations, *ev)
		return out
	case !entered && ev.Tag == tagBlockStop:
		s.citations = nil
		return out
	case !entered:
		out = c.enter(out, ev)
	}
	if ev.Tag == tagText {
		data = data.SetString("delta.text", ev.Text)
	}
	c.sent.note(ev, s.index[ev.Index])
	return c.Req.Framing.Append(out, ev.Name, string(data.SetInt("contentBlockIndex", int64(s.index[ev.Index]))))
}

// enter gives a block its number. The first new text goes on in the block that was cut.
func (c *call) enter(out []byte, ev *dialect.Event) []byte {
	s := &c.splicing
	citations := s.citations
	s.citations = nil
	if ev.Tag == tagText && c.sent.openText != none && len(s.index) == 0 {
		s.index[ev.Index] = c.sent.openText
		return out // which has its citations
	}
	out = c.closeText(out)
	s.index[ev.Index] = c.sent.blocks
	for i := range citations {
		out = c.splice(out, &citations[i])
	}
	return out
}

func (c *call) closeText(out []byte) []byte {
	if open := c.sent.openText; open != none {
		c.sent.openText = none
		return c.Req.Framing.Append(out, "contentBlockStop", `{"contentBlockIndex":`+strconv.Itoa(open)+`}`)
	}
	return out
}

func (c *call) joinUsage(data dialect.Doc) dialect.Doc {
	u := c.Start.Joined(c.got.summary.Usage)
	return data.
		Update("usage.inputTokens", u.Input-u.CacheRead-u.CacheWrite).
		Update("usage.cacheReadInputTokens", u.CacheRead).
		Update("usage.cacheWriteInputTokens", u.CacheWrite).
		Update("usage.outputTokens", u.Output).
		Update("usage.totalTokens", u.Input+u.Output)
}

func (c *call) KeepAlive(out []byte) []byte { return bedrock.KeepAlive(out, c.Req.Header) }
