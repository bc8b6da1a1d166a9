package server

import (
	"context"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/run"
	"agent-sidecar/proxy"
)

// gate follows the agent from step to step, and asks for each step's checkpoint.
type gate struct {
	agent     *agent
	recorder  *run.Recorder
	workspace *workspace // nil without checkpoints

	used atomic.Bool
	// stopping is set when a stop begins, and closed when it no longer lets model calls in.
	stopping, closed atomic.Bool
	// releasedLate is set once a tool call went out after the stop began, which shows that the agent still lives.
	releasedLate atomic.Bool
}

func (g *gate) Enter(a proxy.Arrival) (proxy.Step, error) {
	g.used.Store(true)
	// Even a request that is refused shows that the last tool has finished.
	finished, betweenSteps := g.agent.arrived(a)
	recorded := g.recorder.Arrived(a, finished)
	if err := g.workspace.usable(); err != nil {
		return nil, err
	}
	halt := recorded.Admit()
	// A halted run is saved even where steps are not.
	if betweenSteps && (g.workspace.savesSteps() || halt != nil && g.workspace != nil) {
		g.workspace.coordinator.Step(a.TraceID, g.agent.transcriptDelay)
	}
	if halt != nil {
		return nil, halt
	}
	if g.closed.Load() {
		return nil, errStopping
	}
	return &call{gate: g, request: a.Request, recorded: recorded}, nil
}

func (g *gate) beginStop() { g.stopping.Store(true) }

func (g *gate) close() { g.closed.Store(true) }

// toolsDrained waits for a tool only if it began during the stop. An older one
// most likely died with its agent, which can leave a native sidecar mere seconds.
func (g *gate) toolsDrained() bool {
	return !g.releasedLate.Load() || g.agent.Left() || g.agent.State() != coordinator.AgentBusy
}

// turnOverDelay is how long an agent gets to write its transcript once its turn is over.
const turnOverDelay = 2 * time.Second

// call is one model call that the gate let in.
type call struct {
	*gate
	request  proxy.Request
	recorded *run.Call
	// step is set once tool calls have gone out, and named if any of them was whole by then.
	step  int
	named bool
}

func (c *call) Release(ctx context.Context, calls []proxy.ToolCall) error {
	if c.request.Side {
		// Its calls are a way to get structured output, and no result will follow them.
		return c.workspace.usable()
	}
	number := c.agent.ledger.Next()
	if err := c.recorded.Release(ctx, number, calls); err != nil {
		return err
	}
	if err := c.workspace.beginStep(ctx, func() { c.agent.Released(number, c.request, calls) }); err != nil {
		c.recorded.Retract(number)
		return err
	}
	c.recorded.Delivered(number)
	c.agent.remember()
	c.step, c.named = number, len(calls) > 0
	if c.workspace != nil && c.stopping.Load() {
		c.releasedLate.Store(true)
	}
	return nil
}

func (*call) ReleaseText(context.Context) error { return nil }

func (c *call) Done(result proxy.Result) {
	if c.step != 0 && !c.named && len(result.ToolCalls) == 0 {
		c.retract()
	}
	// A failed request may end the turn too.
	if c.step == 0 && !c.request.Side && c.workspace.savesSteps() {
		c.workspace.coordinator.Idle(turnOverDelay)
	}
}

// retract is for an answer that turned out to hold nothing that the agent can run.
func (c *call) retract() {
	c.agent.Retract(c.step)
	c.recorded.Retract(c.step)
	c.agent.remember()
	c.step = 0
}
