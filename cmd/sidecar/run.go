package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/server"
)

// slowStop is how long a terminal may stay silent after the agent has exited.
const slowStop = 2 * time.Second

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- AGENT [ARG...]",
		Short: "Run an agent behind the sidecar, on a laptop or in CI",
		Long: `Run an agent behind the sidecar, on a laptop or in CI.

The agent gets the terminal, and ANTHROPIC_BASE_URL, OPENAI_BASE_URL and
GOOGLE_GEMINI_BASE_URL pointed at the sidecar; values that they had become the
upstreams. The current directory is checkpointed under a new run id. The store
and the log are in ~/.local/state/agent-sidecar unless flags say otherwise.

The exit code is the agent's. If that is 0 and its work was not saved, it is 3 or 4.`,
		Example: `  sidecar run -- claude
  sidecar run -- sh -c 'exec codex -c openai_base_url="$OPENAI_BASE_URL"'
  sidecar run --hold 10m --store s3://bucket --run-id "$JOB_ID" --restore -- ./agent.sh`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the agent to run, as in: sidecar run -- claude")
			}
			return nil
		},
	}
	cmd.Flags().SetInterspersed(false)
	restore := cmd.Flags().Bool("restore", false, "carry on from the checkpoint of --run-id, if it has one")
	unsaved := cmd.Flags().Bool("no-checkpoints", false, "only proxy, and save nothing")
	defaults := config.Default()
	defaults.Listen, defaults.AdminListen, defaults.LogFormat = "127.0.0.1:0", "127.0.0.1:0", "text"
	settings := config.Bind(cmd.Flags(), defaults)
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		environ := launch.WithoutOuterSidecar(os.Environ())
		cfg, err := settings.Load(environ)
		switch {
		case err != nil:
			return err
		case *restore && *unsaved:
			return usageError{errors.New("--restore and --no-checkpoints contradict each other")}
		case *restore && cfg.RunID == "":
			return usageError{errors.New("--restore needs the --run-id to carry on; 'sidecar checkpoint runs' lists them")}
		}
		// A program that is named by its path may be among the files to restore.
		if err := launch.Find(argv[0]); err != nil && (!*restore || !strings.Contains(argv[0], "/")) {
			return err
		}
		cleanup, err := launch.Local(&cfg, environ, !*unsaved)
		defer cleanup()
		if err != nil {
			return err
		}
		if err := cfg.CheckCheckpoints(); err != nil {
			if !cfg.IsSet("workspace") && errors.Is(err, config.ErrInsideWorkspace) {
				return usageError{fmt.Errorf("%s holds the sidecar's own files, so it cannot be the workspace; "+
					"change to your project's directory, or give --workspace or --no-checkpoints", cfg.Workspace)}
			}
			return err
		}
		r := agentRun{cfg: &cfg, environ: environ, argv: argv, screen: cmd.ErrOrStderr()}
		return r.run(*restore)
	}
	return cmd
}

// agentRun is one life of an agent and its sidecar.
type agentRun struct {
	cfg           *config.Config
	environ, argv []string
	// screen is the agent's while it runs.
	screen io.Writer
	server *server.Server
}

func (r *agentRun) run(restore bool) (err error) {
	signals := make(chan os.Signal, 8)
	for _, s := range []os.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		// Under nohup the agent has to inherit the ignoring, which a handler here would undo.
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	paths := launch.Route(r.cfg, r.environ)
	if r.server, err = startServer(server.Options{Config: *r.cfg, NeverRestore: !restore}); err != nil {
		return err
	}
	agent, err := r.startAgent(signals, paths, restore)
	if err != nil {
		r.server.Abort()
		return err
	}

	stopping := make(chan struct{})
	go func() {
		for signalled := false; ; {
			s := <-signals
			agent.Forward(s)
			if (s == syscall.SIGTERM || s == syscall.SIGHUP) && !signalled {
				signalled = true
				close(stopping)
			}
		}
	}()
	stop := server.StopOptions{Reason: server.ReasonAgentExit, Delay: r.cfg.ShutdownTimeout, AgentExited: agent.Exited()}
	select {
	case <-agent.Exited():
		// After any other end, a tool may have been left half done.
		if agent.Wait() == nil {
			r.server.AgentFinished()
		}
	case <-stopping:
		stop.Reason = server.ReasonSignal
	case <-r.server.StopWanted():
		stop.Reason = server.ReasonRequest
		agent.Forward(syscall.SIGTERM)
	}
	slow := time.AfterFunc(slowStop, func() {
		if stop.Reason == server.ReasonAgentExit && r.cfg.Checkpoints() {
			r.say("saving the workspace, for at most %v", r.cfg.ShutdownTimeout)
		}
	})
	result, stopErr := r.server.Stop(context.Background(), stop)
	slow.Stop()
	// The shutdown timeout is spent, and nothing that the agent did now would be saved.
	agent.Forward(syscall.SIGKILL)
	agentErr := agent.Wait()
	r.report(result, stopErr)
	if err := errors.Join(agentErr, stopErr); err != nil {
		return loggedError{err}
	}
	return nil
}

// startAgent waits for the workspace. Nobody watches a probe here, so the first failure is final.
func (r *agentRun) startAgent(signals <-chan os.Signal, paths launch.Paths, restore bool) (*launch.Agent, error) {
	var started checkpoint.Startup
	ready := make(chan error, 1)
	go func() {
		var err error
		started, err = r.server.Started(context.Background())
		ready <- err
	}()
	select {
	case s := <-signals:
		number, _ := s.(syscall.Signal)
		return nil, loggedError{launch.Signalled(number)}
	case err := <-ready:
		if started.Outcome == checkpoint.StartRefused {
			err = usageError{err}
		}
		if err != nil {
			return nil, err
		}
	}
	switch {
	case started.Outcome == checkpoint.StartRestored:
		r.say("restored generation %d of run %s", started.Generation, r.cfg.RunID)
	case started.Outcome == checkpoint.StartFresh && restore:
		r.say("run %s has no checkpoint yet, so there is nothing to restore", r.cfg.RunID)
	}
	if started.MovedAside != "" {
		r.say("what the workspace held is now in %s", started.MovedAside)
	}
	env := launch.Environment(r.environ, config.LocalURL(r.server.Addr().String()), paths, r.cfg.KeyVariables())
	env = append(env, "SIDECAR_ADMIN_LISTEN="+r.server.AdminAddr().String(), "SIDECAR_RUN_ID="+r.cfg.RunID)
	if r.cfg.Checkpoints() {
		env = append(append(env, handoff.Variables(started)...), "SIDECAR_DECLARATIONS_FILE="+r.server.DeclarationsFile())
	}
	return launch.Start(r.argv, env)
}

func (r *agentRun) report(result checkpoint.Handoff, err error) {
	if !r.server.Used() {
		r.say("no model request came through; an agent that ignores the base URL variables, as Codex does, must be given the URL (see 'sidecar run --help')")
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
	r.say("the log is in %s", r.cfg.LogFile)
}

func (r *agentRun) say(format string, args ...any) {
	fmt.Fprintln(r.screen, "sidecar:", plain.Line(fmt.Sprintf(format, args...)))
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
