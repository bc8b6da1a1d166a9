// Package boundary works out what an agent is doing, from its model requests
// and from what it says of itself.
package boundary

import (
	"slices"
	"sync"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run"
	"agent-sidecar/proxy"
)

const (
	// A conversation that stays silent this long while others go on may have been abandoned.
	doubtAfter = 10 * time.Minute
	// Alone, it may just be running a long tool, and is believed for longer.
	doubtAloneAfter = time.Hour
	forgetAfter     = 24 * time.Hour
	maxWork         = 256
)

type source int

const (
	fromAnswer source = iota // a step: tool calls that the proxy released
	fromHook                 // lasts until the conversation's next request
	fromAgent                // lasts until the agent says otherwise
)

// A phase says what is known of some work.
type phase int

const (
	running phase = iota
	// waiting for a subagent that is tracked in its own right, or blocked by the agent's own word.
	waiting
	// unseen may be running: nothing tells of an approval, or of what a tool did while the sidecar restarted.
	unseen
	// doubted has lasted so long that its conversation may be gone.
	doubted
	// repeated was given up, since the same request came again. It is kept in
	// case that was a twin, whose next request is yet to come.
	repeated
	// cutShort was running when its session ended.
	cutShort
)

// work is one reason to believe that the agent is busy.
type work struct {
	source                 source
	phase                  phase
	conversation, subagent string
	since                  time.Time
	// inTool is set if the hook that it came from said that a tool had begun, and not that it had finished.
	inTool bool

	// The rest describes a step, and the request that it answered.
	step      int
	thread    string
	bytes     int64
	callID    string
	delegates bool // every call only starts a subagent
}

// follows reports whether w is a step of the same session and subagent as r.
func (w *work) follows(r proxy.Request) bool {
	return w.source == fromAnswer && w.conversation == r.Conversation && w.subagent == r.Subagent
}

// A Tracker follows an agent, and keeps its ledger of steps. It is safe for concurrent use.
type Tracker struct {
	ledger *run.Ledger
	// delay is how long after a request the agent may still be writing its transcript.
	delay time.Duration

	mu         sync.Mutex
	work       []*work // oldest first
	background commands
	done       bool
	// unheard is set from a restart of the sidecar until the agent's next sign of life.
	unheard bool
}

// NewTracker returns the tracker of an agent that has not begun.
func NewTracker(ledger *run.Ledger, transcriptDelay time.Duration) *Tracker {
	return &Tracker{ledger: ledger, delay: transcriptDelay}
}

// State reports whether the workspace holds still.
func (t *Tracker) State() coordinator.AgentState {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expire(doubtAloneAfter)
	switch {
	case t.any(running, cutShort):
		return coordinator.AgentBusy
	case t.unheard || len(t.background) > 0 || t.any(unseen, doubted):
		return coordinator.AgentUnknown
	case t.done && len(t.work) == 0:
		return coordinator.AgentGone
	}
	return coordinator.AgentSafe
}

// Steps returns what a read that begins now would hold.
func (t *Tracker) Steps() checkpoint.Steps {
	t.mu.Lock()
	defer t.mu.Unlock()
	steps := t.ledger.Steps()
	if i := slices.IndexFunc(t.work, inPhase(running, unseen, cutShort)); i >= 0 {
		steps.BusySince = t.work[i].since.UTC()
	}
	return steps
}

// Left reports whether the agent has ended, be it between two steps or in the middle of one.
func (t *Tracker) Left() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.done && !t.any(running, waiting, unseen)
}

// Arrived notes a model request, and returns the step whose results it brings, or 0.
// A title or a token count does not lie between two steps of the agent's work.
func (t *Tracker) Arrived(a proxy.Arrival) (finished int, betweenSteps bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := a.Request
	if ended := t.endedBy(a); ended != nil {
		finished = ended.step
		t.end(t.delay, func(w *work) bool { return w == ended })
		if a.Results != nil {
			t.background.arrived(r.Conversation, a.Results())
		}
	}
	t.background.noticed(a)
	if r.Side {
		return finished, finished != 0
	}
	t.done, t.unheard = false, false
	t.expire(doubtAfter)
	t.end(0, func(w *work) bool {
		return w.phase == cutShort || w.source == fromHook && (w.conversation == r.Conversation || r.Conversation == "")
	})
	for _, w := range t.work {
		switch {
		case finished == 0 && w.follows(r) && w.thread == r.Thread && w.bytes == r.Bytes:
			w.phase = repeated
		case w.delegates && w.phase != repeated && r.Subagent != "" && w.conversation == r.Conversation && w.subagent != r.Subagent:
			w.phase = waiting
		}
	}
	return finished, true
}

// endedBy returns the step whose next request this is, or nil. It is never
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
		// The thread of a step from before a restart is not known.
		sameThread := w.follows(r) && (w.thread == r.Thread || w.thread == "" && w.callID == "")
		switch {
		case w.callID != "" && a.Mentions(w.callID):
			if sameThread {
				return w
			}
			// The history was compacted, or is kept by the provider.
			byID = w
		case sameThread && !r.Side && w.phase != repeated && byThread == nil:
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

// Released notes that the agent was given a step's tool calls in answer to r.
func (t *Tracker) Released(step int, r proxy.Request, calls []proxy.ToolCall) {
	w := &work{
		source: fromAnswer, conversation: r.Conversation, subagent: r.Subagent, since: time.Now(),
		step: step, thread: r.Thread, bytes: r.Bytes, delegates: len(calls) > 0,
	}
	for _, call := range calls {
		w.callID = call.ID
		w.delegates = w.delegates && agents.StartsSubagent(call.Name)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ledger.Release(step)
	t.background.released(r, calls)
	t.add(w)
}

// Retract ends a step that turned out to hold nothing that the agent can run.
func (t *Tracker) Retract(step int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end(0, func(w *work) bool { return w.step == step })
}

// Apply notes what the agent said of itself.
func (t *Tracker) Apply(r Report) {
	if r.State == Unchanged {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch r.State {
	case Busy:
		from := fromAgent
		if r.Hook {
			from = fromHook
		}
		t.end(0, func(w *work) bool { return w.source == from && w.conversation == r.Conversation })
		t.setPhase(r, running)
		t.add(&work{source: from, conversation: r.Conversation, since: time.Now(), inTool: r.InTool})
	case Blocked:
		t.end(0, func(w *work) bool { return w.source != fromAnswer && r.covers(w) })
		if r.Hook {
			t.setPhase(r, unseen)
		} else {
			t.setPhase(r, waiting)
		}
	default:
		if r.State == Done && r.Hook && t.inTool(r) {
			t.setPhase(r, cutShort)
		} else {
			t.end(0, r.covers)
		}
	}
	if r.State == Done {
		t.background.drop(func(c command) bool { return r.covers(&work{conversation: c.Conversation}) })
	}
	t.done, t.unheard = r.State == Done, false
}

func (r Report) covers(w *work) bool {
	switch {
	case r.Conversation == "" && !r.Hook:
		return true
	case w.conversation != r.Conversation:
		return false
	}
	// Subagents can outlast their parent's turn, though not its session.
	return w.source != fromAnswer || w.subagent == r.Subagent || r.State == Done
}

// inTool reports whether a tool of r's session has begun, with no hook to say that it finished.
func (t *Tracker) inTool(r Report) bool {
	open := 0
	for _, w := range t.work {
		switch {
		case !r.covers(w) || w.phase == repeated || w.phase == waiting:
		case w.inTool:
			return true
		case w.source == fromAnswer:
			open++
		default:
			open--
		}
	}
	return open > 0
}

func (t *Tracker) setPhase(r Report, p phase) {
	for _, w := range t.work {
		if r.covers(w) && w.phase != repeated {
			w.phase = p
		}
	}
}

func inPhase(phases ...phase) func(*work) bool {
	return func(w *work) bool { return slices.Contains(phases, w.phase) }
}

func (t *Tracker) any(phases ...phase) bool { return slices.ContainsFunc(t.work, inPhase(phases...)) }

func (t *Tracker) add(w *work) {
	if len(t.work) == maxWork {
		oldest := t.work[0]
		t.end(0, func(w *work) bool { return w == oldest })
	}
	t.work, t.done = append(t.work, w), false
}

// end drops work, and finishes its steps after the delay.
func (t *Tracker) end(delay time.Duration, match func(*work) bool) {
	t.work = slices.DeleteFunc(t.work, func(w *work) bool {
		ended := match(w)
		if ended && w.source == fromAnswer {
			t.ledger.Finish(w.step, delay)
		}
		return ended
	})
}

// expire doubts the work that is as old as age.
func (t *Tracker) expire(age time.Duration) {
	t.background.drop(func(c command) bool { return time.Since(c.Since) >= forgetAfter })
	t.end(0, func(w *work) bool {
		return time.Since(w.since) >= forgetAfter || w.phase == repeated && time.Since(w.since) >= age
	})
	for _, w := range t.work {
		if time.Since(w.since) >= age && (w.phase == running || w.phase == unseen) {
			w.phase = doubted
		}
	}
}
