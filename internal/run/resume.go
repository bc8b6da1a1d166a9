package run

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/internal/secret"
	"agent-sidecar/telemetry"
)

// A Past is what a starting pod has read of its run.
type Past struct {
	history *History
	// unread is why the journal could not be read, or nil.
	unread error
}

// InFirstStep reports whether a tool is running, and no step has finished.
func (p *Past) InFirstStep() bool {
	s := &p.history.State
	return len(s.Saved) == 0 && len(s.Open) > 0 && !slices.ContainsFunc(s.Open, func(step *Step) bool { return !step.Finished.IsZero() })
}

// Recall reads the run's state from its journal. A journal that cannot be read is
// not an empty one: that is an error under a limit, and else a past that is unknown.
func (r *Recorder) Recall(ctx context.Context) (*Past, error) {
	h, err := LoadLast(ctx, r.opts.Store, r.opts.Prices, r.opts.Limits.Cost > 0)
	if err == nil {
		err = h.addUndos(ctx, r.opts.Store)
	}
	if err == nil {
		return &Past{history: h}, nil
	}
	if r.opts.Limits.Any() {
		return nil, err
	}
	return &Past{history: &History{State: State{Lost: true}, Damaged: true}, unread: err}, nil
}

// Restarted notes that the agent may have been at work all along, before the journal can say more.
func (r *Recorder) Restarted(from coordinator.Startup) {
	r.with(func(s *State) []Event {
		if r.writer == nil {
			s.Apply(Event{Time: from.Start.UTC(), Start: &Start{Outcome: coordinator.StartKept}})
		}
		return nil
	})
}

// A Resumption is a past with this pod's start folded in.
type Resumption struct {
	Past
	// Note tells the agent of interrupted calls. It may be empty.
	Note string
	// Conversation is a [Replay], or nil.
	Conversation []byte
	start        Event
	// told is the undo that the note tells of, if any.
	told uint64
	// left is what the pod before left under way, and launch its agent.
	left   underWay
	launch *Launch
	loss   *telemetry.Alarm
}

// Plan works out what starting from a generation means. For a sidecar that has restarted alone,
// from names the newest. Nothing is written, and p must not be used again.
func (r *Recorder) Plan(ctx context.Context, p *Past, from coordinator.Startup) *Resumption {
	h := p.history
	start := &Start{
		Claim: r.opts.Store.ClaimNumber(), Version: r.opts.Version, Workspace: r.opts.Workspace, Prices: price.Source(),
		Outcome: from.Outcome, Generation: from.Generation, Steps: h.StepsOf(from.Generation, from.Steps),
	}
	// A pod that restores has no repository to take its labels from, so the run keeps those that it had.
	start.Labels = map[string]string{}
	maps.Copy(start.Labels, h.Labels)
	maps.Copy(start.Labels, r.opts.Labels)
	start.Host, _ = os.Hostname() // a pod without a name is still a pod
	kept := from.Outcome == coordinator.StartKept
	replays := !kept && from.Generation != 0 && from.Origin == "" && r.replays(&h.State)
	replayer, unread := &replayer{held: start.Steps.Held}, error(nil)
	// A summary has no messages, nor the calls of saved steps that the restore goes back on.
	if replays || !kept && len(h.Saved.Minus(start.Steps.Held)) > 0 {
		var whole *History
		if whole, unread = Load(ctx, r.opts.Store, r.opts.Prices, replayer); unread == nil {
			h = whole
		}
	}
	r.opts.Secrets.Look()
	r.opts.Secrets.Wait(ctx)
	h.Mask(&r.opts.Secrets.Set)
	// A pod that stopped in order and saved steps also wrote a journal.
	gone := p.unread == nil && from.Released && from.Steps != nil && (h.Pod == nil || h.Pod.Claim != 0 && h.Pod.Claim+1 < start.Claim)
	died := h.Pod != nil && h.Pod.Stop == nil
	next := &Resumption{Past: Past{h, p.unread}, start: Event{Time: from.Start.UTC(), Start: start, Gap: gone}, loss: h.loss(start)}
	next.left, next.launch = h.underWay(next.start), h.Agent.Launch
	if h.Apply(next.start); !kept {
		next.Note = interruptionNote(h.Interrupted, died || h.Damaged || h.Lost)
		if note := h.undoNote(h.Heeded); note != "" {
			next.Note, next.told = strings.TrimSpace(next.Note+"\n\n"+note), h.Undo.After
		}
	}
	if replays {
		var note string
		next.Conversation, note = replayer.file(h, unread)
		next.Note = strings.TrimSpace(next.Note + "\n\n" + note)
	}
	return next
}

// Resume carries on from p, and writes the journal from now on. It is called once, before the first checkpoint.
func (r *Recorder) Resume(ctx context.Context, p *Resumption) {
	alarms := p.alarms()
	r.with(func(provisional *State) []Event {
		past, start := p.history.State, p.start.Start
		// Steps that were released meanwhile have hashes by this process's key.
		if start.Key = past.Key; past.Key == nil || provisional.LastStep > 0 {
			start.Key = provisional.Key
		}
		past.useKey(start.Key)
		start.setCommand(r.opts.Command, r.keepsArguments(&past), &r.opts.Secrets.Set)
		summarize := r.summarize
		if p.unread != nil {
			summarize = nil // it would hide what the journal does know
		}
		r.state, r.writer = past, journal.NewWriter(r.opts.Store, summarize, r.writeFailed)
		r.tellStanding()
		for _, alarm := range alarms {
			r.opts.Alarm(alarm)
		}
		r.introduce(p.launch, start.Labels)
		r.draw(p.left, p.start)
		if r.write(p.start); p.told != 0 {
			r.fold(Event{Told: p.told})
		}
		for _, e := range r.early {
			// Its spans were drawn when it came.
			e = e.after(past.LastStep)
			r.write(e)
			r.watch(e)
		}
		r.early = nil
		return r.afterSecrets()
	})
	ctx, cancel := context.WithTimeout(ctx, maxWriteWait)
	defer cancel()
	r.sync(ctx)
}

// Resumed reports whether [Recorder.Resume] has been called.
func (r *Recorder) Resumed() bool { return read(r, func(*State) bool { return r.writer != nil }) }

func (p *Resumption) alarms() (alarms []telemetry.Alarm) {
	h := p.history
	if p.unread != nil {
		alarms = append(alarms, telemetry.Alarm{Kind: telemetry.AlarmJournalDamaged, Detail: secret.StripURLs(p.unread.Error())})
	} else if h.Lost || len(h.Missing) > 0 {
		alarms = append(alarms, telemetry.Alarm{Kind: telemetry.AlarmJournalDamaged, Detail: h.Damage()})
	}
	if p.start.Start.Outcome == coordinator.StartKept {
		return alarms
	}
	if p.loss != nil {
		alarms = append(alarms, *p.loss)
	}
	for _, step := range h.Interrupted {
		for _, call := range step.Tools {
			alarms = append(alarms, telemetry.Alarm{
				Kind: telemetry.AlarmCallInterrupted, Step: step.Number, Tool: call.Name, CallID: call.ID, Conversation: step.Conversation, TraceID: step.TraceID,
				Detail: "it may have run, and its file changes " + step.Interrupted.fate(),
			})
		}
	}
	return alarms
}
