package supervise

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/server"
)

const (
	// slowSave is how long a terminal may stay silent while the workspace is saved.
	slowSave = 2 * time.Second
	// firstSave is how long the agent's start waits for the state before it.
	firstSave = 15 * time.Second
	// cancelTime is how long an agent is served after SIGINT, if SIGTERM follows: so a CI runner cancels a job, and it kills at 10 s.
	cancelTime = 8 * time.Second
)

// RunOptions describe an agent and the sidecar that lives as long as it does.
type RunOptions struct {
	Command *launch.Command
	Config  *config.Config
	Environ []string
	Restore bool
	// OwnStore is set if the store is the one in the user's state directory.
	OwnStore bool
	// Closing says what else there is to say, before the last line.
	Closing     func(*server.Server)
	StartServer func(server.Options) (*server.Server, error)
	Stderr      io.Writer
}

type runner struct {
	supervisor
	RunOptions
	server *server.Server
	// finished is set if the task needs no agent.
	finished bool
}

// Run starts a sidecar and then the agent, and stops both. If the agent was started, the
// result has been said, and is nil, an [*ExitError] or the cause of unsaved work.
func Run(opts RunOptions) (result, err error) {
	r := runner{supervisor: newSupervisor(opts.Command, server.PatienceOf(opts.Config), opts.Stderr), RunOptions: opts}
	if slices.Contains(r.Environ, "CI=true") {
		go r.signals.followShell()
	}
	if r.Config.Checkpoints() {
		r.dir = handoff.AgentDirOf(r.Config.StateDir)
	}
	if r.OwnStore && r.Config.Checkpoints() {
		launch.SharePacks(context.Background(), r.Config)
	}
	gateways := launch.NewGateways(r.Config, r.Environ)
	r.server, err = r.StartServer(server.Options{
		Config: *r.Config, RoutesLater: true, NeverRestore: !r.Restore, CopyTranscripts: r.command.CopyTranscripts,
		Command: r.command.Given(), KeepsArguments: r.OwnStore || r.command.Known != nil,
	})
	if err != nil {
		return nil, err
	}
	defer launch.LiveRun{ID: r.Config.RunID, Dir: run.RealPath(r.Config.Workspace), Admin: r.server.AdminAddr().String()}.Publish(r.Environ)()
	r.ask = func(news run.News) (server.Outlook, error) { return r.server.Supervise(news), nil }
	if err = r.prepare(func(ctx context.Context) error { return r.setUp(ctx, gateways) }); err != nil {
		r.server.Abort()
		return nil, err
	}
	code, over := 0, make(chan struct{})
	go func() {
		defer close(over)
		if !r.finished {
			code, err = r.run()
		}
	}()
	select {
	case <-over:
		if err != nil {
			r.server.Abort()
			return nil, err
		}
	case <-r.signals.stop:
	case <-r.server.StopWanted():
		r.signals.take(syscall.SIGTERM, run.CauseRequest)
	}
	unsaved := r.stop(over)
	// The shutdown timeout is spent, and nothing that the agent did now would be saved.
	close(r.kill)
	if <-over; err != nil {
		return nil, err
	}
	if r.closeConversation(); unsaved != nil {
		r.say("%v", unsaved)
	}
	if !r.finished {
		r.Closing(r.server)
	}
	_ = r.tell(run.News{}) // this sidecar always answers
	if r.lastLine(unsaved); code != 0 {
		return errors.Join(&ExitError{Code: code}, unsaved), nil
	}
	return unsaved, nil
}

// stop returns an error if work is not in the store. over is closed once the agent has ended for good.
func (r *runner) stop(over <-chan struct{}) error {
	stop := server.StopOptions{Reason: server.ReasonAgentExit, Delay: r.Config.ShutdownTimeout, AgentExited: over, CountChanges: true}
	if closed(r.signals.stop) {
		if stop.Reason = server.Reason(r.signals.asked()); r.signals.first == syscall.SIGINT {
			stop.Reason, stop.Delay = server.ReasonSignal, max(cancelTime-time.Since(r.signals.at), time.Second)
		} else if r.signals.orphaned.Load() {
			stop.Delay = time.Second
		}
	}
	slow := time.AfterFunc(slowSave, func() {
		if stop.Reason == server.ReasonAgentExit && r.Config.Checkpoints() {
			r.say("saving the workspace, for at most %v", r.Config.ShutdownTimeout)
		}
	})
	defer slow.Stop()
	hurry, cancel := context.WithCancel(context.Background())
	defer cancel()
	stop.AwaitingScrape = func(limit time.Duration) {
		slow.Stop()
		interrupted, release := signal.NotifyContext(hurry, syscall.SIGINT)
		context.AfterFunc(interrupted, func() { release(); cancel() })
		r.say("waiting at most %v for a last scrape of the metrics; Ctrl-C or --await-scrape=false skips that", limit.Round(time.Second))
	}
	_, err := r.server.Stop(hurry, stop)
	return err
}

// setUp waits for the workspace. Nobody watches a probe here, so the first failure is final.
func (r *runner) setUp(ctx context.Context, gateways *launch.Gateways) error {
	started, err := r.server.Started(ctx)
	if started.Outcome == coordinator.StartRefused {
		err = UsageError{err}
	}
	if err != nil {
		return err
	}
	origin := r.announce(started)
	if r.finished = r.begin(); r.finished {
		return nil
	}

	sidecar := gateways.Sidecar(config.LocalURL(r.server.Addr().String()), r.Environ)
	sidecar.Env = append(sidecar.Env, "SIDECAR_ADMIN_LISTEN="+r.server.AdminAddr().String(), "SIDECAR_RUN_ID="+r.Config.RunID)
	if r.Config.Checkpoints() {
		sidecar.Hooks = sidecar.URL + launch.HooksPath
		sidecar.Env = append(append(sidecar.Env, handoff.Variables(started)...), "SIDECAR_DECLARATIONS_FILE="+r.server.DeclarationsFile())
	}
	if err := r.point(ctx, sidecar); err != nil {
		return err
	}
	if err := r.checkPrice(); err != nil {
		return err
	}
	if err := r.server.Route(r.Config, r.Environ); err != nil || !r.Config.Checkpoints() {
		return err
	}
	note, _ := os.ReadFile(started.Note) // there may be none
	if err := r.openConversation(ctx, r.dir, launch.Beginning{Origin: origin, Note: string(note)}); err != nil {
		return err
	}
	if origin == launch.Fresh {
		r.saveStepZero(ctx)
	}
	return nil
}

// announce says where the files came from.
func (r *runner) announce(started coordinator.Startup) (origin launch.Origin) {
	switch {
	case started.Outcome == coordinator.StartRestored && started.Origin != "":
		origin = launch.Forked
		r.say("run %s starts from %s", r.Config.RunID, started.Origin)
	case started.Outcome == coordinator.StartRestored:
		origin = launch.Restored
		r.say("restored run %s as it was at %s", r.Config.RunID, started.SavedAt.Local().Format(time.DateTime))
	case started.Outcome == coordinator.StartKept:
		origin = launch.Restarted
	case started.Outcome == coordinator.StartFresh && r.Restore:
		r.say("run %s has no checkpoint yet, so there is nothing to restore", r.Config.RunID)
	}
	for _, line := range started.Lacks.Lines() {
		r.say("%s", line)
	}
	if warning := handoff.UnsavedRepository(r.Config.Workspace); r.Config.Checkpoints() && warning != "" {
		r.say("%s", warning)
	}
	if started.MovedAside != "" {
		r.say("what the workspace held is now in %s", started.MovedAside)
	}
	return origin
}

// saveStepZero keeps the workspace as it was before the agent, for undo.
func (r *runner) saveStepZero(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstSave)
	defer cancel()
	slow := time.AfterFunc(slowSave, func() { r.say("saving the workspace before the agent starts, for at most %v", firstSave) })
	defer slow.Stop()
	if err := r.server.Checkpoint(ctx); err != nil && ctx.Err() == nil {
		r.say("the workspace cannot be saved: %v", err)
	}
}

func (r *runner) closeConversation() {
	conversation := r.command.Conversation()
	if conversation == nil {
		return
	}
	r.warnOfMissingTranscript()
	ctx, cancel := context.WithTimeout(context.Background(), databaseTimeout)
	defer cancel()
	if err := conversation.HandBack(ctx); err != nil {
		r.say("the conversation is in the checkpoint, but could not be added to the agent's own history: %v", err)
	}
}
