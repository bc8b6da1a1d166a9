package run

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/secret"
	"agent-sidecar/telemetry"
)

// maxWriteWait is how long tool calls wait for their entry to reach the store.
const maxWriteWait = 500 * time.Millisecond

// Arguments says when the journal keeps the arguments of tool calls.
type Arguments int

// The choices.
const (
	// ArgumentsWithTranscript keeps them once the store holds a transcript, which quotes them anyway.
	ArgumentsWithTranscript Arguments = iota
	ArgumentsAlways
	ArgumentsNever
)

// Options configures a [Recorder].
type Options struct {
	Limits     Limits
	StopOnLoop bool
	Prices     *price.List
	Arguments  Arguments
	// SavesTranscript, if set, tells of a transcript before a generation has shown it.
	SavesTranscript func() bool
	// Secrets knows what the journal must not store. If it is nil, that goes by formats and names alone.
	Secrets *secret.Watcher
	// Alarm is told of what the run's owner should know. It must not block.
	Alarm func(telemetry.Alarm)

	// These go into each pod's first entry. Command is the agent's, if it is known.
	Version, Workspace string
	Command            []string
}

// A Recorder turns what the proxy and the coordinator see into the run's
// journal, and holds the run to its limits. Until [Recorder.Resume] it writes
// nothing, and counts for this process alone. It is safe for concurrent use.
type Recorder struct {
	opts  Options
	watch *watch
	calls *callIndex
	steps *stepIndex
}

// NewRecorder returns a recorder of a run that has used nothing yet.
func NewRecorder(opts Options) *Recorder {
	opts.Secrets = cmp.Or(opts.Secrets, new(secret.Watcher))
	return &Recorder{
		opts: opts, calls: newCallIndex(), steps: newStepIndex(opts.Arguments, opts.SavesTranscript),
		watch: &watch{stopsLoops: opts.StopOnLoop, raise: opts.Alarm, budget: budget{limits: opts.Limits}, loops: newLoopDetector(true)},
	}
}

// A Store holds a run's journal. A claimed [*checkpoint.Run] is one.
type Store interface {
	journal.Source
	journal.Appender
	ClaimNumber() uint64
}

// A Past is what a starting pod has read of its run.
type Past struct {
	// LastStep is the highest step number used so far.
	LastStep int
	// Note tells the agent of interrupted calls. It may be empty.
	Note string

	store   Store
	from    coordinator.Startup
	history *journal.History
	restore journal.Restore
	loops   *loopDetector
	alarms  []*telemetry.Alarm
}

// Recall reads a run's journal, once the workspace is in place. It changes
// nothing, and a journal that cannot be read only leads to an alarm.
func (r *Recorder) Recall(ctx context.Context, store Store, from coordinator.Startup) *Past {
	p := &Past{store: store, from: from, loops: newLoopDetector(false)}
	history, err := journal.Load(ctx, store, r.opts.Prices, func(e journal.Entry) { p.loops.apply(e) })
	if p.history = history; history.Damaged {
		detail := "some of its entries are damaged or missing"
		if err != nil {
			detail = secret.StripURLs(err.Error())
		}
		p.alarms = append(p.alarms, &telemetry.Alarm{Kind: telemetry.AlarmJournalDamaged, Detail: detail})
	}
	r.opts.Secrets.Look()
	r.opts.Secrets.Wait(ctx)
	history.Mask(&r.opts.Secrets.Set)
	if n := len(history.Steps); n > 0 {
		p.LastStep = history.Steps[n-1].Step
	}
	steps := from.Steps
	if from.Origin != "" {
		// The steps of the run that this one was forked from are not its own.
		steps = nil
	} else if steps != nil && (history.Damaged || len(history.Pods) == 0) {
		history.Totals.Steps = max(history.Totals.Steps, steps.Held.Len())
	}
	if from.Outcome != coordinator.StartKept {
		p.restore = history.Restore(from.Generation, from.Steps)
		p.Note = interruptionNote(history, p.restore, steps)
		p.alarms = append(p.alarms, interruptionAlarms(history, p.restore)...)
		history.Restored(p.restore, len(history.Pods))
	}
	return p
}

// Resume carries on from p, and writes the journal from now on. It is called
// once, before the first model call and the first checkpoint.
func (r *Recorder) Resume(p *Past) {
	for _, alarm := range p.alarms {
		r.opts.Alarm(*alarm)
	}
	start := &journal.Start{Version: r.opts.Version, Workspace: r.opts.Workspace, Prices: price.Source(), Outcome: string(p.from.Outcome), Restore: p.restore}
	start.Host, _ = os.Hostname() // a pod without a name is still a pod
	start.Key = r.steps.carryOn(p.history)
	start.SetCommand(r.opts.Command, r.steps.keepsArguments(), &r.opts.Secrets.Set)
	r.watch.carryOn(p.history, p.loops, journal.NewWriter(claimedStore{p.store}, rand.Text(), r.writeFailed))
	r.watch.record(journal.Entry{Time: p.from.Start, Start: start})
	r.markSecrets()
}

// claimedStore waits for the claim, which a sidecar that restarts alone takes up only after it is ready.
type claimedStore struct{ Store }

func (s claimedStore) AppendJournal(ctx context.Context, data []byte) (checkpoint.JournalID, error) {
	for s.ClaimNumber() == 0 && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	return s.Store.AppendJournal(ctx, data)
}

// markSecrets records the secrets that have come to light, so that views can mask them.
func (r *Recorder) markSecrets() {
	if marks := r.opts.Secrets.NewMarks(); marks != nil {
		r.watch.record(journal.Entry{Secrets: marks})
	}
}

func (r *Recorder) writeFailed(err error) {
	r.opts.Alarm(telemetry.Alarm{Kind: telemetry.AlarmJournalFailing, Detail: secret.StripURLs(err.Error())})
}

// Saved notes a checkpoint attempt. It does not block.
func (r *Recorder) Saved(a coordinator.Attempt) {
	if a.Outcome != coordinator.OutcomeCommitted && a.Outcome != coordinator.OutcomeUnchanged {
		return
	}
	g := &journal.Generation{Number: a.Generation, Read: a.Start.UTC(), Trigger: string(a.Trigger), Parent: a.Generation}
	if c := a.Changes; c != nil {
		g.Parent = c.Parent
		if g.SetChanges(c.First, c.More, c.Transcripts); c.Parent == 0 {
			// What the workspace came with is nobody's change.
			g.Changes, g.More = nil, 0
		}
	}
	if r.steps.saved(g, a.Steps); a.Outcome == coordinator.OutcomeCommitted || len(g.Steps) > 0 {
		r.markSecrets()
		r.watch.record(journal.Entry{Generation: g})
	}
}

// Totals returns what the run has used so far.
func (r *Recorder) Totals() journal.Totals {
	totals, _, _ := r.watch.state()
	return totals
}

// Halted returns why model calls are refused, or nil.
func (r *Recorder) Halted() error {
	_, _, halt := r.watch.state()
	return halt
}

// Close writes the pod's last entry, and waits for the store until ctx ends.
func (r *Recorder) Close(ctx context.Context, stop journal.Stop) {
	r.opts.Secrets.Look()
	r.opts.Secrets.Wait(ctx)
	r.markSecrets()
	r.watch.record(journal.Entry{Stop: &stop})
	if _, writer, _ := r.watch.state(); writer != nil {
		if err := writer.Close(ctx); err != nil && !errors.Is(err, checkpoint.ErrFenced) {
			r.writeFailed(fmt.Errorf("its last entries are lost: %w", err))
		}
	}
}
