// Package boundary works out whether an agent is quiet, from its model
// requests and from what it says of itself.
package boundary

import (
	"slices"
	"sync"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/agents"
	"agent-sidecar/proxy"
)

const (
	// A conversation that stays silent this long while others go on is taken to be abandoned.
	abandonAfter = 10 * time.Minute
	// Alone, it may just be running a long tool, and is believed for longer.
	forgetAfter = time.Hour
	maxWork     = 256
)

type source int

const (
	fromAnswer source = iota // tool calls that the proxy released
	fromHook                 // lasts until the conversation's next request
	fromAgent                // lasts until the agent says otherwise
)

// work is one reason to believe that the agent is busy.
type work struct {
	source                 source
	conversation, subagent string
	since                  time.Time
	// waiting is set while it waits for approval, or for a subagent that is tracked in its own right.
	waiting bool
	// inTool is set if the hook that it came from said that a tool had begun, and not that it had finished.
	inTool bool

	// The rest describes the request and the answer that began it.
	thread    string
	bytes     int64
	callID    string
	delegates bool // every call only starts a subagent
	// repeated is set once the same request came again, which shows that the agent
	// gave up on these calls. It is kept in case that was a twin, whose next request is yet to come.
	repeated bool
}

// follows reports whether w is a tool step of the same session and subagent as r.
func (w *work) follows(r proxy.Request) bool {
	return w.source == fromAnswer && w.conversation == r.Conversation && w.subagent == r.Subagent
}

// Tracker is safe for concurrent use. The zero value is a quiet agent.
type Tracker struct {
	mu   sync.Mutex
	work []*work // oldest first
	done bool
	// cutShort is set with done if the session ended in the middle of a tool.
	cutShort bool
}

// State reports whether the workspace can be read now.
func (t *Tracker) State() checkpoint.AgentState {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire(forgetAfter)
	switch {
	case t.done && t.cutShort, slices.ContainsFunc(t.work, func(w *work) bool { return !w.waiting && !w.repeated }):
		return checkpoint.AgentBusy
	case t.done && len(t.work) == 0:
		return checkpoint.AgentGone
	}
	return checkpoint.AgentSafe
}

// Left reports whether the agent has ended, be it between two steps or in the middle of one.
func (t *Tracker) Left() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.done && len(t.work) == 0
}

// Arrived notes a model request, and reports whether it lies between two steps
// of the agent's work, as a title or a token count does not.
func (t *Tracker) Arrived(a proxy.Arrival) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := a.Request
	ended := t.endedBy(a)
	t.drop(func(w *work) bool { return w == ended })
	if r.Side {
		return ended != nil
	}
	t.done = false
	t.expire(abandonAfter)
	t.drop(func(w *work) bool {
		return w.source == fromHook && (w.conversation == r.Conversation || r.Conversation == "")
	})
	for _, w := range t.work {
		if ended == nil && w.follows(r) && w.thread == r.Thread && w.bytes == r.Bytes {
			w.repeated = true
		}
		if w.delegates && r.Subagent != "" && w.conversation == r.Conversation && w.subagent != r.Subagent {
			w.waiting = true
		}
	}
	return true
}

// endedBy returns the tool step whose next request this is, or nil. It is never
// more than one: conversations with no id of their own can look much alike.
func (t *Tracker) endedBy(a proxy.Arrival) *work {
	r := a.Request
	var byID, byThread *work
	for _, w := range t.work {
		// Where the server names a conversation, as Warp's does, its first request has no id.
		named := w.source == fromAnswer && w.conversation == "" && w.subagent == r.Subagent
		if !w.follows(r) && !named {
			continue
		}
		sameThread := w.follows(r) && w.thread == r.Thread
		switch {
		case w.callID != "" && a.Mentions(w.callID):
			if sameThread {
				return w
			}
			// The history was compacted, or is kept by the provider.
			byID = w
		case sameThread && !r.Side && !w.repeated && byThread == nil:
			// A history only grows, so a shorter request is a twin's, with the same first message.
			if r.Conversation != "" || r.Bytes > w.bytes {
				byThread = w
			}
		}
	}
	if byID != nil {
		return byID
	}
	return byThread
}

// Released notes that the agent was given tool calls in answer to r. It returns
// a function that takes this back.
func (t *Tracker) Released(r proxy.Request, calls []proxy.ToolCall) (retract func()) {
	w := &work{
		source: fromAnswer, conversation: r.Conversation, subagent: r.Subagent,
		thread: r.Thread, bytes: r.Bytes, delegates: len(calls) > 0,
	}
	for _, call := range calls {
		w.callID = call.ID
		w.delegates = w.delegates && agents.StartsSubagent(call.Name)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(w)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.drop(func(other *work) bool { return other == w })
	}
}

// Apply notes what the agent said of itself.
func (t *Tracker) Apply(r Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	everything := r.Conversation == "" && !r.Hook
	covers := func(w *work) bool {
		switch {
		case everything:
			return true
		case w.conversation != r.Conversation:
			return false
		}
		// Subagents can outlast their parent's turn, though not its session.
		return w.source != fromAnswer || w.subagent == r.Subagent || r.State == Done
	}
	switch r.State {
	case Busy:
		from := fromAgent
		if r.Hook {
			from = fromHook
		}
		t.drop(func(w *work) bool { return w.source == from && w.conversation == r.Conversation })
		t.setWaiting(covers, false)
		t.add(&work{source: from, conversation: r.Conversation, inTool: r.InTool})
	case Blocked:
		t.drop(func(w *work) bool { return w.source != fromAnswer && covers(w) })
		t.setWaiting(covers, true)
	case Idle, Done:
		t.cutShort = r.Hook && slices.ContainsFunc(t.work, func(w *work) bool { return w.inTool && covers(w) })
		t.drop(covers)
	case Unchanged:
		return
	}
	t.done = r.State == Done
}

func (t *Tracker) setWaiting(covers func(*work) bool, waiting bool) {
	for _, w := range t.work {
		if covers(w) {
			w.waiting = waiting
		}
	}
}

func (t *Tracker) add(w *work) {
	w.since, t.done = time.Now(), false
	if len(t.work) == maxWork {
		t.work = slices.Delete(t.work, 0, 1)
	}
	t.work = append(t.work, w)
}

func (t *Tracker) drop(match func(*work) bool) { t.work = slices.DeleteFunc(t.work, match) }

func (t *Tracker) expire(age time.Duration) {
	t.drop(func(w *work) bool { return time.Since(w.since) >= age })
}
