package supervise

import (
	"context"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/plain"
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
	Config  *config.Config
	Environ []string
	Restore bool
	// OwnStore is set if the store is the one in the user's state directory.
	OwnStore    bool
	StartServer func(server.Options) (*server.Server, error)
}

type runner struct {
	*supervisor
	RunOptions
	server *server.Server
	// finished is set if the task needs no agent.
	finished bool
}

// Run starts a sidecar and then the agent, and stops both. An [*ExitError] with only a code, and a [server.ErrUnsaved], have been said.
func Run(command *agents.Launch, opts RunOptions) (err error) {
	r := runner{supervisor: newSupervisor(command, server.PatienceOf(opts.Config)), RunOptions: opts}
	if slices.Contains(r.Environ, "CI=true") {
		go r.signals.followShell()
	}
	if r.Config.Checkpoints() {
		if r.dir = handoff.AgentDirOf(r.Config.StateDir); r.OwnStore {
			launch.SharePacks(context.Background(), r.Config)
		}
	}
	gateways := launch.NewGateways(r.Config, r.Environ)
	r.server, err = r.StartServer(server.Options{
		Config: *r.Config, NeverRestore: !r.Restore, Transcripts: r.conversation,
		Command: command.Given, KeepsArguments: r.OwnStore || command.Mode != agents.Unknown,
	})
	if err != nil {
		return err
	}
	defer launch.LiveRun{ID: r.Config.RunID, Dir: run.RealPath(r.Config.Workspace), Admin: r.server.AdminAddr().String()}.Publish(r.Environ)()
	r.ask = func(news run.News) (server.Outlook, error) { return r.server.Supervise(news), nil }
	if err = r.prepare(func(ctx context.Context) error { return r.start(ctx, gateways) }); err != nil {
		r.server.Abort()
		return err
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
			return err
		}
	case <-r.signals.stop.Done():
	case <-r.server.StopWanted():
		r.signals.take(syscall.SIGTERM, run.CauseRequest)
	}
	unsaved := r.stop(over)
	// The shutdown timeout is spent, and nothing that the agent did now would be saved.
	close(r.kill)
	if <-over; err != nil {
		return err
	}
	if _ = r.tell(run.News{}); !r.finished { // this sidecar always answers
		r.tidyUp()
	}
	return r.end(code, unsaved)
}

// stop returns an error if work is not in the store. over is closed once the agent has ended for good.
func (r *runner) stop(over <-chan struct{}) error {
	stop := server.StopOptions{Reason: server.ReasonAgentExit, Delay: r.Config.ShutdownTimeout, AgentExited: over, CountChanges: true}
	if r.signals.stop.Err() != nil {
		if stop.Reason = server.Reason(r.signals.asked()); r.signals.first == syscall.SIGINT {
			stop.Reason, stop.Delay = server.ReasonSignal, max(cancelTime-time.Since(r.signals.at), time.Second)
		} else if r.signals.orphaned.Load() {
			stop.Delay = time.Second
		}
	}
	slow := time.AfterFunc(slowSave, func() {
		if stop.Reason == server.ReasonAgentExit && r.Config.Checkpoints() {
			say("saving the workspace, for at most %v", r.Config.ShutdownTimeout)
		}
	})
	defer slow.Stop()
	hurry, cancel := context.WithCancel(context.Background())
	defer cancel()
	stop.AwaitingScrape = func(limit time.Duration) {
		slow.Stop()
		interrupted, release := signal.NotifyContext(hurry, syscall.SIGINT)
		context.AfterFunc(interrupted, func() { release(); cancel() })
		say("waiting at most %v for a last scrape of the metrics; Ctrl-C or --await-scrape=false skips that", limit.Round(time.Second))
	}
	_, err := r.server.Stop(hurry, stop)
	return err
}

// start waits for the workspace, and sets the agent up. Nobody watches a probe here, so the first failure is final.
func (r *runner) start(ctx context.Context, gateways *launch.Gateways) error {
	started, err := r.server.Started(ctx)
	if started.Outcome == coordinator.StartRefused {
		err = UsageError{err}
	}
	if err != nil {
		return err
	}
	r.announce(started)
	if r.finished = r.begin(); r.finished {
		return nil
	}

	sidecar := gateways.Sidecar(config.LocalURL(r.server.Addr().String()), r.Environ)
	sidecar.Variables = append(sidecar.Variables, "SIDECAR_ADMIN_LISTEN="+r.server.AdminAddr().String(), "SIDECAR_RUN_ID="+r.Config.RunID)
	if r.dir != "" {
		sidecar.Variables = append(sidecar.Variables, "SIDECAR_DECLARATIONS_FILE="+r.server.DeclarationsFile())
	}
	if err := r.setUp(ctx, sidecar, started.Outcome == coordinator.StartRestored && started.Origin != ""); err != nil {
		return err
	}
	if err := r.checkPrice(); err != nil {
		return err
	}
	if err = r.server.Route(r.Config, r.Environ); err == nil && r.dir != "" && started.Outcome == coordinator.StartFresh {
		r.saveStepZero(ctx)
	}
	return err
}

// announce says where the files came from.
func (r *runner) announce(started coordinator.Startup) {
	switch {
	case started.Outcome == coordinator.StartRestored && started.Origin != "":
		say("run %s starts from %s", r.Config.RunID, started.Origin)
	case started.Outcome == coordinator.StartRestored:
		say("restored run %s as it was at %s", r.Config.RunID, started.SavedAt.Local().Format(time.DateTime))
	case started.Outcome == coordinator.StartFresh && r.Restore:
		say("run %s has no checkpoint yet, so there is nothing to restore", r.Config.RunID)
	}
	for _, line := range started.Lacks.Lines() {
		say("%s", line)
	}
	if warning := handoff.UnsavedRepository(r.Config.Workspace); r.Config.Checkpoints() && warning != "" {
		say("%s", warning)
	}
	if started.MovedAside != "" {
		say("what the workspace held is now in %s", started.MovedAside)
	}
}

// saveStepZero keeps the workspace as it was before the agent, for undo.
func (r *runner) saveStepZero(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstSave)
	defer cancel()
	slow := time.AfterFunc(slowSave, func() { say("saving the workspace before the agent starts, for at most %v", firstSave) })
	defer slow.Stop()
	if err := r.server.Checkpoint(ctx); err != nil && ctx.Err() == nil {
		say("the workspace cannot be saved: %v", err)
	}
}

// tidyUp says what comes before the last line.
func (r *runner) tidyUp() {
	ctx, cancel := context.WithTimeout(context.Background(), databaseTimeout)
	defer cancel()
	if err := r.conversation.HandBack(ctx); err != nil {
		say("the conversation is in the checkpoint, but could not be added to the agent's own history: %v", err)
	}
	if r.outlook.Requests == 0 {
		say("no model request came through, so no step was recorded")
	}
	if r.OwnStore && r.dir != "" {
		if size := launch.DiskUse(r.Config.Store); size >= launch.LargeStore {
			say("the store holds %s, and nothing in it is deleted unasked; 'sidecar checkpoint runs' lists the runs, and this deletes those of over 30 days ago: "+
				"sidecar checkpoint delete --idle 30d", plain.Bytes(size))
		}
	}
	say("the log is in %s", r.Config.LogFile)
}
