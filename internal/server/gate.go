package server

import (
	"context"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/run"
	"agent-sidecar/proxy"
)

// gate lets model calls in and steps out, and asks for each step's checkpoint.
type gate struct {
	recorder  *run.Recorder
	workspace *workspace // nil without checkpoints
	sessions  *sessions
	// transcriptDelay is as in [run.Options]. countsSteps is whether they have a limit.
	transcriptDelay time.Duration
	countsSteps     bool

	// lastRequest is nil once the transcript is known to have caught up with it.
	lastRequest atomic.Pointer[time.Time]
	// stopping is set when a stop begins, and closed when it no longer lets model calls in.
	stopping, closed atomic.Bool
	// releasedLate is set once a tool call went out after the stop began, which shows that the agent still lives.
	releasedLate atomic.Bool
}

func (g *gate) Enter(a proxy.Arrival) (proxy.Step, error) {
	g.sessions.note(a.Request)
	// Even a request that is refused shows that the last tool has finished.
	recorded := a.Recorder.(*run.Call)
	betweenSteps := recorded.Arrived(a)
	if betweenSteps {
		g.lastRequest.Store(new(time.Now()))
	}
	if err := g.workspace.usable(); err != nil {
		return nil, err
	}
	halt := recorded.Admit()
	// Even where steps are not saved, a halted run is, and only a read tells whether a text was a step.
	mustRead := halt != nil || g.countsSteps && !a.Request.DeclaresTools
	if betweenSteps && (g.workspace.savesSteps() || mustRead && g.workspace != nil) {
		g.readStep(recorded)
	}
	if halt != nil {
		return nil, halt
	}
	if g.closed.Load() {
		return nil, errStopping
	}
	g.workspace.countStreams(1)
	return &call{gate: g, side: a.Request.Side, recorded: recorded}, nil
}

func (g *gate) beginStop() { g.stopping.Store(true) }

func (g *gate) close() { g.closed.Store(true) }

// toolsDrained waits for a tool only if it began during the stop. An older one
// most likely died with its agent, which can leave a native sidecar mere seconds.
func (g *gate) toolsDrained() bool {
	return !g.releasedLate.Load() || g.recorder.Left() || g.recorder.Activity() != coordinator.AgentBusy
}

func (g *gate) transcriptWritten() bool {
	last := g.lastRequest.Load()
	return last == nil || time.Since(*last) >= g.transcriptDelay
}

// turnOverDelay is how long an agent gets to write its transcript once its turn is over.
const turnOverDelay = 2 * time.Second

// call is one model call that the gate let in.
type call struct {
	*gate
	side     bool
	recorded *run.Call
	// released is set once tool calls have gone out, and named if any of them was whole by then.
	released, named bool
}

func (c *call) Release(ctx context.Context, calls []proxy.ToolCall) error {
	if c.side {
		// Its calls are a way to get structured output, and no result will follow them.
		return c.workspace.usable()
	}
	c.workspace.countStreams(-1)
	defer c.workspace.countStreams(1)
	defer c.workspace.keepUndoOut(ctx)()
	if err := c.recorded.Release(ctx, c.workspace.checkpoints(), calls); err != nil {
		return err
	}
	c.released, c.named = true, len(calls) > 0
	if c.workspace != nil && c.stopping.Load() {
		c.releasedLate.Store(true)
	}
	return nil
}

func (c *call) ReleaseText(ctx context.Context) error {
	c.workspace.countStreams(-1)
	defer c.workspace.countStreams(1)
	defer c.workspace.keepUndoOut(ctx)()
	return c.recorded.ReleaseText(ctx, c.workspace.checkpoints())
}

func (c *call) Done(result proxy.Result) {
	c.workspace.countStreams(-1)
	if c.released && !c.named && len(result.ToolCalls) == 0 {
		c.recorded.Retract()
		c.released = false
	}
	// A failed request may end the turn too.
	if !c.released && !c.side && c.workspace.savesSteps() {
		c.workspace.coordinator.Idle(turnOverDelay)
	}
}

func (w *workspace) countStreams(n int64) {
	if w != nil {
		w.streams.Add(n)
	}
}

// maxUndoWait bounds the wait, since any program may hold a lock on the directory.
const maxUndoWait = time.Minute

// keepUndoOut waits for an undo under way. One that comes after the release finds the step in the journal, and refuses.
func (w *workspace) keepUndoOut(ctx context.Context) (release func()) {
	if w == nil {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, maxUndoWait)
	defer cancel()
	release, _ = checkpoint.LockWorkspace(ctx, w.options.Workspace, false) // undo also checks each file as it writes
	return release
}

// checkpoints returns what a step waits for.
func (w *workspace) checkpoints() run.Checkpoints {
	if w == nil {
		return noCheckpoints{}
	}
	return w.coordinator
}

type noCheckpoints struct{}

func (noCheckpoints) BeginStep(_ context.Context, begin func() error) error { return begin() }
func (noCheckpoints) BeginText(_ context.Context, begin func() error) error { return begin() }
func (noCheckpoints) CheckClaim(context.Context) error                      { return nil }
