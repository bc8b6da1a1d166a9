package proxy

import (
	"slices"
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/seam"
	"agent-sidecar/recovery"
)

// hold has the events of one attempt that the agent has not seen, and that can
// therefore be thrown away. It decides how many of them are safe to deliver.
type hold struct {
	events []dialect.Event
	bytes  int64
	// ready counts the events up to the last that the agent would show, before any tool call.
	ready    int
	tool     bool // a tool call has begun
	finished bool // a finish reason has come

	liveReasoning bool
	blankOK       bool // the agent has part of the answer already
	// regenerated is set for a second generation, and callDue if it must make a call that was lost.
	regenerated, callDue bool
	join                 *seam.Join // nil once it has decided
	joined               strings.Builder
	seam                 seam.Kind
	filter               *seam.Filter // of the text after the join
}

func eventSize(ev *dialect.Event) int64 {
	const overhead = 128 // about the struct's own size
	return int64(len(ev.Raw)) + overhead
}

// push adds an event. It fails if the event shows that a continuation does not fit.
func (h *hold) push(ev *dialect.Event) *failure {
	// Signed for a prompt or an answer that the agent never had, it would poison the agent's next request.
	if ev.Kind == dialect.Reasoning && ev.Ends == 0 && h.regenerated {
		return nil
	}
	h.events, h.bytes = append(h.events, *ev), h.bytes+eventSize(ev)
	h.tool, h.finished = h.tool || ev.Kind == dialect.Tool, h.finished || ev.Ends != 0
	// Many models put blank lines before a tool call. Delivering them would
	// show nothing, and turn an exact retry into a continuation.
	blank := !h.blankOK && ev.Text != "" && strings.TrimSpace(ev.Text) == ""
	if !h.tool && (ev.Kind == dialect.Content && !blank || ev.Kind == dialect.Reasoning && h.liveReasoning) {
		h.ready = len(h.events)
	}

	switch {
	case h.join == nil:
		return h.filterText(ev.Text)
	case ev.Kind == dialect.Tool:
		return h.prove(ev.Text, seam.Call)
	case ev.Text != "":
		return h.prove(ev.Text, seam.More)
	}
	return nil
}

// seal checks that an answer which has ended can be joined to what the agent has, and takes the marker off its end.
func (h *hold) seal(cutShort bool) *failure {
	next := seam.End
	if cutShort {
		next = seam.Cutoff
	}
	if h.join != nil {
		if f := h.prove("", next); f != nil {
			return f
		}
	}
	if h.callDue && !h.tool && !cutShort {
		return transient(recovery.CauseBadContinuation, "the continuation ended without the tool call that was due")
	}
	for i, left := len(h.events)-1, h.filter.Marker(); left > 0 && i >= 0; i-- {
		ev := &h.events[i]
		ev.Clipped = min(left, len(ev.Text))
		ev.Text, left = ev.Text[:len(ev.Text)-ev.Clipped], left-ev.Clipped
	}
	h.filter = nil
	return nil
}

// prove feeds the seam and, once that has decided, trims what the agent already has.
func (h *hold) prove(text string, next seam.Next) *failure {
	h.joined.WriteString(text)
	kind, skip := h.join.Feed(h.joined.String(), next)
	if h.seam = kind; kind == seam.Undecided {
		return nil
	}
	if !kind.Proved() {
		return transient(recovery.CauseBadContinuation, "%s", kind.Problem())
	}
	added := h.joined.String()[skip:]
	h.join, h.filter = nil, h.join.Filter()
	h.joined.Reset()
	for i := 0; skip > 0; i++ {
		ev := &h.events[i]
		n := min(skip, len(ev.Text))
		ev.Text, ev.Trimmed, skip = ev.Text[n:], true, skip-n
		if ev.Text == "" && i+1 == h.ready {
			h.ready = 0 // all of it was a repeat, so there is nothing to deliver yet
		}
	}
	return h.filterText(added)
}

// filterText fails a continuation that says our own message back.
func (h *hold) filterText(text string) *failure {
	if h.filter.Feed(text) {
		return nil
	}
	h.seam = seam.Parroted
	return transient(recovery.CauseBadContinuation, "%s", h.seam.Problem())
}

// unproved reports whether a continuation has yet to show that it fits.
func (h *hold) unproved() bool { return h.join != nil }

// callFollows reports whether a tool call has begun straight after what the agent has. Only
// then does the call show that the delivered text is whole.
func (h *hold) callFollows() bool {
	first := slices.IndexFunc(h.events, func(ev dialect.Event) bool { return ev.Kind == dialect.Tool || strings.TrimSpace(ev.Text) != "" })
	return h.tool && !h.unproved() && (first < 0 || h.events[first].Kind == dialect.Tool)
}

// safe returns how many events can go before the answer has ended.
func (h *hold) safe() int {
	switch {
	case h.unproved() || h.callDue:
		return 0
	// With nothing to show, a finish reason can wait for the end, and a break before that is a plain retry.
	case h.finished && !h.tool && h.filter.Pending() == 0 && (h.ready > 0 || h.blankOK):
		return len(h.events)
	}
	return h.settled()
}

// settled counts the events that are ready, and have no text that the filter may yet take.
func (h *hold) settled() int {
	left, n := h.filter.Pending(), len(h.events)
	if left == 0 {
		return h.ready
	}
	for ; n > 0 && (left > 0 || n > h.ready || h.events[n-1].Text == ""); n-- {
		left -= len(h.events[n-1].Text)
	}
	return n
}

// drop forgets the first n events, which have been delivered.
func (h *hold) drop(n int) {
	for i := range h.events[:n] {
		h.bytes -= eventSize(&h.events[i])
	}
	const worthKeeping = 64
	if h.events = slices.Delete(h.events, 0, n); len(h.events) == 0 && cap(h.events) > worthKeeping {
		h.events = nil
	}
	h.ready, h.blankOK = max(h.ready-n, 0), true
}

// hasContent reports whether anything held would count as content for the agent.
func (h *hold) hasContent() bool {
	return slices.ContainsFunc(h.events, func(ev dialect.Event) bool {
		return isContent(ev.Kind) || ev.Text != "" || ev.Open && ev.Kind == dialect.Passive
	})
}

func isContent(kind dialect.Kind) bool {
	return kind == dialect.Reasoning || kind == dialect.Content || kind == dialect.Tool
}

// private returns what is held, for the scrubber: the text joined up, and the events as they came.
func (h *hold) private() []string {
	var text strings.Builder
	all := make([]string, 0, len(h.events)+1)
	for i := range h.events {
		text.WriteString(h.events[i].Text)
		all = append(all, h.events[i].Raw)
	}
	return append(all, text.String())
}
