// Package turns joins an agent's separate requests into turns, so that one
// trace shows its model calls and the tool runs between them.
package turns

import (
	"container/list"
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"agent-sidecar/proxy"
)

const (
	maxOpenTurns = 4096
	maxStrands   = 256 // in one turn
	// A longer turn goes on in a new trace, since viewers and back ends limit a trace's size.
	maxCalls = 500
	// How long a silent turn stays open: for the agent's own retry, or for a tool.
	idleTimeout = 2 * time.Minute
	toolTimeout = 2 * time.Hour
	sweepEvery  = 15 * time.Second
)

// Outcome says how a turn ended.
type Outcome string

// The outcomes.
const (
	Complete   Outcome = "complete"
	Recovered  Outcome = "recovered"  // complete, thanks to at least one recovery
	Failed     Outcome = "failed"     // its last request failed, and the agent did not go on
	Unfinished Outcome = "unfinished" // the agent fell silent, or the sidecar stopped
	continued  Outcome = "continued"  // in the next trace; not counted
)

// Sink is told what a [Tracker] measures. Its functions must not block.
type Sink struct {
	ToolsRan  func(context.Context, time.Duration)
	TurnEnded func(ctx context.Context, outcome Outcome, injected bool)
}

// Tracker follows the open turns.
type Tracker struct {
	tracer trace.Tracer
	agent  string
	sink   Sink

	mu      sync.Mutex
	open    map[string]*turn
	byUse   list.List // of *turn, the least recently used first
	sweeper *time.Timer
}

// NewTracker returns a tracker that writes spans to tracer. The agent's name may be empty.
func NewTracker(tracer trace.Tracer, agent string, sink Sink) *Tracker {
	return &Tracker{tracer: tracer, agent: agent, sink: sink, open: map[string]*turn{}}
}

// Call is one request's place in a turn.
type Call struct {
	// Parent is the context in which the request's span belongs.
	Parent context.Context

	tracker *Tracker
	turn    *turn
	strand  *strand
	number  int // within the strand
}

// Join finds the request's turn, or opens one. If parent carries the agent's
// own span, the turn is measured but the drawing of it is left to the agent.
func (t *Tracker) Join(parent context.Context, req *proxy.Request, provider string) Call {
	key := "conversation " + req.Conversation
	if req.Conversation == "" {
		if req.Thread == "" {
			return Call{Parent: parent}
		}
		key = "thread " + req.Thread
	}
	traced := trace.SpanContextFromContext(parent).IsValid()

	t.mu.Lock()
	defer t.mu.Unlock()
	tn := t.open[key]
	call := Call{Parent: parent}
	if !req.Side && req.Operation != "" {
		if tn == nil {
			tn = t.begin(key, req, provider, traced)
		}
		call = t.step(tn, req)
		call.Parent = parent
	}
	if tn != nil && !traced {
		call.Parent = tn.ctx
	}
	return call
}

func (t *Tracker) begin(key string, req *proxy.Request, provider string, traced bool) *turn {
	if len(t.open) >= maxOpenTurns {
		t.end(t.byUse.Front().Value.(*turn), Unfinished, req.Start)
	}
	tn := &turn{
		key: key, conversation: req.Conversation, agent: t.agent, provider: provider,
		ctx: context.Background(), part: part{start: req.Start},
	}
	if !traced {
		tn.drawRoot(t.tracer)
	}
	tn.element = t.byUse.PushBack(tn)
	t.open[key] = tn
	if t.sweeper == nil {
		t.sweeper = time.AfterFunc(sweepEvery, t.sweep)
	}
	return tn
}

// step closes the tool run that the request reports on, and counts the request in.
func (t *Tracker) step(tn *turn, req *proxy.Request) Call {
	s := tn.strand(req)
	if len(s.tools) > 0 {
		t.toolsRan(tn, s.tools, s.toolsSince, req.Start)
		s.tools = nil
	}
	if tn.calls >= maxCalls {
		tn.drawSummary(t.tracer, continued, req.Start)
		tn.part = part{start: req.Start}
		if tn.hasTrace() {
			tn.drawRoot(t.tracer)
		}
	}
	tn.calls++
	tn.inFlight++
	s.inFlight++
	s.requests++
	s.lastStart = req.Start
	t.touch(tn, req.Start)
	return Call{tracker: t, turn: tn, strand: s, number: s.requests}
}

// End reports how the request ended, which may end its turn.
func (c Call) End(res *proxy.Result, spent TimeSplit) {
	t, tn, s := c.tracker, c.turn, c.strand
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[tn.key] != tn {
		return
	}
	tn.inFlight--
	s.inFlight--
	tn.add(res, spent)
	t.touch(tn, res.End)

	switch {
	case len(res.ToolCalls) > 0 && c.number < s.requests:
		// The agent's next request overtook this report.
		t.toolsRan(tn, res.ToolCalls, res.End, s.lastStart)
	case len(res.ToolCalls) > 0:
		s.tools, s.toolsSince = res.ToolCalls, res.End
	case res.TurnOver && !tn.failing && s.idle():
		if tn.retire(s); tn.inFlight == 0 && (s.lead || len(tn.strands) == 0) {
			t.end(tn, tn.success(), res.End)
		}
	}
}

func (t *Tracker) toolsRan(tn *turn, calls []proxy.ToolCall, from, to time.Time) {
	took := max(to.Sub(from), 0)
	tn.spent.Tools += took
	tn.drawTools(t.tracer, calls, from, from.Add(took), true)
	t.sink.ToolsRan(tn.ctx, took)
}

func (t *Tracker) touch(tn *turn, at time.Time) {
	if at.After(tn.last) {
		tn.last = at
	}
	t.byUse.MoveToBack(tn.element)
}

func (t *Tracker) end(tn *turn, outcome Outcome, now time.Time) {
	delete(t.open, tn.key)
	t.byUse.Remove(tn.element)
	for _, s := range tn.strands {
		if len(s.tools) > 0 {
			tn.drawTools(t.tracer, s.tools, s.toolsSince, now, false)
		}
	}
	tn.drawSummary(t.tracer, outcome, tn.last)
	t.sink.TurnEnded(tn.ctx, outcome, tn.injected)
}

func (t *Tracker) sweep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for _, tn := range t.open {
		if tn.inFlight == 0 && now.Sub(tn.last) > tn.idleLimit() {
			// An agent that never came back was not running its tools all that time.
			t.end(tn, tn.interrupted(), tn.last)
		}
	}
	t.sweeper = nil
	if len(t.open) > 0 {
		t.sweeper = time.AfterFunc(sweepEvery, t.sweep)
	}
}

// Close ends every open turn as far as it got.
func (t *Tracker) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sweeper != nil {
		t.sweeper.Stop()
	}
	for _, tn := range t.open {
		t.end(tn, tn.interrupted(), time.Now())
	}
}
