package proxy

import (
	"slices"
	"strings"
	"unsafe"

	"agent-sidecar/proxy/internal/dialect"
)

// outbox holds the events of one attempt that the agent has not seen, and
// that can therefore be thrown away.
type outbox struct {
	events []dialect.Event
	bytes  int64
	// ready counts the events up to the last text that comes before any tool call.
	ready int
	tool  bool // a tool call has begun
}

func size(ev *dialect.Event) int64 { return int64(len(ev.Raw)) + int64(unsafe.Sizeof(*ev)) }

// push adds an event. Begun is whether the agent has any of the answer yet.
func (b *outbox) push(ev *dialect.Event, begun bool) {
	b.events = append(b.events, *ev)
	b.bytes += size(ev)
	b.tool = b.tool || ev.Kind == dialect.Tool
	// Many models put blank lines before a tool call. Delivering them would
	// show nothing, and turn an exact retry into a continuation.
	blank := !begun && ev.Text != "" && strings.TrimSpace(ev.Text) == ""
	if ev.Kind == dialect.Content && !b.tool && !blank {
		b.ready = len(b.events)
	}
}

// drop forgets the first n events.
func (b *outbox) drop(n int) {
	for i := range b.events[:n] {
		b.bytes -= size(&b.events[i])
	}
	const worthKeeping = 64
	if b.events = slices.Delete(b.events, 0, n); len(b.events) == 0 && cap(b.events) > worthKeeping {
		b.events = nil
	}
	b.ready = max(b.ready-n, 0)
}

// trim removes the first skip bytes of the held text.
func (b *outbox) trim(skip int) {
	for i := 0; skip > 0 && i < len(b.events); i++ {
		ev := &b.events[i]
		n := min(skip, len(ev.Text))
		if n == 0 {
			continue
		}
		ev.Text, ev.Trimmed = ev.Text[n:], true
		skip -= n
		if ev.Text == "" && i+1 == b.ready {
			b.ready = 0 // all of it was a repeat, so there is nothing to deliver yet
		}
	}
}

// worthReleasing reports whether anything held would count as content for the agent.
func (b *outbox) worthReleasing() bool {
	return slices.ContainsFunc(b.events, func(ev dialect.Event) bool {
		return ev.Kind == dialect.Reasoning || ev.Kind == dialect.Content || ev.Kind == dialect.Tool || ev.Text != "" || ev.Open && ev.Kind == dialect.Passive
	})
}

// raw returns the held events as they came, and their text joined up.
func (b *outbox) raw() string {
	var all strings.Builder
	for i := range b.events {
		all.WriteString(b.events[i].Text)
	}
	for i := range b.events {
		all.WriteString(b.events[i].Raw)
	}
	return all.String()
}
