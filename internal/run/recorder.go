package run

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/secret"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry"
)

// Arguments says when the journal keeps the arguments of tool calls.
type Arguments int

// The choices.
const (
	// ArgumentsWithTranscript keeps them once the store holds a transcript, which quotes them anyway.
	ArgumentsWithTranscript Arguments = iota
	ArgumentsAlways
	ArgumentsNever
)

// A Store holds a run's journal. A claimed [*checkpoint.Run] is one.
type Store interface {
	Source
	journal.Appender
	ClaimNumber() uint64
	// Remote reports whether each write is a request.
	Remote() bool
}

// Options configures a [Recorder].
type Options struct {
	// Store is nil without checkpoints. The run is then this process's alone.
	Store      Store
	Limits     Limits
	StopOnLoop bool
	Prices     *price.List
	Arguments  Arguments
	// Conversation says whether it is stored. If it is nil, it is wherever the arguments are.
	Conversation *bool
	// SavesTranscript, if set, tells of a transcript before a generation has shown it.
	SavesTranscript func() bool
	// TranscriptDelay is how long after a request the agent may still be writing its transcript. A read
	// before that would hold a tool's work without its result, and the resumed agent would run the tool again.
	TranscriptDelay time.Duration
	// Secrets knows what the journal must not store. If it is nil, that goes by formats and names alone.
	Secrets *secret.Watcher
	// Alarm is told of what the run's owner should know. It must not block, but briefly for the last pod's end.
	Alarm func(telemetry.Alarm)
	// Watcher may be nil, and must not block.
	Watcher Watcher
	// Traces may be nil, and must not block.
	Traces Traces

	// These go into each pod's first event. Command is the agent's, if it is known.
	Version, Workspace string
	Command            []string
	Labels             map[string]string
}

// maxEarly bounds the events that wait for the journal to be read.
const maxEarly = 50_000

// A Recorder owns the live state of a run. It turns what the proxy and the
// coordinator see into events, folds and stores them in one order, and holds the
// run to its limits. It is safe for concurrent use.
type Recorder struct {
	opts          Options
	conversations conversations
	messages      messageIndex
	parts         knownParts

	mu      sync.Mutex
	state   State
	prompts prompts
	// writer is nil until [Recorder.Resume]. Until then the state is that of a new run, and early has its events.
	writer *journal.Writer
	early  []Event
	// unread holds the calls that have brought results, until their messages are recorded.
	unread map[*Call]bool
	// lapses is set while invocations are open. drawing counts the spans whose content is being masked.
	lapses  *time.Timer
	drawing sync.WaitGroup
}

// NewRecorder returns a recorder of a run that has used nothing yet.
func NewRecorder(opts Options) *Recorder {
	opts.Secrets = cmp.Or(opts.Secrets, new(secret.Watcher))
	r := &Recorder{opts: opts, unread: map[*Call]bool{}, state: State{Pod: new(Pod), Key: []byte(rand.Text()), storeless: opts.Store == nil}}
	r.tellStanding()
	r.introduce(nil, nil)
	return r
}

// with gives do the state, and takes in the events that it returns.
func (r *Recorder) with(do func(*State) []Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range do(&r.state) {
		r.add(e)
	}
}

func (r *Recorder) record(e Event) { r.with(func(*State) []Event { return []Event{e} }) }

func read[T any](r *Recorder, from func(*State) T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return from(&r.state)
}

// add takes in an event, and the alarms that follow from it. It needs the lock.
func (r *Recorder) add(e Event) {
	for _, f := range r.fold(e) {
		if f.Looping && r.opts.StopOnLoop && r.state.Pod.Halt == nil {
			f.Detail += "; --on-loop stop has ended the run"
			f.Halts = true
		}
		r.sound(&f.Alarm)
	}
	for a := r.opts.Limits.near(&r.state); a != nil; a = r.opts.Limits.near(&r.state) {
		r.sound(a)
	}
}

func (r *Recorder) fold(e Event) []Finding {
	e.Time = cmp.Or(e.Time, time.Now()).UTC()
	r.write(e)
	defer r.draw(r.state.underWay(e), e)
	return r.watch(e)
}

func (r *Recorder) write(e Event) {
	switch {
	case r.writer != nil:
		line, _ := json.Marshal(e) // nil marks it as lost
		r.writer.Add(line, r.patience(e))
	case len(r.early) == maxEarly:
		r.early = slices.Concat([]Event{{Time: e.Time, Gap: true}}, r.early[maxEarly/2:], []Event{e})
	case r.opts.Store != nil:
		r.early = append(r.early, e)
	}
}

func (r *Recorder) sound(a *telemetry.Alarm) {
	r.fold(Event{Alarm: &Alarm{Kind: a.Kind, Message: a.Detail, Step: a.Step, Limit: a.Limit, Halts: a.Halts}})
	r.opts.Alarm(*a)
}

// haltFor ends the run for the first reason that is not nil, and returns the error that model calls get from then on. It needs the lock.
func (r *Recorder) haltFor(reasons ...*telemetry.Alarm) error {
	for _, reason := range reasons {
		if reason != nil && r.state.Pod.Halt == nil {
			reason.Halts = true
			r.sound(reason)
		}
	}
	halt := r.state.Pod.Halt
	if halt == nil {
		return nil
	}
	// No SDK retries a 402.
	return recovery.Failure{Status: http.StatusPaymentRequired, Cause: recovery.CauseQuota, Code: cmp.Or(halt.Limit, string(halt.Kind)), Message: halt.Message}
}

// Left reports whether the agent has ended.
func (r *Recorder) Left() bool { return read(r, func(s *State) bool { return s.Left(time.Now()) }) }

// Heard notes what the agent said of itself.
func (r *Recorder) Heard(said Said) {
	if said.State != agents.Unchanged {
		r.record(Event{Said: &said})
	}
}

// EndText notes that an agent without tools has done all that it will with its last answer.
func (r *Recorder) EndText() {
	r.with(func(s *State) []Event {
		if s.UsesTools {
			return nil
		}
		return []Event{{Finish: new(Finish)}}
	})
}

// afterSecrets puts the secrets that have come to light before the events, so that views can mask them.
func (r *Recorder) afterSecrets(events ...Event) []Event {
	if marks := r.opts.Secrets.NewMarks(); marks != nil {
		return append([]Event{{Secrets: marks}}, events...)
	}
	return events
}

func (r *Recorder) keepsArguments(s *State) bool {
	o := &r.opts
	return o.Arguments == ArgumentsAlways || o.Arguments == ArgumentsWithTranscript && (s.Transcript || o.SavesTranscript != nil && o.SavesTranscript())
}

func (r *Recorder) summarize() (summary []byte, events int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	summary, _ = json.Marshal(&r.state) // without one, a reader goes further back
	return summary, r.writer.Added()
}

// maxWriteWait is how long an agent waits for its events to reach the store.
const maxWriteWait = 500 * time.Millisecond

// sync reports whether all events are stored. The writer keeps those that are not, and reports a failure itself.
func (r *Recorder) sync(ctx context.Context) bool {
	writer := read(r, func(*State) *journal.Writer { return r.writer })
	return writer != nil && writer.Sync(ctx) == nil
}

func (r *Recorder) writeFailed(err error) {
	r.opts.Alarm(telemetry.Alarm{Kind: telemetry.AlarmJournalFailing, Detail: secret.StripURLs(err.Error())})
}

// Close writes the pod's last event, and waits for the store until ctx ends.
func (r *Recorder) Close(ctx context.Context, stop Stop) {
	r.opts.Secrets.Look()
	r.opts.Secrets.Wait(ctx)
	r.with(func(*State) []Event { return r.afterSecrets(Event{Stop: &stop}) })
	r.drawing.Wait()
	if writer := read(r, func(*State) *journal.Writer { return r.writer }); writer != nil {
		if err := writer.Close(ctx); err != nil {
			r.writeFailed(fmt.Errorf("its last entries are lost: %w", err))
		}
	}
}
