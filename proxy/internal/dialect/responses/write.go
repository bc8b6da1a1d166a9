package responses

import (
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing/sse"
)

// delivered is the response as the agent has it.
type delivered struct {
	response   string // as response.created gave it
	sequence   int    // of the last event, or none
	unnumbered bool   // that event did not say its number

	items   []string // by output index, each in its latest state
	bytes   int64    // in items
	message *message // the one that is not done, if any
	starts  []messageStart
	length  int // of all the text

	splicing
}

// messageStart says where in all the text a message begins.
type messageStart struct {
	offset int
	phase  string
}

func (c *call) Write(out []byte, ev *dialect.Event) []byte {
	switch {
	case ev.Tag == tagReplayed:
		return out
	case ev.Tag == tagComment:
	case c.Start.Spliced && c.Start.Method != dialect.Cursor:
		return c.splice(out, ev)
	default:
		c.sent.note(ev)
	}
	return append(out, ev.Raw...)
}

// note follows an event that goes to the agent as it came.
func (d *delivered) note(ev *dialect.Event) {
	if ev.Index != none || ev.Kind != dialect.Heartbeat {
		d.sequence, d.unnumbered = max(ev.Index, d.sequence+1), ev.Index == none
	}
	data := dialect.Doc(ev.Data)
	switch ev.Tag {
	case tagLifecycle:
		if response := data.Get("response"); d.response == "" && response.IsObject() {
			d.response = dialect.OneLine(response.Raw)
		}
	case tagMessageAdded:
		d.beginMessage(data.Get("item").Raw)
	case tagItemAdded:
		d.setItem(len(d.items), data.Get("item").Raw)
	case tagItemDone:
		d.setItem(int(data.Get("output_index").Int()), data.Get("item").Raw)
	case tagMessageDone:
		if d.message == nil {
			d.beginMessage(data.Get("item").Raw)
		}
		d.setItem(d.message.index, data.Get("item").Raw)
		d.message = nil
	case tagText, tagTextAdded:
		if d.message == nil {
			d.beginMessage(bareMessage(data))
		}
		if m := d.message; m.textFrom == none {
			m.textFrom = d.length
		}
	case tagAnnotation:
		if m := d.message; m != nil {
			m.annotations = append(m.annotations, data.Get("annotation").Raw)
		}
	case tagTextDone, tagPartDone:
		if part := data.Get("part"); d.message != nil && part.Exists() {
			d.message.endPart(part.Raw)
		}
	}
	d.length += len(ev.Text)
}

// setItem replaces the item at an index, or adds it if there is none.
func (d *delivered) setItem(index int, item string) {
	if index < 0 || index >= len(d.items) {
		index, d.items = len(d.items), append(d.items, "")
	}
	if !strings.HasPrefix(item, "{") {
		item = "{}"
	}
	d.bytes += int64(len(item) - len(d.items[index]))
	d.items[index] = item
}

// emit appends an event of the sidecar's own.
func (d *delivered) emit(out []byte, kind, fields string) []byte {
	d.sequence++
	return sse.Append(out, kind, dialect.OneLine(`{"type":"`+kind+`","sequence_number":`+strconv.Itoa(d.sequence)+`,`+fields+`}`))
}

// forward appends an event of a later attempt, as the next in the first attempt's response.
func (d *delivered) forward(out []byte, ev *dialect.Event, data dialect.Doc) []byte {
	if ev.Index != none || ev.Kind != dialect.Heartbeat {
		d.sequence++
	}
	data = data.Update("sequence_number", int64(d.sequence)).Replace("response_id", gjson.Get(d.response, "id").Raw)
	return sse.Append(out, ev.Name, dialect.OneLine(string(data)))
}

func (c *call) Kept() int64 { return c.sent.bytes + int64(len(c.sent.response)+c.sent.text.Cap()) }

// KeepAlive gives the SDKs a comment: their helpers throw on the event unless response.created came first.
func (c *call) KeepAlive(out []byte) []byte {
	if c.Req.Quirks.NeedsKeepAliveEvents {
		return sse.Append(out, "keepalive", `{"type":"keepalive"}`)
	}
	return c.Base.KeepAlive(out)
}
