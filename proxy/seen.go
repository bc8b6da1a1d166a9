package proxy

import (
	"strings"
	"time"

	"agent-sidecar/proxy/internal/dialect"
)

// seen is what the agent has been given.
type seen struct {
	text   strings.Builder
	begun  bool          // it has some of the answer
	lastAt time.Duration // when it last got some
	// written is whether the body has any event yet, and opaque whether it has bytes that no dialect understands.
	written, opaque bool
	open            bool // the last event left something unfinished that cannot be continued
	// finished is whether it has a finish reason, and contentAfterFinish whether content followed that.
	finished, contentAfterFinish bool
	spoke                        bool // it has text that is not blank
}

func (s *seen) add(ev *dialect.Event) {
	s.text.WriteString(ev.Text)
	s.spoke = s.spoke || strings.TrimSpace(ev.Text) != ""
	s.contentAfterFinish = s.contentAfterFinish || s.finished && isContent(ev.Kind)
	s.written, s.open, s.finished = true, ev.Open, s.finished || ev.Ends != 0
}
