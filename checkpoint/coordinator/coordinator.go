// Package coordinator decides when a run's workspace is saved: after each step of
// its agent, on a timer, on request and at a stop. A schedule chooses the reads, a
// queue holds them, and one uploader commits them, so that no agent waits for the store.
package coordinator

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
)

const (
	maxToolWait = 2 * time.Second
	claimPoll   = 5 * time.Second
	maxClaim    = 30 * time.Second
)

// ErrStopping means that the final checkpoint has begun, so that new work would not be saved.
var ErrStopping = errors.New("the sidecar is stopping, and has begun its final checkpoint")

// AgentState says whether the workspace can be read in a consistent state.
type AgentState string

// The states of an agent.
const (
	AgentSafe AgentState = "safe" // waiting for the model, or for its next turn
	AgentBusy AgentState = "busy" // running a tool
	AgentGone AgentState = "gone" // finished
	// AgentUnknown may be writing, and is not worth waiting for: what is read meanwhile is not clean.
	AgentUnknown AgentState = "unknown"
)

// Work is the state of the run, of which a coordinator keeps no copy. Its methods must be quick.
type Work interface {
	Activity() AgentState
	// Steps returns what a read holds that began at start and has just ended. changes, if set, returns those since the read before it.
	Steps(start time.Time, changes func() checkpoint.Changes) checkpoint.Steps
	// Storing is told of an attempt whose record is about to be written, and may hold that up for a moment.
	Storing(context.Context, Attempt)
	// Saved is told of each attempt that reached the store.
	Saved(Attempt)
	// Unsaved counts the steps that the store lacks, and says when the oldest began.
	Unsaved() (steps int, since time.Time)
}

// Options configures a [Coordinator]. Save.Workspace, Save.StateDir, Work and Observer are required.
type Options struct {
	Save      checkpoint.SaveOptions
	Retention maintain.Retention
	// Interval is the time from one timed or requested read to the next, before jitter. Zero means no timer.
	Interval time.Duration
	Work     Work
	// Connected, if set, is called once the run is claimed, before anything is saved. After an error it is called again.
	Connected func(context.Context) error
	// EveryStep stores each read, where a store that lags would be sent only the newest.
	EveryStep bool
	// SeparateOthers has what changed between two steps read before the second begins.
	SeparateOthers bool
	// DeclarationsFile is the JSONL file in which the agent names more to save.
	DeclarationsFile string
	// Prepare, if set, is a program and its arguments, run with PrepareEnv
	// before each checkpoint but those of steps.
	Prepare, PrepareEnv []string
	Observer            Observer
}

// A Coordinator saves a run's workspace after each step of its agent.
// Reads never overlap, nor do uploads, but a read may run beside an upload.
// It is safe for concurrent use.
type Coordinator struct {
	opts         Options
	backend      backend
	declarations *declarations

	// life ends when Finalize does, and routine when it begins.
	life, routine       context.Context
	endLife, endRoutine context.CancelFunc
	workers             sync.WaitGroup
	alarm               *time.Timer // sends the schedule its ticks

	monitor  // guards the rest
	schedule schedule
	queue    snapshotQueue
	results  results
	// waiters want the result of the next requested or final read.
	waiters []chan<- Attempt
	fenced  error
	stopped bool
}

// New returns a coordinator that saves nothing until [Coordinator.Start].
// The caller must call [Coordinator.Finalize].
func New(run *checkpoint.Run, opts Options) *Coordinator {
	return newCoordinator(&runBackend{Run: run, opts: opts, connecting: make(chan struct{}, 1)}, opts)
}

func newCoordinator(b backend, opts Options) *Coordinator {
	c := &Coordinator{
		opts: opts, backend: b, declarations: newDeclarations(opts),
		schedule: schedule{interval: opts.Interval, prepares: len(opts.Prepare) > 0, jitter: rand.Float64, agent: opts.Work.Activity},
		queue:    snapshotQueue{everyStep: opts.EveryStep},
	}
	c.life, c.endLife = context.WithCancel(context.Background())
	c.routine, c.endRoutine = context.WithCancel(c.life)
	c.alarm = time.AfterFunc(time.Hour, func() { c.tell(evTick{}) })
	c.alarm.Stop()
	opts.Observer.Watch(c.Status)
	return c
}

// Start begins saving a workspace that has been tied to the run. It waits for
// the store until ctx ends, and then goes on without it until it answers.
// A workspace that was kept may hold unsaved work, and is read at once.
func (c *Coordinator) Start(ctx context.Context, from Startup) {
	c.update(func() {
		if c.schedule.sealed {
			return
		}
		c.results.start(from)
		c.handle(evStart{})
		c.workers.Go(c.uploadAll)
		c.workers.Go(c.watchClaim)
	})
	c.noteFencing(c.backend.connect(ctx))
	if from.Outcome == StartKept {
		c.tell(evStep{trigger: checkpoint.TriggerTimer})
	}
}

// Step asks for a checkpoint, since a model request has arrived. It is read after the lag, in which
// the agent may still be noting down its last step, or when hurry is called, even if another
// conversation is busy. Neither blocks.
func (c *Coordinator) Step(traceID string, lag time.Duration) (hurry func()) {
	var ticket uint64
	c.update(func() {
		ticket = c.schedule.tickets + 1
		c.handle(evStep{trigger: checkpoint.TriggerStep, traceID: traceID, lag: lag})
	})
	return func() { c.tell(evHurry{ticket}) }
}

// CatchUp asks for a checkpoint if files have changed since the last read, and no tool has begun.
func (c *Coordinator) CatchUp() {
	c.update(func() {
		if !c.schedule.disturbed && !c.schedule.due() && c.opts.Work.Activity() == AgentSafe && c.backend.changed(func(string) bool { return false }) {
			c.handle(evStep{trigger: checkpoint.TriggerOutside})
		}
	})
}

// Idle asks for a checkpoint after the delay, unless a step has asked for one by then.
func (c *Coordinator) Idle(delay time.Duration) { c.tell(evIdle{delay}) }

// NoteActivity notes that the agent may be writing, which makes a read under way unclean.
func (c *Coordinator) NoteActivity() { c.tell(evWork{}) }

// BeginStep waits up to 2 s for the workspace to be read, and never for the
// store. It then calls begin, which must make the agent busy and must not
// block. After an error the agent must not be given its tool calls.
func (c *Coordinator) BeginStep(ctx context.Context, begin func() error) error {
	return c.afterRead(ctx, func() error {
		if err := c.refusal(); err != nil {
			return err
		}
		return begin()
	})
}

// BeginText is BeginStep for the end of an answer that an agent may act on. The
// read does not wait for a transcript, and a text is never refused for a stop.
func (c *Coordinator) BeginText(ctx context.Context, begin func() error) error {
	c.tell(evHurry{})
	return c.afterRead(ctx, begin)
}

func (c *Coordinator) afterRead(ctx context.Context, begin func() error) error {
	wait, cancel := context.WithTimeout(ctx, maxToolWait)
	defer cancel()
	transcripts := c.declarations.declaredTranscripts()
	isTranscript := func(path string) bool { return IsTranscript(path, transcripts) }
	c.mu.Lock()
	defer c.mu.Unlock()
	ticket := c.schedule.tickets
	isRead := func() bool { return c.refusal() != nil || !c.schedule.holds(ticket) }
	inTime := c.await(wait, isRead)
	// What changed while no tool was at work is not the step's, so it gets a generation of its own.
	if inTime && c.opts.SeparateOthers && c.opts.Work.Activity() != AgentBusy && c.backend.changed(isTranscript) {
		c.handle(evStep{trigger: checkpoint.TriggerOutside})
		ticket = c.schedule.tickets
		inTime = c.await(wait, isRead)
	}
	err := ctx.Err()
	if err == nil {
		err = begin()
	}
	if err == nil {
		c.handle(evWork{late: !inTime})
	}
	return err
}

// CheckClaim follows a write to the journal, and returns an error only if a newer pod had the run by then.
func (c *Coordinator) CheckClaim(ctx context.Context) error {
	if c.backend.Vouched().IsZero() {
		c.noteFencing(c.backend.CheckClaim(ctx))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fenced
}

// Checkpoint makes a checkpoint due, as the timer does, and returns the attempt
// that stored it or failed to. With force it does not wait for a busy agent.
func (c *Coordinator) Checkpoint(ctx context.Context, force bool) (Attempt, error) {
	result := make(chan Attempt, 1)
	var err error
	c.update(func() {
		if err = c.refusal(); err == nil {
			c.waiters = append(c.waiters, result)
			c.handle(evRequest{force})
		}
	})
	if err != nil {
		return Attempt{}, err
	}
	select {
	case attempt := <-result:
		return attempt, attempt.Err
	case <-ctx.Done():
		return Attempt{}, ctx.Err()
	}
}

// Err returns nil while new work can be saved, and else an [checkpoint.ErrFenced] or [ErrStopping].
func (c *Coordinator) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusal()
}

func (c *Coordinator) refusal() error {
	if c.fenced == nil && c.schedule.sealed {
		return ErrStopping
	}
	return c.fenced
}

// Status returns the live picture.
func (c *Coordinator) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, plan := c.results.status, &c.schedule
	s.Agent, s.Fenced = string(c.opts.Work.Activity()), c.fenced != nil
	s.UnsavedSteps, s.UnsavedSince = c.opts.Work.Unsaved()
	switch {
	case c.stopped || s.Fenced:
		s.State = StateStopped
	case plan.sealed:
		s.State = StateFinalizing
	case !plan.started:
		s.State = StateStarting
	case plan.doing != actNone || c.queue.busy():
		s.State = StateInFlight
	case plan.due():
		s.State = StateDue
	default:
		s.State, s.NextDue = StateIdle, earliest(plan.timerAt, plan.retryAt, plan.idleAt, c.queue.retryAt)
	}
	return s
}

func (c *Coordinator) tell(e event) { c.update(func() { c.handle(e) }) }

// handle gives the schedule an event, and starts what it wants done. It needs
// the lock, so that no tool call slips between the decision and the read.
func (c *Coordinator) handle(e event) {
	now := time.Now()
	actions, wake := c.schedule.on(e, now)
	if c.alarm.Stop(); !wake.IsZero() {
		c.alarm.Reset(wake.Sub(now))
	}
	for _, do := range actions {
		switch do.kind {
		case actPrepare:
			c.workers.Go(func() {
				c.opts.prepare(c.routine, do.trigger, maxPrepare)
				c.tell(evPrepared{})
			})
		case actRead:
			q := &queued{Attempt: Attempt{Trigger: do.trigger, TraceID: do.traceID, Start: now, Deferred: now.Sub(do.since), Forced: do.forced}}
			q.number = c.results.beginAttempt()
			if do.trigger == checkpoint.TriggerRequest || do.trigger == checkpoint.TriggerFinal {
				q.waiters, c.waiters = c.waiters, nil
			}
			c.workers.Go(func() { c.read(q) })
		}
	}
}

// watchClaim finds out about a newer pod even while nothing is being saved.
// A store that does not answer is left for the attempts to report.
func (c *Coordinator) watchClaim() {
	for wait := claimPoll; sleep(c.routine, wait); {
		if wait = time.Until(c.backend.Vouched().Add(claimPoll)); wait > 0 {
			continue
		}
		wait = claimPoll
		ctx, cancel := context.WithTimeout(c.routine, maxClaim)
		c.noteFencing(c.backend.keepClaim(ctx))
		cancel()
	}
}

// noteFencing stops the schedule for good if err says that a newer pod has the run.
func (c *Coordinator) noteFencing(err error) {
	if !errors.Is(err, checkpoint.ErrFenced) {
		return
	}
	var first bool
	c.update(func() {
		if first = c.fenced == nil; first {
			c.fenced = err
			c.handle(evSeal{})
			c.dismissWaiters(err)
		}
	})
	if first {
		c.endRoutine()
		c.opts.Observer.Fenced(Fencing{Time: time.Now(), Err: err})
	}
}

// dismissWaiters answers those who wait for a read that will not be made.
func (c *Coordinator) dismissWaiters(err error) {
	for _, waiter := range c.waiters {
		waiter <- Attempt{Trigger: checkpoint.TriggerRequest, Outcome: OutcomeFailed, Err: err}
	}
	c.waiters = nil
}
