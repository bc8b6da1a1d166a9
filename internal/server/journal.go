package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
	"agent-sidecar/telemetry"
)

const (
	// maxRecall is how long a start waits for the journal.
	maxRecall = 30 * time.Second
	// reasonNotStarted is only for the journal, since an aborted sidecar logs no stop.
	reasonNotStarted Reason = "not_started"
	// These are the exit codes that follow an [ErrUnsaved].
	exitUnsaved = 3
	exitFenced  = 4
)

func limitsOf(cfg *config.Config) run.Limits {
	return run.Limits{Steps: cfg.Run.MaxSteps, Tokens: cfg.Run.MaxTokens, Cost: cfg.Run.MaxCost, Time: cfg.Run.MaxTime}
}

// newRecorder takes a nil store for none.
func newRecorder(cfg *config.Config, opts Options, store run.Store, report *telemetry.Telemetry) *run.Recorder {
	options := run.Options{
		Store: store, Conversation: cfg.Run.JournalConversation, TranscriptDelay: cfg.TranscriptDelay, Labels: cfg.Run.Labels.Present(),
		Limits: limitsOf(cfg), StopOnLoop: cfg.Run.OnLoop == config.LoopStop, Prices: &price.List{Overrides: cfg.Run.Prices}, Alarm: report.Alarm, Watcher: report, Traces: report,
		Version: opts.Version, Workspace: run.RealPath(cfg.Workspace), Command: opts.Command, Secrets: watchSecrets(cfg, opts, report.KeepsContent()),
	}
	switch chosen := cfg.Run.JournalArguments; {
	case !cfg.Checkpoints(), chosen != nil && !*chosen:
		options.Arguments = run.ArgumentsNever
	case chosen != nil, opts.KeepsArguments, cfg.StoreKeyFile != "":
		options.Arguments = run.ArgumentsAlways
	default:
		conversation := handoff.AgentDirOf(cfg.StateDir).Conversation()
		options.SavesTranscript = func() bool {
			entries, _ := os.ReadDir(conversation) // without a wrapper there is none
			return len(entries) > 0
		}
	}
	return run.NewRecorder(options)
}

// runJournal ties the recorder to a run while a pod starts. Its methods are called one at a time.
type runJournal struct {
	recorder *run.Recorder
	stored   *checkpoint.Run
	// origin is the run that this one may be a fork of.
	origin *checkpoint.Run
	past   *run.Past
	plan   *run.Resumption
}

func (j *runJournal) Recall(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, maxRecall)
	defer cancel()
	if j.past, err = j.recorder.Recall(ctx); err != nil {
		return fmt.Errorf("the run's limits cannot be kept until its journal is read: %w", err)
	}
	return nil
}

func (j *runJournal) InFirstStep(ctx context.Context) (bool, error) {
	err := j.Recall(ctx)
	return err == nil && j.past.InFirstStep(), err
}

func (j *runJournal) Note(ctx context.Context, from coordinator.Startup) (note string, conversation []byte) {
	ctx, cancel := context.WithTimeout(ctx, maxRecall)
	defer cancel()
	j.plan = j.recorder.Plan(ctx, j.past, from)
	if from.Origin != "" {
		conversation, note = j.recorder.Replay(ctx, j.origin, from.OriginSteps)
		return strings.TrimSpace(j.plan.Note + "\n\n" + note), conversation
	}
	return j.plan.Note, j.plan.Conversation
}

// resume is called once a try has succeeded.
func (j *runJournal) resume(ctx context.Context) {
	j.recorder.Resume(ctx, j.plan)
	j.past, j.plan = nil, nil
}

// resumeKept is resume for a sidecar that has restarted alone, once it has taken up its claim.
func (j *runJournal) resumeKept(ctx context.Context, began time.Time) error {
	if j.recorder.Resumed() {
		return nil
	}
	if err := j.Recall(ctx); err != nil {
		return err
	}
	// This also tells a store that is down from a journal that alone cannot be read.
	newest, err := j.stored.Generation(ctx, 0)
	if err != nil && !errors.Is(err, checkpoint.ErrNotFound) && !errors.Is(err, checkpoint.ErrDamaged) {
		return err
	}
	j.Note(ctx, coordinator.Startup{Start: began, Outcome: coordinator.StartKept, Generation: newest.Number, Steps: cmp.Or(newest.Steps, new(checkpoint.Steps))})
	j.resume(ctx)
	return nil
}

func (s *Server) endJournal(opts StopOptions, result coordinator.Handoff, deadline time.Time) {
	stop := run.Stop{Reason: string(opts.Reason), AgentDone: s.recorder.Left()}
	if result.Final == coordinator.FinalFenced {
		stop.Code = exitFenced
	} else if !result.Safe {
		stop.Code = exitUnsaved
	}
	ctx, cancel := context.WithTimeout(context.Background(), min(time.Until(deadline), maxFlush))
	defer cancel()
	s.recorder.Close(ctx, stop)
}
