package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	timerJitter  = 30 * time.Second
	boundaryPoll = 2 * time.Second
	maxDeferral  = 10 * time.Minute
	maxToolWait  = 2 * time.Second
)

// ErrStopping means that the final checkpoint has begun, so that new work would not be saved.
var ErrStopping = errors.New("the sidecar is stopping, and has begun its final checkpoint")

// AgentState says whether the workspace can be read in a consistent state.
type AgentState string

// The states of an agent.
const (
	AgentSafe AgentState = "safe" // waiting for the model, for approval or for its next turn
	AgentBusy AgentState = "busy" // running a tool
	AgentGone AgentState = "gone" // finished
	// AgentUnknown may be writing, and is not worth waiting for: what is read meanwhile is not clean.
	AgentUnknown AgentState = "unknown"
)

// CoordinatorOptions configures a [Coordinator].
type CoordinatorOptions struct {
	Save      SaveOptions
	Retention Retention
	// Interval is the time from the end of one attempt to the next, before jitter. Zero means no timer.
	Interval time.Duration
	// Boundary reports what the agent is doing. It may be slow.
	Boundary func() AgentState
	// DeclarationsFile is the JSONL file in which the agent names more to save.
	DeclarationsFile string
	// Prepare, if set, is a program and its arguments, run with PrepareEnv
	// before each checkpoint but those of steps.
	Prepare, PrepareEnv []string
	Observer            Observer
}

// A Coordinator decides when a run's workspace is saved:
// Idle → Due → InFlight → Idle, and Finalizing → Stopped from any state.
// Reads never overlap, nor do uploads, but a read may run beside an upload.
// It is safe for concurrent use.
type Coordinator struct {
	opts         CoordinatorOptions
	backend      backend
	declarations *declarations

	// life ends when Finalize does, and routine when it begins.
	life, routine       context.Context
	endLife, endRoutine context.CancelFunc
	workers             sync.WaitGroup
	scheduled           chan struct{} // closed when the schedule's last read is over

	mu      sync.Mutex
	changed chan struct{} // closed and replaced whenever anything below changes
	started bool
	sealed  bool // Finalize has begun
	stopped bool
	fenced  error

	step, full             *due      // a step or a rest; the timer or a request
	timerAt, retry, restAt time.Time // zero when not armed
	readAt                 time.Time // when a step's lag is over; zero without one
	preparing, reading     bool
	holding                bool   // tool calls wait for the read
	epoch                  uint64 // counts the times that the agent went to work
	// restingAt is the epoch at which a finished agent asked for a checkpoint, if resting.
	restingAt uint64
	resting   bool

	queue   []*pendingRead // read, and not yet stored; oldest first
	resend  bool           // upload again what failed, without a new read
	readSeq uint64
	// begun counts the attempts, and lastFailed is the newest of them that failed.
	begun, lastFailed uint64
	pruneAt           time.Time

	saved   int         // tool steps that the store holds
	unsaved []time.Time // when each later one began
	status  Status      // the fields that only attempts and Start set
}

// NewCoordinator returns a coordinator that saves nothing until [Coordinator.Start].
// The caller must call [Coordinator.Finalize].
func (r *Run) NewCoordinator(opts CoordinatorOptions) *Coordinator {
	return newCoordinator(newRunBackend(r, opts), opts)
}

func newCoordinator(b backend, opts CoordinatorOptions) *Coordinator {
	c := &Coordinator{
		opts: opts, backend: b, declarations: newDeclarations(opts),
		changed: make(chan struct{}), scheduled: make(chan struct{}),
	}
	c.life, c.endLife = context.WithCancel(context.Background())
	c.routine, c.endRoutine = context.WithCancel(c.life)
	opts.Observer.Watch(c.Status)
	return c
}

// Start begins saving a workspace that has been tied to the run. It waits for
// the store until ctx ends, and then goes on without it until it answers.
func (c *Coordinator) Start(ctx context.Context, from Startup) {
	c.update(func() {
		if c.sealed {
			return
		}
		c.started = true
		s := &c.status
		s.RestoredFrom, s.HandedOver = from.Generation, from.HandedOver
		if from.Outcome == StartRestored {
			s.Generation, s.Trigger, s.Clean, s.LastSuccess = from.Generation, from.Trigger, from.Clean, from.End
		}
		c.armTimer()
		c.workers.Go(c.schedule)
		c.workers.Go(c.uploadAll)
		c.workers.Go(c.watchClaim)
	})
	c.noteFencing(c.backend.connect(ctx))
}

// Step asks for a checkpoint, since a model request has arrived. No read begins
// for the time of lag, in which the agent may still be noting down its last
// step. If another conversation is busy, it stays due. Step does not block.
func (c *Coordinator) Step(traceID string, lag time.Duration) {
	c.update(func() {
		// A lag under way is not extended, or a run of requests would put the read off for ever.
		if c.readAt.IsZero() && lag > 0 {
			c.readAt = time.Now().Add(lag)
		}
		c.stepDue(TriggerStep, traceID)
	})
}

// Rest asks for a checkpoint after the delay, unless the agent has gone back to work by then.
func (c *Coordinator) Rest(delay time.Duration) {
	c.update(func() {
		if delay > 0 {
			c.restAt = time.Now().Add(delay)
		} else {
			c.stepDue(TriggerIdle, "")
		}
	})
}

// Stir notes that the agent may be writing, which makes a read under way unclean.
func (c *Coordinator) Stir() {
	c.update(func() { c.epoch++ })
}

// BeginStep waits up to 2 s for the workspace to be read, and never for the
// store. It then calls begin, which must make the boundary busy and must not
// block. After an error the agent must not be given its tool calls.
func (c *Coordinator) BeginStep(ctx context.Context, begin func()) error {
	wait, cancel := context.WithTimeout(ctx, maxToolWait)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.await(wait, func() bool {
		aboutToRead := c.started && c.step != nil && !c.step.deferred && !c.preparing && !c.reading
		return c.refusal() != nil || !c.holding && !aboutToRead
	})
	if err := cmp.Or(c.refusal(), ctx.Err()); err != nil {
		return err
	}
	begin()
	c.epoch++
	c.restAt = time.Time{}
	c.unsaved = append(c.unsaved, time.Now())
	c.broadcast()
	return nil
}

// Checkpoint makes a checkpoint due, as the timer does, and returns the attempt
// that stored it or failed to. With force it does not wait for a busy agent.
func (c *Coordinator) Checkpoint(ctx context.Context, force bool) (Attempt, error) {
	result := make(chan Attempt, 1)
	var err error
	c.update(func() {
		if err = c.refusal(); err != nil {
			return
		}
		if c.full == nil {
			c.full = &due{since: time.Now()}
		}
		c.full.trigger, c.full.prepare = TriggerRequest, len(c.opts.Prepare) > 0
		c.full.force = c.full.force || force
		c.full.waiters = append(c.full.waiters, result)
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

// Err returns nil while new work can be saved, and else an [ErrFenced] or [ErrStopping].
func (c *Coordinator) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusal()
}

// Status returns the live picture.
func (c *Coordinator) Status() Status {
	agent := c.opts.Boundary()
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.status
	s.Agent, s.Fenced, s.UnsavedSteps = string(agent), c.fenced != nil, len(c.unsaved)
	if len(c.unsaved) > 0 {
		s.UnsavedSince = c.unsaved[0]
	}
	switch {
	case c.stopped || c.fenced != nil:
		s.State = StateStopped
	case c.sealed:
		s.State = StateFinalizing
	case !c.started:
		s.State = StateStarting
	case c.preparing || c.reading || c.uploading():
		s.State = StateInFlight
	case c.step != nil || c.full != nil:
		s.State = StateDue
	default:
		s.State, s.NextDue = StateIdle, earliest(c.timerAt, c.retry, c.restAt)
	}
	return s
}

func (c *Coordinator) refusal() error {
	if c.fenced == nil && c.sealed {
		return ErrStopping
	}
	return c.fenced
}

func (c *Coordinator) stepDue(trigger Trigger, traceID string) {
	if c.step == nil {
		c.step = &due{since: time.Now()}
	}
	c.step.trigger, c.step.traceID, c.step.deferred = trigger, traceID, false
	c.restAt, c.resting = time.Time{}, false
}

func (c *Coordinator) armTimer() {
	if interval := c.opts.Interval; interval > 0 {
		// A short interval gets a tenth of itself, as the default does.
		c.timerAt = time.Now().Add(interval + rand.N(min(timerJitter, interval/10)+1))
	}
}

// update changes the state under the lock, and wakes whoever waits on it.
func (c *Coordinator) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.broadcast()
}

func (c *Coordinator) broadcast() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// await releases the lock until ready holds or ctx ends, and reports whether it holds.
func (c *Coordinator) await(ctx context.Context, ready func() bool) bool {
	for !ready() {
		if ctx.Err() != nil {
			return false
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return true
}

// earliest ignores zero times.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
