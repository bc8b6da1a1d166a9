package server

import (
	"context"
	"time"

	"agent-sidecar/proxy"
)

const (
	// settle is how long an agent gets to write its transcript once its turn is over.
	settle = 2 * time.Second
	// transcriptLag is how long it gets after a request. Claude Code sends the
	// request first and writes up to 100 ms later. A read in between would hold
	// a tool's work without its result, and the resumed agent would run it again.
	transcriptLag = 250 * time.Millisecond
)

// gate tells the tracker and the coordinator of each model call.
type gate struct{ *Server }

func (g gate) Enter(a proxy.Arrival) (proxy.Step, error) {
	g.used.Store(true)
	// Even a request that is refused shows that the last tool has finished.
	betweenSteps := g.agent.Arrived(a)
	var lag time.Duration
	// An agent that names no session is taken to have no transcript that trails its requests.
	if betweenSteps && a.Request.Conversation != "" && g.workspace != nil {
		lag = transcriptLag
		g.writtenBy.Store(new(time.Now().Add(lag)))
	}
	if err := g.workspace.usable(); err != nil {
		return nil, err
	}
	if g.draining.Load() {
		return nil, errStopping
	}
	if betweenSteps && g.savesSteps() {
		g.workspace.coordinator.Step(a.TraceID, lag)
	}
	return &step{Server: g.Server, request: a.Request}, nil
}

type step struct {
	*Server
	request proxy.Request
	// retract is set once tool calls have gone out, and named if any of them was whole by then.
	retract func()
	named   bool
}

func (s *step) Release(ctx context.Context, calls []proxy.ToolCall) error {
	switch {
	case s.workspace == nil:
		return nil
	case s.request.Side:
		// Its calls are a way to get structured output, and no result will follow them.
		return s.workspace.coordinator.Err()
	}
	return s.workspace.coordinator.BeginStep(ctx, func() {
		s.retract, s.named = s.agent.Released(s.request, calls), len(calls) > 0
		if s.stopping.Load() {
			s.releasedLate.Store(true)
		}
	})
}

func (s *step) Done(result proxy.Result) {
	if s.retract != nil && !s.named && len(result.ToolCalls) == 0 {
		// The answer turned out to hold nothing that the agent can run.
		s.retract()
		s.retract = nil
	}
	// A failed request may end the turn too.
	if s.retract == nil && !s.request.Side && s.savesSteps() {
		s.workspace.coordinator.Rest(settle)
	}
}

func (s *Server) savesSteps() bool { return s.workspace != nil && s.config.StepCheckpoints }
