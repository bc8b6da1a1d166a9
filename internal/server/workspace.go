package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/transcript"
	"agent-sidecar/recovery"
	"agent-sidecar/telemetry"
)

const (
	// A sidecar that restarts beside a working agent waits only this long for the store.
	keptConnect  = 2 * time.Second
	firstConnect = 30 * time.Second
	// maxStartBackoff keeps tries at most about ten seconds apart, since a pod is waiting.
	maxStartBackoff = 5
	// startWait is how long a request waits for a restore that no startup probe held it back for.
	startWait = time.Minute
)

// workspace takes the agent's files from the last pod's checkpoint to this one's last.
type workspace struct {
	store           *checkpoint.Store
	options         handoff.Options
	coordinator     *coordinator.Coordinator
	observer        coordinator.Observer
	log             *slog.Logger
	recorder        *run.Recorder
	sessions        *sessions
	limited         bool
	journal         *runJournal
	joins           *storedJoins
	stepCheckpoints bool
	// transcripts are a known agent's, and declared those that any agent names. delayIsSet is the user's word that there is another.
	transcripts handoff.Transcripts
	declared    transcript.Tail
	delayIsSet  bool

	starting   context.Context
	abortStart context.CancelFunc
	tried      chan struct{} // closed after the first try
	startOver  chan struct{} // closed after the last
	last       atomic.Pointer[coordinator.Startup]
	// streams counts the model calls whose tokens a read could delay: not those that wait for it.
	streams atomic.Int64
}

func openWorkspace(cfg *config.Config, opts Options, sessions *sessions, report *telemetry.Telemetry) (*workspace, error) {
	store, err := cfg.OpenStore(context.Background())
	if err != nil {
		return nil, err
	}
	history, err := store.Run(cfg.RunID)
	if err != nil {
		return nil, errors.Join(cfg.Invalid("run_id", err), store.Close())
	}
	state, err := handoff.OpenStateDir(cfg.StateDir)
	if err != nil {
		return nil, errors.Join(cfg.Invalid("state_dir", err), store.Close())
	}
	w := &workspace{
		store: store, observer: report.Checkpoints(), log: report.Logger(), sessions: sessions, stepCheckpoints: cfg.StepCheckpoints,
		options:  handoff.Options{Run: history, Store: store.String(), Workspace: cfg.Workspace, State: state, ExtraRoots: cfg.ExtraRoots},
		recorder: newRecorder(cfg, opts, history, report), limited: limitsOf(cfg).Any(),
		tried: make(chan struct{}), startOver: make(chan struct{}),
	}
	w.options.NeverRestore, w.options.MoveAside = opts.NeverRestore, cfg.FilledWorkspace == config.FilledMoveAside
	w.journal = &runJournal{recorder: w.recorder, stored: history}
	w.options.Journal = w.journal
	w.options.UseOlder = cfg.DamagedCheckpoint == config.DamagedUseOlder
	if id, step, _ := cfg.Origin(); id != "" {
		origin, _ := store.Run(id) // the configuration has been checked
		w.options.From, w.journal.origin = &handoff.Origin{Run: origin, Step: step}, origin
		if filepath.IsAbs(store.String()) { // The paths in a bucket's journal are another machine's.
			w.options.From.Workspace = run.WorkspaceOf(context.Background(), origin)
		}
	}
	w.starting, w.abortStart = context.WithCancel(context.Background())
	w.joins = newStoredJoins(history, w.log)
	cfg.DeclarationsFile = cmp.Or(cfg.DeclarationsFile, state.DeclarationsFile())
	opened, save := time.Now(), cfg.SaveOptions()
	save.Streaming, save.ChangeHints = func() bool { return w.streams.Load() > 0 }, cfg.ChangeHints
	save.Conversation = handoff.AgentDirOf(cfg.StateDir).Conversation()
	save.BeforeRead = w.copyTranscripts
	if w.transcripts, w.delayIsSet = opts.Transcripts, cfg.IsSet("transcript_delay"); w.transcripts == nil {
		w.transcripts = handoff.AgentDirOf(cfg.StateDir).Wrapper()
	}
	w.coordinator = coordinator.New(history, coordinator.Options{
		Save: save, Retention: cfg.Retention(), Interval: cfg.CheckpointInterval, EveryStep: cfg.KeepEveryStep, SeparateOthers: cfg.StepCheckpoints,
		Work: w.recorder, Observer: w.observer, DeclarationsFile: cfg.DeclarationsFile,
		Connected: func(ctx context.Context) error { return w.journal.resumeKept(ctx, opened) },
		Prepare:   cfg.PrepareCommand, PrepareEnv: prepareEnv(cfg, opts.Environ),
	})
	return w, nil
}

// DeclarationsFile returns where the agent may name more to save, or "" without checkpoints.
func (s *Server) DeclarationsFile() string { return s.config.DeclarationsFile }

// prepareEnv leaves out the sidecar's own secrets, since the command runs among the agent's files.
func prepareEnv(cfg *config.Config, environ []string) []string {
	secret := append(cfg.KeyVariables(), "AWS_*", "AZURE_*", "GOOGLE_*", "SENTRY_*", "OTEL_*", "SIDECAR_*")
	env := slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		family, _, _ := strings.Cut(name, "_")
		return slices.Contains(secret, name) || slices.Contains(secret, family+"_*")
	})
	return append(env, "PWD="+cfg.Workspace, "SIDECAR_WORKSPACE="+cfg.Workspace, "SIDECAR_RUN_ID="+cfg.RunID, "SIDECAR_DECLARATIONS_FILE="+cfg.DeclarationsFile)
}

// start tries until the workspace is ready, the run turns out to be another pod's, or the sidecar stops.
// It calls stop if the store key is missing or wrong, since only a new process reads that again.
func (w *workspace) start(stop func()) {
	defer close(w.startOver)
	tried := sync.OnceFunc(func() { close(w.tried) })
	for try := 1; ; try++ {
		result := handoff.Try(w.starting, w.options)
		if result.Try = try; result.Outcome == coordinator.StartKept && w.limited {
			// Only a limit is worth keeping a working agent waiting for.
			if result.Err = w.recallKept(result); result.Err != nil {
				result.Outcome = coordinator.StartFailed
			}
		}
		fenced := errors.Is(result.Err, checkpoint.ErrFenced)
		switch {
		case result.Err == nil:
			w.observer.Started(result)
			w.begin(result)
		case fenced:
			w.observer.Fenced(coordinator.Fencing{Time: result.End, Err: result.Err})
		case w.starting.Err() == nil:
			w.observer.Started(result)
		}
		w.last.Store(&result)
		tried()
		if w.keyError() != nil {
			stop()
			return
		}
		if result.Err == nil || fenced {
			return
		}
		select {
		case <-time.After(recovery.Backoff(min(try, maxStartBackoff), rand.Float64())):
		case <-w.starting.Done():
			return
		}
	}
}

func (w *workspace) recallKept(from coordinator.Startup) error {
	ctx, cancel := context.WithTimeout(w.starting, firstConnect)
	defer cancel()
	if err := w.options.Run.Claim(ctx, w.options.State.Path()); err != nil {
		return fmt.Errorf("the run's limits cannot be kept until its store answers: %w", err)
	}
	return w.journal.resumeKept(ctx, from.Start)
}

func (w *workspace) begin(result coordinator.Startup) {
	if result.Outcome == coordinator.StartRestored && result.Lacks != nil {
		for _, root := range result.Lacks.SkippedRoots {
			w.log.Warn("saved paths were not restored, since their root is not in --extra-roots", "path", root)
		}
	}
	if warning := handoff.UnsavedRepository(w.options.Workspace); warning != "" {
		w.log.Warn("the git repository lies outside the workspace, and is not saved", "detail", warning)
	}
	limit := firstConnect
	if result.Outcome == coordinator.StartKept {
		limit = keptConnect
		w.recorder.Restarted(result)
	} else {
		w.journal.resume(w.starting)
	}
	ctx, cancel := context.WithTimeout(w.starting, limit)
	defer cancel()
	w.coordinator.Start(ctx, result)
	w.joins.load(ctx)
	if w.coordinator.Err() == nil {
		w.log.Info("sidecar ready")
	}
}

func (w *workspace) savesSteps() bool { return w != nil && w.stepCheckpoints }

func (w *workspace) awaitFirstTry(ctx context.Context) {
	if w.last.Load() != nil {
		return
	}
	select {
	case <-w.tried:
	case <-ctx.Done():
	case <-time.After(startWait):
	}
}

// usable returns why the agent's work would not be saved, or nil. A nil workspace asks nothing of the agent.
func (w *workspace) usable() error {
	if w == nil {
		return nil
	}
	switch last := w.last.Load(); {
	case last == nil:
		return errors.New("the workspace is being checked against the run's checkpoints, or restored")
	case last.Err != nil:
		return fmt.Errorf("the sidecar has not taken over the workspace: %w", last.Err)
	}
	return w.coordinator.Err()
}

// keyError returns the [checkpoint.ErrKey] that ended the start, if any.
func (w *workspace) keyError() error {
	if w == nil {
		return nil
	}
	if last := w.last.Load(); last != nil && errors.Is(last.Err, checkpoint.ErrKey) {
		return last.Err
	}
	return nil
}

// finalize returns by the deadline.
func (w *workspace) finalize(reason Reason, deadline time.Time, floor time.Duration) coordinator.Handoff {
	w.abortStart()
	select {
	case <-w.startOver:
	case <-time.After(time.Until(deadline) / 2):
	}
	w.recorder.EndText()
	h := w.coordinator.Finalize(string(reason), time.Until(deadline), floor)
	if last := w.last.Load(); last != nil && errors.Is(last.Err, checkpoint.ErrFenced) {
		h.Final, h.Safe, h.Err = coordinator.FinalFenced, false, last.Err
	}
	return h
}

func (w *workspace) close() {
	w.joins.close()
	_ = errors.Join(w.store.Close(), w.options.State.Close()) // neither holds unwritten data
}
