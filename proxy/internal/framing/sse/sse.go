// Package sse is the framing of server-sent events.
package sse

import (
	"io"
	"strings"

	"agent-sidecar/proxy/internal/framing"
)

// MediaType is the content type of a stream.
const MediaType = "text/event-stream"

// Framing implements [framing.Framing]. An event's Raw has its blank line, and
// its lines end in LF whatever they ended in on the wire.
type Framing struct{}

// MediaType returns the content type.
func (Framing) MediaType() string { return MediaType }

// NewReader returns a reader of src.
func (Framing) NewReader(src io.Reader, limit int) framing.Reader {
	return &reader{src: src, limit: limit, readLen: minRead}
}

// Append is the function of the same name.
func (Framing) Append(out []byte, name, data string) []byte { return Append(out, name, data) }

// Parse reads the fields of one block whose lines end in LF.
func Parse(raw string) framing.Event {
	ev := framing.Event{Raw: raw}
	var joined []string
	for line := range strings.Lines(raw) {
		switch name, value := splitField(line); name {
		case "event":
			ev.Name = value
		case "error": // not in the standard, but llama.cpp sends it
			ev.Name = name
			fallthrough
		case "data":
			if ev.HasData {
				joined = append(joined, value)
			} else {
				ev.Data, ev.HasData = value, true
			}
		}
	}
	if joined != nil {
		ev.Data += "\n" + strings.Join(joined, "\n")
	}
	return ev
}

// Field returns the last value of a field, such as "id" or "retry".
func Field(ev framing.Event, name string) (value string, ok bool) {
	for line := range strings.Lines(ev.Raw) {
		if n, v := splitField(line); n == name {
			value, ok = v, true
		}
	}
	return value, ok
}

func splitField(line string) (name, value string) {
	name, value, _ = strings.Cut(strings.TrimSuffix(line, "\n"), ":")
	return name, strings.TrimPrefix(value, " ")
}

// Append writes an event to out. An empty name leaves the event unnamed.
func Append(out []byte, name, data string) []byte {
	if name != "" {
		out = append(append(append(out, "event: "...), name...), '\n')
	}
	for line := range strings.SplitSeq(data, "\n") {
		out = append(append(append(out, "data: "...), line...), '\n')
	}
	return append(out, '\n')
}
