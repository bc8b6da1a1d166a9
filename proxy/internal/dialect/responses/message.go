package responses

import (
	"strconv"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
)

// message is a message item that the agent has the start of.
type message struct {
	index int          // its output index
	id    gjson.Result // raw
	parts []string     // those that are done
	// textFrom is where in all the text the open text part begins, or none.
	textFrom    int
	annotations []string // of that part
}

// bareMessage stands in for the item of a text event that nothing announced.
func bareMessage(event dialect.Doc) string {
	return `{"id":` + dialect.Quote(event.Get("item_id").Str) + `,"type":"message","status":"in_progress","role":"assistant","content":[]}`
}

func (d *delivered) beginMessage(item string) {
	d.message = &message{index: len(d.items), id: gjson.Get(item, "id"), textFrom: none}
	d.starts = append(d.starts, messageStart{offset: d.length, phase: gjson.Get(item, "phase").Str})
	d.setItem(len(d.items), item)
}

func (m *message) endPart(part string) {
	m.parts, m.textFrom, m.annotations = append(m.parts, part), none, nil
}

// place returns the fields that put an event in the open part.
func (m *message) place() string {
	return `"item_id":` + dialect.Quote(m.id.Str) + `,"output_index":` + strconv.Itoa(m.index) + `,"content_index":` + strconv.Itoa(len(m.parts))
}

// move puts an event of a later attempt in the open part.
func (m *message) move(event dialect.Doc) dialect.Doc {
	return event.Replace("item_id", m.id.Raw).Update("output_index", int64(m.index)).Update("content_index", int64(len(m.parts)))
}

func textPart(text string, annotations []string) string {
	return `{"type":"output_text","annotations":` + array(annotations) + `,"logprobs":[],"text":` + dialect.Quote(text) + `}`
}

// openMessage announces a message, unless one is open. A later attempt's is
// announced only once it has something new to say: all of it may be a repeat.
func (d *delivered) openMessage(out []byte, event dialect.Doc) []byte {
	d.leftOpen = false
	if d.message != nil {
		return out
	}
	if d.due == "" {
		d.due = bareMessage(event)
	}
	d.beginMessage(string(dialect.Doc(d.due).SetRaw("content", "[]")))
	d.due = ""
	return d.emit(out, "response.output_item.added", `"output_index":`+strconv.Itoa(d.message.index)+`,"item":`+d.items[d.message.index])
}

// addText takes note of new text, after opening a message and a part for it if need be.
func (d *delivered) addText(out []byte, event dialect.Doc, text string) []byte {
	out = d.openMessage(out, event)
	if m := d.message; m.textFrom == none {
		m.textFrom = d.length
		out = d.emit(out, "response.content_part.added", m.place()+`,"part":`+textPart("", nil))
	}
	d.text.WriteString(text)
	d.length += len(text)
	return out
}

// closeText ends the open text part, if there is one, with all that the agent has of it.
func (d *delivered) closeText(out []byte) []byte {
	m := d.message
	if m == nil || m.textFrom == none {
		return out
	}
	text := d.text.String()[m.textFrom:]
	part := textPart(text, m.annotations)
	out = d.emit(out, "response.output_text.done", m.place()+`,"text":`+dialect.Quote(text)+`,"logprobs":[]`)
	out = d.emit(out, "response.content_part.done", m.place()+`,"part":`+part)
	m.endPart(part)
	return out
}

// closeMessage ends the open message, if there is one.
func (d *delivered) closeMessage(out []byte, status string) []byte {
	out = d.closeText(out)
	m := d.message
	if d.message, d.leftOpen = nil, false; m == nil {
		return out
	}
	d.setItem(m.index, string(dialect.Doc(d.items[m.index]).SetString("status", status).SetRaw("content", array(m.parts))))
	return d.emit(out, "response.output_item.done", `"output_index":`+strconv.Itoa(m.index)+`,"item":`+d.items[m.index])
}
