package multiagent

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"agent-sidecar/proxy/internal/dialect"
	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/recovery"
)

// The bits of an event's Tag. Its Index is where it ends in the journal.
const (
	tagInit        = 1 << iota
	tagTransaction // one is open after this event
)

// received is what the current attempt has read.
type received struct {
	summary       dialect.Summary
	seen          map[string]bool // the ids of the messages that hold summary.Calls
	callMessages  []string        // the same, in order
	inTransaction bool
	committed     int // how many of the calls a rollback leaves
}

// reading is what one event has shown so far.
type reading struct {
	kind   dialect.Kind
	text   message
	output int
	broken bool
}

// check notes a broken message, which the client would fail to decode.
func (r *reading) check(m message) message {
	r.broken = r.broken || !m.valid()
	return m
}

func (c *call) Read(raw framing.Event) dialect.Event {
	data := strings.Trim(raw.Data, `"`)
	if data == "" {
		return dialect.Event{Event: raw, Kind: dialect.Heartbeat}
	}
	event, ok := c.journal.decode(c.encoding, data)
	member, whole := eventMember(event)
	if !ok || !whole {
		return malformed(raw)
	}

	ev := dialect.Event{Event: raw}
	var r reading
	switch r.check(member.body); member.num {
	case eventInit:
		r.kind, ev.Tag = dialect.Opening, tagInit
		c.got.summary.ID = cmp.Or(c.got.summary.ID, string(member.body.get(initRequest)))
	case eventFinished:
		ev.Ends = dialect.Terminal
		c.got.finish(member.body)
	case eventActions:
		if c.held != nil && !r.broken {
			if member.body, ok = c.fitResumed(&ev, event, member.body); !ok {
				return dialect.Broke(raw, recovery.CauseBadContinuation, "the resumed answer began with another root task")
			}
		}
		for action := range member.body.all(actionsList) {
			c.got.action(&r, r.check(action))
		}
	}
	if r.broken {
		return malformed(raw)
	}
	if c.got.inTransaction {
		ev.Tag |= tagTransaction
	}
	ev.Kind, ev.Index, ev.Output, ev.Text = r.kind, c.journal.length, r.output, c.journal.text(r.text)
	return ev
}

// eventMember returns the one thing that an event is. Its number is 0 for a new kind of event.
func eventMember(event message) (found field, ok bool) {
	for f := range event.fields {
		if f.num > eventFinished {
			continue
		}
		if found.num != 0 || f.typ != protowire.BytesType {
			return field{}, false
		}
		found = f
	}
	return found, event.valid()
}

func malformed(raw framing.Event) dialect.Event {
	return dialect.Broke(raw, recovery.CauseMalformed, "an event was not a protobuf message in base64")
}

func (g *received) action(r *reading, action message) {
	for f := range action.fields {
		switch f.num {
		case actionCreateTask:
			g.messages(r, r.check(f.body).get(createdTask), taskMessages, f.num)
		case actionAddMessages:
			g.messages(r, f.body, targetValue, f.num)
		case actionUpdate, actionAppend:
			g.messages(r, f.body, patchMessage, f.num)
		case actionMove:
			g.messages(r, f.body, moveReplacements, f.num)
			g.messages(r, f.body.get(moveNewTask), taskMessages, f.num)
		case actionBegin:
			if !g.inTransaction {
				g.inTransaction, g.committed = true, len(g.summary.Calls)
			}
		case actionRollback:
			g.rollBack()
		case actionCommit:
			g.inTransaction = false
		}
	}
}

// messages reads the messages in a field of holder.
func (g *received) messages(r *reading, holder message, num, action number) {
	for m := range r.check(holder).all(num) {
		g.message(r, r.check(m), action)
	}
}

func (g *received) rollBack() {
	if g.inTransaction {
		for _, id := range g.callMessages[g.committed:] {
			delete(g.seen, id)
		}
		g.summary.Calls, g.callMessages = g.summary.Calls[:g.committed], g.callMessages[:g.committed]
	}
	g.inTransaction = false
}

// message decides how long a message may wait. The echo of the input and the
// reasoning wait, so that a cut there is a plain retry. Work that the server
// has done goes at once, so that a resume does not do it again.
func (g *received) message(r *reading, m message, action number) {
	var executable message
	for f := range m.fields {
		kind := dialect.Passive
		switch f.num {
		case messageOutput:
			text := r.check(f.body).get(outputText)
			if len(text) > 0 || action == actionUpdate {
				kind = dialect.Content
			}
			switch {
			case action == actionUpdate: // it repeats what was said
			case r.text == nil:
				r.text, r.output = text, r.output+len(text)
			default:
				r.text, r.output = append(r.text, text...), r.output+len(text)
			}
		case messageReasoning:
			kind, r.output = dialect.Reasoning, r.output+len(r.check(f.body).get(outputText))
		case messageCall:
			kind, r.output = dialect.Content, r.output+len(r.check(f.body))
			if f.body.get(callServer) == nil && f.body.get(callSubagent) == nil {
				kind, executable = dialect.Tool, f.body
			}
		case messageResult:
			if r.check(f.body).get(callServer) != nil || f.body.get(resultSubagent) != nil {
				kind = dialect.Content
			}
		case messageTodos, messageSummarization, messageCodeReview, messageReviewComments, messageWebSearch, messageWebFetch, messageArtifact:
			kind = dialect.Content
		}
		r.kind = max(r.kind, kind)
	}
	if executable != nil && action != actionAppend {
		g.toolCall(m.get(messageID), executable)
	}
}

func (g *received) toolCall(id, body message) {
	if g.seen[string(id)] {
		return
	}
	found := dialect.ToolCall{ID: string(body.get(callID)), Name: "unknown"}
	for f := range body.fields {
		if name := toolName(f.num); name != "" {
			found.Name = name
			found.Add(strconv.Quote(string(f.body))) // its fields have no names here
		}
	}
	if g.seen == nil {
		g.seen = map[string]bool{}
	}
	g.seen[string(id)] = true
	g.summary.Calls, g.callMessages = append(g.summary.Calls, found), append(g.callMessages, string(id))
}

// finish reads the ending. An error in it is the server's last word, and the client then runs no call.
func (g *received) finish(finished message) {
	reasons := map[number]string{
		finishedDone: "done", finishedOther: "other", finishedMaxTokens: "max_token_limit", finishedQuota: "quota_limit",
		finishedContextWindow: "context_window_exceeded", finishedUnavailable: "llm_unavailable",
		finishedInternalError: "internal_error", finishedInvalidKey: "invalid_api_key",
	}
	s := &g.summary
	s.FinishReason = reasons[finishedDone] // as the client reads a missing or unknown reason
	for f := range finished.fields {
		s.FinishReason = cmp.Or(reasons[f.num], s.FinishReason)
	}
	if s.FinishReason != reasons[finishedDone] {
		s.Calls, g.callMessages, g.committed = nil, nil, 0
	}
	s.TurnOver = len(s.Calls) == 0
}

func (c *call) Summary() dialect.Summary {
	s := c.got.summary
	s.Calls = slices.Clone(s.Calls)
	return s
}
