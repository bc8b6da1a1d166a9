package server

import (
	"context"
	"os"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/journal"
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
	return run.Limits{Steps: cfg.Run.MaxSteps, Tokens: cfg.Run.MaxTokens, Cost: cfg.Run.MaxCost}
}

func newRecorder(cfg *config.Config, opts Options, report *telemetry.Telemetry) *run.Recorder {
	options := run.Options{
		Limits: limitsOf(cfg), StopOnLoop: cfg.Run.OnLoop == config.LoopStop, Prices: &price.List{Overrides: cfg.Run.Prices}, Alarm: report.Alarm,
		Version: opts.Version, Workspace: journal.RealPath(cfg.Workspace), Command: opts.Command, Secrets: watchSecrets(cfg, opts.Environ),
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

// runJournal ties the recorder to a run while a pod starts.
type runJournal struct {
	recorder *run.Recorder
	store    *checkpoint.Run
	limited  bool
	past     *run.Past
}

// note is called at each try that gets as far as a workspace.
func (j *runJournal) note(ctx context.Context, from coordinator.Startup) string {
	j.recall(ctx, from, maxRecall)
	return j.past.Note
}

func (j *runJournal) recall(ctx context.Context, from coordinator.Startup, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	j.past = j.recorder.Recall(ctx, j.store, from)
}

// resume is called once a try has succeeded. It returns the highest step number that the journal has used.
func (j *runJournal) resume(ctx context.Context, from coordinator.Startup) (lastStep int) {
	switch {
	case j.past != nil:
	case j.limited:
		j.recall(ctx, from, maxRecall)
	default:
		// The sidecar has restarted alone, and only a limit is worth keeping a working agent waiting for.
		j.recall(ctx, from, keptConnect)
	}
	j.recorder.Resume(j.past)
	lastStep, j.past = j.past.LastStep, nil
	return lastStep
}

// journalled tells the recorder of each checkpoint too.
type journalled struct {
	coordinator.Observer
	recorder *run.Recorder
}

func (o journalled) Attempted(a coordinator.Attempt) {
	o.recorder.Saved(a)
	o.Observer.Attempted(a)
}

func (s *Server) endJournal(opts StopOptions, result coordinator.Handoff, deadline time.Time) {
	stop := journal.Stop{Reason: string(opts.Reason), AgentDone: s.agent.Left(), AgentCode: opts.AgentCode}
	if result.Final == coordinator.FinalFenced {
		stop.Code = exitFenced
	} else if !result.Safe {
		stop.Code = exitUnsaved
	}
	ctx, cancel := context.WithTimeout(context.Background(), min(time.Until(deadline), maxFlush))
	defer cancel()
	s.recorder.Close(ctx, stop)
}

// Totals returns what the run has used, in all its pods.
func (s *Server) Totals() journal.Totals { return s.recorder.Totals() }

// Halted returns why a limit or the loop alarm has ended the run, or nil.
func (s *Server) Halted() error { return s.recorder.Halted() }
