package responses

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"agent-sidecar/proxy/internal/dialect"
)

// splicing is what it takes to make a later attempt part of the first attempt's response.
type splicing struct {
	text strings.Builder // all that the agent has, from which closing events are rebuilt
	// leftOpen means that the open message is the one that was cut, and has not been added to.
	leftOpen bool
	// source is the output index of this attempt's open message, or none.
	source  int
	due     string      // that message's item, until it is announced
	index   map[int]int // from this attempt's other output indices to the agent's
	dropped []string    // the identities of its items that the agent has already
	// generated counts the characters in this attempt's open text part, trimmed or not.
	generated int
}

func (d *delivered) beginSplice(text string) {
	d.splicing = splicing{leftOpen: d.message != nil, source: none, index: map[int]int{}}
	d.text.WriteString(text)
}

// splice rewrites an event. The closing events of text are not passed on but
// rebuilt, since clients take the answer from them and not from the deltas.
func (c *call) splice(out []byte, ev *dialect.Event) []byte {
	d, data := &c.sent, dialect.Doc(ev.Data)
	position := data.Get("output_index")
	source := int(position.Int())
	switch ev.Tag {
	case tagLifecycle, tagTextDone:
		return out
	case tagMessageAdded:
		if !d.leftOpen {
			out = d.closeMessage(out, "completed")
		}
		d.source, d.due, d.generated = source, data.Get("item").Raw, 0
		return out
	case tagTextAdded:
		if d.generated = 0; d.leftOpen {
			return out
		}
		return d.closeText(out)
	case tagText:
		return d.spliceText(out, ev)
	case tagAnnotation:
		return d.spliceAnnotation(out, ev)
	case tagMessageDone:
		return d.spliceMessageDone(out, ev)
	case tagItemAdded, tagItemDone:
		if _, known := d.index[source]; !known && c.repeats(ev, data.Get("item").Raw) {
			return out
		}
		if d.leftOpen {
			out = d.closeMessage(out, "completed")
		}
		if source == d.source { // a server that numbers its items wrongly must not lose a call by it
			d.source = none
		}
		if _, known := d.index[source]; !known || ev.Tag == tagItemAdded {
			d.index[source] = len(d.items)
		}
		d.setItem(d.index[source], data.Get("item").Raw)
	case tagEnding:
		out = d.closeMessage(out, cmp.Or(data.Get("response.status").Str, "completed"))
		return d.forward(out, ev, data.SetRaw("response", string(c.snapshot(dialect.Doc(data.Get("response").Raw)))))
	}

	index, known := d.index[source]
	switch {
	case !position.Exists():
		return d.forward(out, ev, data)
	case source == d.source:
		return d.spliceOtherPart(out, ev)
	case known:
		return d.forward(out, ev, data.SetInt("output_index", int64(index)))
	}
	return out // of an item that was dropped
}

func (d *delivered) spliceText(out []byte, ev *dialect.Event) []byte {
	data := dialect.Doc(ev.Data)
	delta := data.Get("delta").Str
	d.generated += utf8.RuneCountInString(delta[:max(len(delta)-ev.Clipped, 0)])
	if ev.Text == "" {
		return out
	}
	if ev.Trimmed || ev.Clipped > 0 {
		data = data.SetString("delta", ev.Text)
	}
	out = d.addText(out, data, ev.Text)
	return d.forward(out, ev, d.message.move(data))
}

// spliceAnnotation moves a citation to where its words now stand. Both texts end in the same words.
func (d *delivered) spliceAnnotation(out []byte, ev *dialect.Event) []byte {
	m, data := d.message, dialect.Doc(ev.Data)
	if m == nil || m.textFrom == none || ev.Trimmed || !data.Get("annotation").IsObject() {
		return out
	}
	shift := int64(utf8.RuneCountInString(d.text.String()[m.textFrom:]) - d.generated)
	for _, path := range []string{"annotation.start_index", "annotation.end_index", "annotation.index"} {
		data = data.Update(path, max(data.Get(path).Int()+shift, 0))
	}
	data = data.Update("annotation_index", int64(len(m.annotations)))
	m.annotations = append(m.annotations, data.Get("annotation").Raw)
	return d.forward(out, ev, m.move(data))
}

// spliceOtherPart passes on a part of a message that is not text, such as a refusal.
func (d *delivered) spliceOtherPart(out []byte, ev *dialect.Event) []byte {
	data := dialect.Doc(ev.Data)
	if out = d.openMessage(out, data); ev.Tag == tagPartAdded {
		out = d.closeText(out)
	}
	out = d.forward(out, ev, d.message.move(data))
	if part := data.Get("part"); ev.Tag == tagPartDone && part.Exists() {
		d.message.endPart(part.Raw)
	}
	return out
}

func (d *delivered) spliceMessageDone(out []byte, ev *dialect.Event) []byte {
	data := dialect.Doc(ev.Data)
	item := data.Get("item")
	if ev.Text != "" {
		d.due = item.Raw
		out = d.addText(out, data, ev.Text)
		out = d.emit(out, "response.output_text.delta", d.message.place()+`,"delta":`+dialect.Quote(ev.Text)+`,"logprobs":[]`)
	}
	if m := d.message; m != nil && gjson.Get(d.items[m.index], "phase").Str == "" && item.Get("phase").Str != "" {
		d.setItem(m.index, string(dialect.Doc(d.items[m.index]).SetRaw("phase", item.Get("phase").Raw)))
	}
	if d.source, d.due = none, ""; ev.Trimmed && ev.Text == "" { // all of it was a repeat, and more of that follows
		return out
	}
	return d.closeMessage(out, cmp.Or(item.Get("status").Str, "completed"))
}

// repeats reports whether an item is work of the server's that it did again on the way to the seam.
func (c *call) repeats(ev *dialect.Event, item string) bool {
	d, id := &c.sent, identity(item)
	if ev.Kind != dialect.Tool && (ev.Trimmed && c.Start.Method == dialect.Replay || slices.ContainsFunc(d.items, func(had string) bool { return identity(had) == id })) {
		d.dropped = append(d.dropped, id)
	}
	return slices.Contains(d.dropped, id)
}

// identity prefers a call's id to its item's, which some servers make afresh for the snapshot.
func identity(item string) string {
	return gjson.Get(item, "type").Str + " " + cmp.Or(gjson.Get(item, "call_id").Str, gjson.Get(item, "id").Str)
}

// snapshot turns the last attempt's final response into that of the whole answer.
func (c *call) snapshot(response dialect.Doc) dialect.Doc {
	d := &c.sent
	if !strings.HasPrefix(string(response), "{") {
		response = "{}"
	}
	for _, field := range []string{"id", "created_at", "model", "max_output_tokens"} {
		if first := gjson.Get(d.response, field); first.Exists() {
			response = response.SetRaw(field, first.Raw)
		}
	}
	// The snapshot has the last word on an item that was never closed, or never streamed.
	places := map[string]int{}
	for _, index := range d.index {
		places[identity(d.items[index])] = index + 1
	}
	for _, item := range response.Get("output").ForEach {
		if kind := c.item(item); kind == dialect.Tool || kind == dialect.Passive && !slices.Contains(d.dropped, identity(item.Raw)) {
			d.setItem(places[identity(item.Raw)]-1, item.Raw)
		}
	}
	if response.Get("output_text").Exists() {
		response = response.SetString("output_text", d.text.String())
	}
	if !c.unstored {
		c.Req.Joined(joinRecord(gjson.Get(d.response, "id").Str, c.got.summary.ID, array(d.items)))
	}
	u := c.Start.Joined(c.got.summary.Usage)
	return response.SetRaw("output", array(d.items)).
		Update("usage.input_tokens", u.Input).
		Update("usage.input_tokens_details.cached_tokens", u.CacheRead).
		Update("usage.input_tokens_details.cache_write_tokens", u.CacheWrite).
		Update("usage.output_tokens", u.Output).
		Update("usage.total_tokens", u.Input+u.Output)
}
