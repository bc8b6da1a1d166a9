// Package sse splits a byte stream into server-sent events without copying them.
package sse

import "strings"

// Event is one block of a stream. Its strings last until [Reader.Reuse].
type Event struct {
	// Raw is the block as it came, with its blank line. Lines end in LF,
	// whatever they ended in on the wire.
	Raw  string
	Name string
	Data string
	// HasData is false for a comment, a lone blank line, or a block of other fields.
	HasData bool
}

// Parse reads the fields of one block whose lines end in LF.
func Parse(raw string) Event {
	ev := Event{Raw: raw}
	var joined []string
	for line := range strings.Lines(raw) {
		switch name, value := splitField(line); name {
		case "event":
			ev.Name = value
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
func (e Event) Field(name string) (value string, ok bool) {
	for line := range strings.Lines(e.Raw) {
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
