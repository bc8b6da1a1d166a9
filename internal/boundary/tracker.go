// Package boundary works out whether an agent is quiet, from its model
// requests and from what it says of itself.
package boundary

import (
	"slices"
	"sync"
	"time"

	"agent-sidecar/checkpoint"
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

// Work is one reason to believe that the agent is busy.
type Work struct {
	source                 source
	conversation, subagent string
	since                  time.Time
	// waiting is set while it waits for approval, or for a subagent that is tracked in its own right.
	waiting bool

	// The rest describes the request and the answer that began it.
	thread    string
	bytes     int64
	callID    string
	delegates bool // every call only starts a subagent
	broken    bool // the answer did not arrive whole, so the same request may come again
}

// Tracker is safe for concurrent use. The zero value is a quiet agent.
type Tracker struct {
	mu   sync.Mutex
	work []*Work // oldest first
	done bool
}

// State reports whether the workspace can be read now.
func (t *Tracker) State() checkpoint.AgentState {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire(forgetAfter)
	switch {
	case slices.ContainsFunc(t.work, func(w *Work) bool { return !w.waiting }):
		return checkpoint.AgentBusy
	case t.done && len(t.work) == 0:
		return checkpoint.AgentGone
	}
	return checkpoint.AgentSafe
}

// Arrived notes a model request, and reports whether it lies between two steps
// of the agent's work, as a title or a token count does not.
func (t *Tracker) Arrived(a proxy.Arrival) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := a.Request
	ended := t.endedBy(a)
	t.drop(func(w *Work) bool { return w == ended })
	if r.Side {
		return ended != nil
	}
	t.done = false
	t.expire(abandonAfter)
	t.drop(func(w *Work) bool {
		return w.source == fromHook && (w.conversation == r.Conversation || r.Conversation == "")
	})
	for _, w := range t.work {
		if w.delegates && r.Subagent != "" && w.conversation == r.Conversation && w.subagent != r.Subagent {
			w.waiting = true
		}
	}
	return true
}

// endedBy returns the tool step whose next request this is, or nil. It is never
// more than one: conversations with no id of their own can look much alike.
func (t *Tracker) endedBy(a proxy.Arrival) *Work {
	r := a.Request
	var byID, byThread *Work
	for _, w := range t.work {
		if w.source != fromAnswer || w.conversation != r.Conversation || w.subagent != r.Subagent {
			continue
		}
		sameThread := w.thread == r.Thread
		switch {
		case w.callID != "" && a.Mentions(w.callID):
			if sameThread {
				return w
			}
			// The history was compacted, or is kept by the provider.
			byID = w
		case sameThread && !r.Side && byThread == nil:
			// A history only grows, so a request that is no longer is a twin with the same first message.
			if r.Conversation != "" || r.Bytes > w.bytes || w.broken {
				byThread = w
			}
		}
	}
	if byID != nil {
		return byID
	}
	return byThread
}

// Released notes that the agent was given tool calls in answer to r.
func (t *Tracker) Released(r proxy.Request, calls []proxy.ToolCall) *Work {
	w := &Work{
		source: fromAnswer, conversation: r.Conversation, subagent: r.Subagent,
		thread: r.Thread, bytes: r.Bytes, delegates: len(calls) > 0,
	}
	for _, call := range calls {
		w.callID = call.ID
		// These are Claude Code's names for the tool that starts a subagent.
		w.delegates = w.delegates && (call.Name == "Task" || call.Name == "Agent")
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(w)
	return w
}

// Broke notes that the answer which began w did not reach the agent whole.
// The agent may have started on the calls all the same, so it stays busy.
func (t *Tracker) Broke(w *Work) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w.broken = true
}

// Apply notes what the agent said of itself.
func (t *Tracker) Apply(r Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	everything := r.Conversation == "" && !r.Hook
	covers := func(w *Work) bool {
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
		t.drop(func(w *Work) bool { return w.source == from && w.conversation == r.Conversation })
		t.setWaiting(covers, false)
		t.add(&Work{source: from, conversation: r.Conversation})
	case Blocked:
		t.drop(func(w *Work) bool { return w.source != fromAnswer && covers(w) })
		t.setWaiting(covers, true)
	case Idle, Done:
		t.drop(covers)
	case Unchanged:
		return
	}
	t.done = r.State == Done
}

func (t *Tracker) setWaiting(covers func(*Work) bool, waiting bool) {
	for _, w := range t.work {
		if covers(w) {
			w.waiting = waiting
		}
	}
}

func (t *Tracker) add(w *Work) {
	w.since, t.done = time.Now(), false
	if len(t.work) == maxWork {
		t.work = slices.Delete(t.work, 0, 1)
	}
	t.work = append(t.work, w)
}

func (t *Tracker) drop(match func(*Work) bool) { t.work = slices.DeleteFunc(t.work, match) }

func (t *Tracker) expire(age time.Duration) {
	t.drop(func(w *Work) bool { return time.Since(w.since) >= age })
}
