package supervise

import (
	"context"
	"io"
	"os"
	"syscall"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/server"
)

const (
	// slowSave is how long a terminal may stay silent while the workspace is saved.
	slowSave = 2 * time.Second
	// firstSave is how long the agent's start waits for the state before it.
	firstSave = 15 * time.Second
)

// RunOptions describe an agent and the sidecar that lives as long as it does.
type RunOptions struct {
	Command *launch.Command
	Config  *config.Config
	Environ []string
	Restore bool
	// OwnStore is set if the store is the one in the user's state directory.
	OwnStore    bool
	StartServer func(server.Options) (*server.Server, error)
	Stderr      io.Writer
}

// Outcome is how a run ended whose agent was started.
type Outcome struct {
	// Server has stopped.
	Server *server.Server
	Saved  coordinator.Handoff
	// AgentErr is nil or an [*ExitError]. SaveErr is set if work is not in the store.
	AgentErr, SaveErr error
}

type runner struct {
	supervisor
	RunOptions
	server *server.Server
}

// Run starts a sidecar and then the agent, and stops both. An error means that the agent was not started.
func Run(opts RunOptions) (_ Outcome, err error) {
	r := runner{supervisor: supervisor{command: opts.Command, stderr: opts.Stderr, signals: agentSignals()}, RunOptions: opts}
	if r.OwnStore && r.Config.Checkpoints() {
		launch.SharePacks(context.Background(), r.Config)
	}
	gateways := launch.NewGateways(r.Config, r.Environ)
	r.server, err = r.StartServer(server.Options{
		Config: *r.Config, RoutesLater: true, NeverRestore: !r.Restore, CopyTranscripts: r.command.CopyTranscripts,
		Command: r.command.Given(), KeepsArguments: r.OwnStore || r.command.Known != nil,
	})
	if err != nil {
		return Outcome{}, err
	}
	if err := r.start(func(ctx context.Context) error { return r.prepare(ctx, gateways) }); err != nil {
		r.server.Abort()
		return Outcome{}, err
	}
	outcome := r.stop(r.wait(r.server.Used, r.server.StopWanted()))
	r.closeConversation()
	return outcome, nil
}

func (r *runner) stop(signalled <-chan struct{}) Outcome {
	stop := server.StopOptions{Delay: r.Config.ShutdownTimeout, AgentExited: r.agent.exited}
	switch {
	case closed(signalled):
		stop.Reason = server.ReasonSignal
	case closed(r.agent.exited):
		stop.Reason, stop.AgentCode = server.ReasonAgentExit, new(r.agent.code())
		// After any other end, a tool may have been left half done.
		if r.agent.code() == 0 {
			r.server.AgentFinished()
		}
	default:
		stop.Reason = server.ReasonRequest
		r.agent.forward(syscall.SIGTERM)
	}
	slow := time.AfterFunc(slowSave, func() {
		if stop.Reason == server.ReasonAgentExit && r.Config.Checkpoints() {
			r.say("saving the workspace, for at most %v", r.Config.ShutdownTimeout)
		}
	})
	saved, err := r.server.Stop(context.Background(), stop)
	slow.Stop()
	// The shutdown timeout is spent, and nothing that the agent did now would be saved.
	r.agent.forward(syscall.SIGKILL)
	return Outcome{Server: r.server, Saved: saved, AgentErr: r.agent.wait(), SaveErr: err}
}

// prepare waits for the workspace. Nobody watches a probe here, so the first failure is final.
func (r *runner) prepare(ctx context.Context, gateways *launch.Gateways) error {
	started, err := r.server.Started(ctx)
	if started.Outcome == coordinator.StartRefused {
		err = UsageError{err}
	}
	if err != nil {
		return err
	}
	origin := r.announce(started)

	sidecar := gateways.Sidecar(config.LocalURL(r.server.Addr().String()), r.Environ)
	sidecar.Env = append(sidecar.Env, "SIDECAR_ADMIN_LISTEN="+r.server.AdminAddr().String(), "SIDECAR_RUN_ID="+r.Config.RunID)
	if r.Config.Checkpoints() {
		sidecar.Hooks = sidecar.URL + launch.HooksPath
		sidecar.Env = append(append(sidecar.Env, handoff.Variables(started)...), "SIDECAR_DECLARATIONS_FILE="+r.server.DeclarationsFile())
	}
	if err := r.point(ctx, sidecar); err != nil {
		return err
	}
	if err := r.server.Route(r.Config, r.Environ); err != nil || !r.Config.Checkpoints() {
		return err
	}
	note, _ := os.ReadFile(started.Note) // there may be none
	if err := r.openConversation(ctx, handoff.AgentDirOf(r.Config.StateDir), launch.Beginning{Origin: origin, Note: string(note)}); err != nil {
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
		r.say("restored generation %d of run %s", started.Generation, r.Config.RunID)
	case started.Outcome == coordinator.StartKept:
		origin = launch.Restarted
	case started.Outcome == coordinator.StartFresh && r.Restore:
		r.say("run %s has no checkpoint yet, so there is nothing to restore", r.Config.RunID)
	}
	for _, line := range started.Lacks.Lines() {
		r.say("%s", line)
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
