package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run"
)

// Reason says why a sidecar stops.
type Reason string

// The reasons.
const (
	ReasonSignal    Reason = "signal"
	ReasonRequest   Reason = "request"
	ReasonAgentExit Reason = "agent_exit"
)

// ErrUnsaved means that the sidecar stopped without storing all of the agent's work.
var ErrUnsaved = errors.New("not all of the work is in the store")

const (
	maxFlush = 2 * time.Second
	stopPoll = 10 * time.Millisecond
	// An agent says that it is done just before it writes its last files.
	doneSettle = time.Second
)

// stopPlan gives each phase of a stop the latest time, from its start, at which it ends.
type stopPlan struct {
	linger   time.Duration // serving as usual
	drain    time.Duration // finishing what is in flight
	finalEnd time.Duration // the final checkpoint, and then a last scrape; what is left is for telemetry
	// floor is the least time in which a final checkpoint is begun.
	floor time.Duration
}

// planStop is the one place that divides the shutdown timeout. The final
// checkpoint keeps half of it, or a third where a delay asks for more.
func planStop(timeout, delay time.Duration, checkpoints bool) stopPlan {
	p := stopPlan{finalEnd: timeout - min(maxFlush, timeout/10), floor: time.Second}
	longest, usual := p.finalEnd, p.finalEnd
	if checkpoints {
		longest = max(min(p.finalEnd/3*2, p.finalEnd-2*p.floor), 0).Truncate(time.Millisecond)
		usual = min(p.finalEnd/2, longest)
	}
	p.linger = min(delay, longest)
	p.drain = max(p.linger, usual)
	return p
}

// stopSignal carries a request to stop one way, and the stop's result the other.
type stopSignal struct {
	request func()
	wanted  chan struct{}
	over    chan struct{} // closed once result is set
	result  coordinator.Handoff
}

func newStopSignal() *stopSignal {
	s := &stopSignal{wanted: make(chan struct{}), over: make(chan struct{})}
	s.request = sync.OnceFunc(func() { close(s.wanted) })
	return s
}

func (s *stopSignal) finish(result coordinator.Handoff) {
	s.result = result
	close(s.over)
}

func (s *stopSignal) await(ctx context.Context) (result coordinator.Handoff, ok bool) {
	select {
	case <-s.over:
	case <-ctx.Done():
	}
	if !isClosed(s.over) {
		return result, false
	}
	return s.result, true
}

// StopOptions says how to stop.
type StopOptions struct {
	Reason Reason
	// Delay is how long to serve on for an agent that is stopping too. It is cut to what the timeout allows.
	Delay time.Duration
	// AgentExited, if set, ends the delay in place of the agent's own word.
	AgentExited <-chan struct{}
	// CountChanges asks for [Outlook.Changed].
	CountChanges bool
	// AwaitingScrape, if set, is told before a wait for a last scrape how long that may last.
	AwaitingScrape func(limit time.Duration)
}

// AgentFinished notes that the agent has exited in good order, so that no tool of its is still running.
func (s *Server) AgentFinished() { s.recorder.Heard(run.Said{State: agents.Done}) }

// Stop drains requests, takes the final checkpoint, awaits a last scrape and flushes telemetry,
// all within the shutdown timeout. When hurry ends it stops waiting for the agent and the scraper.
// The error is an [ErrUnsaved] if the work is not safe. It may be called only once.
func (s *Server) Stop(hurry context.Context, opts StopOptions) (coordinator.Handoff, error) {
	start := time.Now()
	plan := planStop(s.config.ShutdownTimeout, opts.Delay, s.workspace != nil)
	s.gate.beginStop()
	s.telemetry.Logger().Info("sidecar stopping", "reason", string(opts.Reason))

	if s.workspace.usable() == nil {
		waitFor(hurry, start.Add(plan.linger), s.agentLeft(opts.AgentExited))
	}
	s.gate.close()
	waitFor(hurry, start.Add(plan.drain), func() bool { return s.inFlight.Load() == 0 && s.gate.toolsDrained() })

	result := coordinator.Handoff{Safe: true}
	if s.workspace != nil {
		waitFor(hurry, start.Add(plan.drain), s.gate.transcriptWritten)
		// A stream that is still going may yet finish its text meanwhile.
		result = s.workspace.finalize(opts.Reason, start.Add(plan.finalEnd), plan.floor)
		// The journal's last entry may take a third of the time that is kept for telemetry.
		s.endJournal(opts, result, start.Add(plan.finalEnd+(s.config.ShutdownTimeout-plan.finalEnd)/3))
		if opts.CountChanges {
			s.countChanges(time.Until(start.Add(plan.finalEnd)))
		}
		s.workspace.close()
	} else {
		s.endJournal(opts, result, time.Now())
	}
	s.stop.finish(result)

	end := start.Add(s.config.ShutdownTimeout)
	s.closeFront(end)
	s.awaitScrape(hurry, start.Add(plan.finalEnd), opts.AwaitingScrape)
	s.admin.shutDown(end)
	s.telemetry.Logger().Info("sidecar stopped", "duration", time.Since(start))
	s.flush(end)
	if err := s.workspace.keyError(); err != nil {
		return result, err
	}
	if !result.Safe {
		return result, fmt.Errorf("%w: %w", ErrUnsaved, result.Err)
	}
	return result, nil
}

// Abort takes the place of [Server.Stop] in a process that is about to exit because its agent never started. It saves nothing.
func (s *Server) Abort() {
	s.gate.beginStop()
	if s.workspace != nil {
		s.workspace.abortStart()
	}
	s.endJournal(StopOptions{Reason: reasonNotStarted}, coordinator.Handoff{Safe: true}, time.Now().Add(maxFlush))
	if s.workspace != nil {
		ctx, cancel := context.WithTimeout(context.Background(), maxFlush)
		defer cancel()
		_ = s.workspace.options.Run.EndClaim(ctx) // else the run counts as live for three minutes
	}
	end := time.Now().Add(maxFlush)
	s.closeFront(end)
	s.admin.shutDown(end)
	s.flush(end)
}

// agentLeft returns a check of whether there is anyone left to serve.
func (s *Server) agentLeft(exited <-chan struct{}) func() bool {
	if exited != nil {
		return func() bool { return isClosed(exited) }
	}
	present := time.Now()
	return func() bool {
		if !s.recorder.Left() {
			present = time.Now()
		}
		return time.Since(present) >= doneSettle || isClosed(s.stop.wanted)
	}
}

func (s *Server) closeFront(end time.Time) {
	// Requests end with their protocol's own error, unless an agent that has stopped reading holds that up.
	go s.proxy.Close()
	s.front.shutDown(end)
}

func (s *Server) awaitScrape(hurry context.Context, deadline time.Time, tell func(time.Duration)) {
	counted := time.Now()
	limit := min(time.Until(deadline), time.Until(s.scrapes.due(counted)))
	if limit <= 0 {
		return
	}
	log := s.telemetry.Logger()
	if log.Info("waiting for a last scrape", "budget", limit); tell != nil {
		tell(limit)
	}
	scraped := func() bool { return s.scrapes.due(counted).IsZero() }
	if waitFor(hurry, counted.Add(limit), scraped); !scraped() {
		log.Warn("no last scrape came; Prometheus may lack the run's last figures")
	}
}

func (s *Server) flush(deadline time.Time) {
	// A moment is kept for the exit itself, and the log always gets one.
	left := min(max(time.Until(deadline)*9/10, stopPoll), maxFlush)
	ctx, cancel := context.WithTimeout(context.Background(), left)
	defer cancel()
	_ = s.telemetry.Shutdown(ctx) // there is nowhere left to report it
}

func waitFor(ctx context.Context, deadline time.Time, done func() bool) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for ctx.Err() == nil && !done() {
		select {
		case <-time.After(stopPoll):
		case <-ctx.Done():
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
