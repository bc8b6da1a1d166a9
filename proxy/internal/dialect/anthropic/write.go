package anthropic

import (
	"strconv"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/sse"
)

const none = -1

// delivered is the message as the agent has it.
type delivered struct {
	blocks   int // how many have been started
	openText int // the text block that has not been stopped, or none
	// index maps the blocks of a spliced attempt to the agent's numbers.
	index map[int]int
}

func (c *call) Write(out []byte, ev *dialect.Event) []byte {
	if c.start.Spliced {
		return c.splice(out, ev)
	}
	c.sent.note(ev.Tag, ev.Index)
	return append(out, ev.Raw...)
}

func (d *delivered) note(tag uint8, index int) {
	switch {
	case tag == tagTextStart:
		d.blocks, d.openText = index+1, index
	case tag == tagBlockStart:
		d.blocks = index + 1
	case tag == tagBlockStop && index == d.openText:
		d.openText = none
	}
}

// splice makes an event of a later attempt part of the first attempt's message.
func (c *call) splice(out []byte, ev *dialect.Event) []byte {
	d := &c.sent
	data := dialect.Doc(ev.Data)
	// Until this attempt has a block of its own, the open one is left over from the cut.
	leftOpen := d.openText != none && len(d.index) == 0

	switch ev.Tag {
	case tagMessageStart:
		return out
	case tagTextStart, tagBlockStart:
		if leftOpen && ev.Tag == tagTextStart {
			d.index[ev.Index] = d.openText
			return d.appendText(out, ev.Text)
		}
		if leftOpen {
			out = d.closeText(out)
		}
		if ev.Trimmed {
			data = data.SetString("content_block.text", ev.Text)
		}
		d.index[ev.Index] = d.blocks
	case tagDelta:
		if ev.Trimmed && ev.Text == "" {
			return out
		} else if ev.Trimmed {
			data = data.SetString("delta.text", ev.Text)
		}
	case tagMessageDelta:
		if leftOpen {
			out = d.closeText(out)
		}
		return sse.Append(out, "message_delta", string(c.joinUsage(data)))
	case tagOther:
		if leftOpen && ev.Ends == dialect.Terminal {
			out = d.closeText(out)
		}
		return append(out, ev.Raw...)
	}

	index, known := d.index[ev.Index]
	if !known {
		return out // of a block that never started
	}
	d.note(ev.Tag, index)
	return sse.Append(out, ev.Name, string(data.SetInt("index", int64(index))))
}

func (d *delivered) appendText(out []byte, text string) []byte {
	if text == "" {
		return out
	}
	return sse.Append(out, "content_block_delta", `{"type":"content_block_delta","index":`+strconv.Itoa(d.openText)+
		`,"delta":{"type":"text_delta","text":`+dialect.Quote(text)+`}}`)
}

func (d *delivered) closeText(out []byte) []byte {
	out = sse.Append(out, "content_block_stop", `{"type":"content_block_stop","index":`+strconv.Itoa(d.openText)+`}`)
	d.openText = none
	return out
}

// joinUsage rewrites the counts that would overwrite those of the first message_start.
func (c *call) joinUsage(data dialect.Doc) dialect.Doc {
	u := c.start.Joined(c.got.summary.Usage)
	return data.
		Update("usage.input_tokens", u.Input-u.CacheRead-u.CacheWrite).
		Update("usage.cache_read_input_tokens", u.CacheRead).
		Update("usage.cache_creation_input_tokens", u.CacheWrite).
		Update("usage.output_tokens", u.Output)
}

func (c *call) Trailer(out []byte) []byte {
	return sse.Append(out, "message_stop", `{"type":"message_stop"}`)
}

func (c *call) KeepAlive(out []byte) []byte {
	return sse.Append(out, "ping", `{"type":"ping"}`)
}

func (c *call) Fail(out []byte, f dialect.Fault) ([]byte, bool) {
	// Agents match on an error's wording, so the upstream's own goes as it is.
	body := f.Body
	if dialect.Doc(body).Get("type").Str != "error" {
		body = errorBody(f.Status, f.Words())
	}
	return sse.Append(out, "error", dialect.OneLine(body)), true
}
