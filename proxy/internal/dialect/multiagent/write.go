package multiagent

import (
	"encoding/base64"
	"strings"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/recovery"
)

// delivered is what the client has been given.
type delivered struct {
	conversation, run string // of the latest init
	inTransaction     bool
	commitDue         bool // for the current attempt
}

func (c *call) Write(out []byte, ev *dialect.Event) []byte {
	if ev.Kind == dialect.Heartbeat {
		return append(out, ev.Raw...)
	}
	s := &c.sent
	if s.commitDue {
		out, s.commitDue = appendEvent(out, commitEvent()), false
	}
	c.journal.delivered, s.inTransaction = ev.Index, ev.Tag&tagTransaction != 0
	if ev.Tag&tagInit != 0 {
		event, _ := c.encoding.DecodeString(strings.Trim(ev.Data, `"`)) // Read has checked it
		init := message(event).get(eventInit)
		conversation, run := string(init.get(initConversation)), string(init.get(initRun))
		if c.Start.Spliced && conversation == s.conversation && run == s.run {
			return out // to someone who watches the session, it would open a new stream
		}
		s.conversation, s.run = conversation, run
	}
	return append(out, ev.Raw...)
}

// Fail has two endings. A finished event is final for the client. A stream
// that just closes makes it recover by itself, from its own tasks and with a
// fresh token, and run no tool call: that is right unless the sidecar has spent a budget.
func (c *call) Fail(out []byte, f dialect.Fault) ([]byte, bool) {
	switch {
	case f.Code == outOfCredits:
		out = appendEvent(out, nest(nil, eventFinished, finishedQuota))
	case f.Reason == recovery.BudgetExhausted && c.sends > 1:
		words := strings.ToValidUTF8(f.Words(), "\uFFFD") // or the client could not decode the event
		out = appendEvent(out, nest([]byte(words), eventFinished, finishedInternalError, internalErrorMessage))
	}
	return out, true
}

func commitEvent() message { return nest(nil, eventActions, actionsList, actionCommit) }

func appendEvent(out []byte, event message) []byte {
	out = base64.URLEncoding.AppendEncode(append(out, `data: "`...), event)
	return append(out, "\"\n\n"...)
}
