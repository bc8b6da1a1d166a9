package server

import (
	"sync"
	"sync/atomic"
	"time"

	"agent-sidecar/internal/boundary"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/run"
	"agent-sidecar/proxy"
)

// agent is what the sidecar knows of the agent's work.
type agent struct {
	*boundary.Tracker
	ledger   run.Ledger
	sessions sessions
	// transcriptDelay is how long after a request the agent may still be writing
	// its transcript. A read before that would hold a tool's work without its
	// result, and the resumed agent would run the tool again.
	transcriptDelay time.Duration
	lastRequest     atomic.Pointer[time.Time]

	mu sync.Mutex
	// state keeps the steps for a sidecar that restarts alone. It is nil until a workspace is tied to the run.
	state *handoff.StateDir
}

func newAgent(transcriptDelay time.Duration) *agent {
	a := &agent{transcriptDelay: transcriptDelay}
	a.Tracker = boundary.NewTracker(&a.ledger, transcriptDelay)
	return a
}

func (a *agent) arrived(arrival proxy.Arrival) (finished int, betweenSteps bool) {
	a.sessions.note(arrival.Request)
	if finished, betweenSteps = a.Arrived(arrival); betweenSteps {
		a.lastRequest.Store(new(time.Now()))
	}
	if finished != 0 {
		a.remember()
	}
	return finished, betweenSteps
}

func (a *agent) transcriptWritten() bool {
	last := a.lastRequest.Load()
	return last == nil || time.Since(*last) >= a.transcriptDelay
}

// rememberIn makes remember write to state.
func (a *agent) rememberIn(state *handoff.StateDir) {
	a.mu.Lock()
	a.state = state
	a.mu.Unlock()
	a.remember()
}

// remember is called whenever a step may have been released or finished.
func (a *agent) remember() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.state != nil {
		a.state.WriteSteps(a.Memory())
	}
}
