package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/run/report"
	"agent-sidecar/internal/server"
)

const (
	// slowSave is how long a terminal may stay silent while the workspace is saved.
	slowSave = 2 * time.Second
	// firstSave is how long the agent's start waits for the state before it.
	firstSave = 15 * time.Second
	// agentChore bounds the commands that move a session between an agent's databases.
	agentChore = 2 * time.Minute

	bypassAdvice = "it may be going round the sidecar, so that no stream is recovered and no step is saved (see 'sidecar run --help')"
)

// agentRun is one life of an agent and its sidecar.
type agentRun struct {
	screen
	cfg           *config.Config
	environ, argv []string
	command       *launch.Command
	ownStore      bool
	server        *server.Server
}

func (r *agentRun) run(restore bool) (err error) {
	signals := launch.Signals()
	if r.ownStore && r.cfg.Checkpoints() {
		launch.SharePacks(context.Background(), r.cfg)
	}
	gateways := launch.NewGateways(r.cfg, r.environ)
	options := server.Options{Config: *r.cfg, NeverRestore: !restore, CopyTranscripts: r.command.CopyTranscripts}
	options.Command, options.KeepsArguments = r.argv, r.ownStore || r.command.Known != nil
	if r.server, err = startServer(options); err != nil {
		return err
	}
	err = unlessSignalled(signals, func(ctx context.Context) error { return r.prepare(ctx, gateways, restore) })
	var agent *launch.Agent
	if err == nil {
		agent, err = r.command.Start()
	}
	if err != nil {
		r.server.Abort()
		return err
	}

	watching, stopWatching := context.WithCancel(context.Background())
	defer stopWatching()
	go func() {
		if launch.AwaitBypass(watching, r.command.Known, r.command.Terminal, r.server.Used) {
			r.interrupt(r.command.Terminal, "the agent is at work, and no model request has come; "+bypassAdvice)
		}
	}()
	stop := server.StopOptions{Reason: server.ReasonAgentExit, Delay: r.cfg.ShutdownTimeout, AgentExited: agent.Exited()}
	select {
	case <-agent.Exited():
		// After any other end, a tool may have been left half done.
		err := agent.Wait()
		if stop.AgentCode = new(exitCode(err)); err == nil {
			r.server.AgentFinished()
		}
	case <-agent.Relay(signals):
		stop.Reason = server.ReasonSignal
	case <-r.server.StopWanted():
		stop.Reason = server.ReasonRequest
		agent.Forward(syscall.SIGTERM)
	}
	stopWatching()
	slow := time.AfterFunc(slowSave, func() {
		if stop.Reason == server.ReasonAgentExit && r.cfg.Checkpoints() {
			r.say("saving the workspace, for at most %v", r.cfg.ShutdownTimeout)
		}
	})
	result, stopErr := r.server.Stop(context.Background(), stop)
	slow.Stop()
	// The shutdown timeout is spent, and nothing that the agent did now would be saved.
	agent.Forward(syscall.SIGKILL)
	agentErr := agent.Wait()
	r.endConversation()
	r.report(result, stopErr)
	if err := errors.Join(agentErr, stopErr); err != nil {
		return loggedError{err}
	}
	return nil
}

// unlessSignalled ends do's context at a signal, and then returns that signal's exit code.
func unlessSignalled(signals <-chan os.Signal, do func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- do(ctx) }()
	select {
	case s := <-signals:
		cancel()
		<-done
		number, _ := s.(syscall.Signal)
		return loggedError{launch.Signalled(number)}
	case err := <-done:
		return err
	}
}

// prepare waits for the workspace. Nobody watches a probe here, so the first failure is final.
func (r *agentRun) prepare(ctx context.Context, gateways *launch.Gateways, restore bool) error {
	started, err := r.server.Started(ctx)
	if started.Outcome == coordinator.StartRefused {
		err = usageError{err}
	}
	if err != nil {
		return err
	}
	origin := r.announce(started, restore)

	base := config.LocalURL(r.server.Addr().String())
	sidecar := gateways.Sidecar(base, r.environ)
	sidecar.Say = r.say
	sidecar.Env = append(sidecar.Env, "SIDECAR_ADMIN_LISTEN="+r.server.AdminAddr().String(), "SIDECAR_RUN_ID="+r.cfg.RunID)
	if r.cfg.Checkpoints() {
		sidecar.Hooks = base + launch.HooksPath
		sidecar.Env = append(append(sidecar.Env, handoff.Variables(started)...), "SIDECAR_DECLARATIONS_FILE="+r.server.DeclarationsFile())
	}
	if err := point(ctx, r.command, sidecar); err != nil {
		return err
	}
	if err := r.server.Reroute(r.cfg, r.environ); err != nil {
		return err
	}
	if !r.cfg.Checkpoints() {
		return nil
	}
	note, _ := os.ReadFile(started.Note) // there may be none
	beginning := launch.Beginning{Origin: origin, Note: string(note), Say: r.say}
	if err := converse(ctx, r.command, handoff.AgentDirOf(r.cfg.StateDir), beginning); err != nil {
		return err
	}
	if origin == launch.Fresh {
		r.saveStepZero(ctx)
	}
	return nil
}

func point(ctx context.Context, command *launch.Command, sidecar agents.Sidecar) error {
	if err := command.Point(ctx, sidecar); err != nil {
		return usageError{err}
	}
	return nil
}

func converse(ctx context.Context, command *launch.Command, dir handoff.AgentDir, b launch.Beginning) error {
	ctx, cancel := context.WithTimeout(ctx, agentChore)
	defer cancel()
	err := command.Converse(ctx, dir.Conversation(), b)
	if errors.Is(err, launch.ErrNoConversation) {
		return usageError{err}
	} else if err != nil {
		return fmt.Errorf("prepare the agent's conversation: %w", err)
	}
	return nil
}

// announce says where the files came from.
func (r *agentRun) announce(started coordinator.Startup, restore bool) (origin launch.Origin) {
	switch {
	case started.Outcome == coordinator.StartRestored && started.Origin != "":
		origin = launch.Forked
		r.say("run %s starts from %s", r.cfg.RunID, started.Origin)
	case started.Outcome == coordinator.StartRestored:
		origin = launch.Restored
		r.say("restored generation %d of run %s", started.Generation, r.cfg.RunID)
	case started.Outcome == coordinator.StartKept:
		origin = launch.Restarted
	case started.Outcome == coordinator.StartFresh && restore:
		r.say("run %s has no checkpoint yet, so there is nothing to restore", r.cfg.RunID)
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
func (r *agentRun) saveStepZero(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstSave)
	defer cancel()
	slow := time.AfterFunc(slowSave, func() { r.say("saving the workspace before the agent starts, for at most %v", firstSave) })
	defer slow.Stop()
	if err := r.server.Checkpoint(ctx); err != nil && ctx.Err() == nil {
		r.say("the workspace cannot be saved: %v", err)
	}
}

func (r *agentRun) endConversation() {
	conversation := r.command.Conversation()
	if conversation == nil {
		return
	}
	if conversation.Missing() {
		r.say("no transcript of %s was found, so its conversation is not saved", r.command.Known.Name())
	}
	ctx, cancel := context.WithTimeout(context.Background(), agentChore)
	defer cancel()
	if err := conversation.HandBack(ctx); err != nil {
		r.say("the conversation is in the checkpoint, but could not be added to the agent's own history: %v", err)
	}
}

func (r *agentRun) report(result coordinator.Handoff, err error) {
	if !r.server.Used() {
		r.say("no model request came through; if the agent made any, they went round the sidecar (see 'sidecar run --help')")
	} else {
		if halt := r.server.Halted(); halt != nil {
			r.say("%v", halt)
		}
		more := ""
		if r.ownStore && r.cfg.Checkpoints() {
			more = "; 'sidecar report' tells more"
		}
		r.say("total: %s%s", report.TotalLine(r.server.Totals()), more)
	}
	switch {
	case err != nil:
		r.say("%v", err)
	case r.cfg.Checkpoints() && r.cfg.IsSet("store"):
		r.say("saved generation %d of run %s", result.Generation, r.cfg.RunID)
	case r.cfg.Checkpoints():
		r.say("saved generation %d; see it with: sidecar checkpoint list --store %s --run-id %s",
			result.Generation, shellWord(r.cfg.Store), r.cfg.RunID)
	}
	if r.ownStore && r.cfg.Checkpoints() {
		if size := launch.DiskUse(r.cfg.Store); size >= launch.LargeStore {
			r.say("the store holds %s, and nothing in it is deleted unasked; 'sidecar checkpoint runs' lists the runs, and this deletes those of over 30 days ago: "+
				"sidecar checkpoint delete --store %s --idle 720h", bytesText(size), shellWord(r.cfg.Store))
		}
	}
	r.say("the log is in %s", r.cfg.LogFile)
}
