package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/server"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Proxy an agent's model calls, and checkpoint its workspace",
		Long: `Proxy an agent's model calls, and checkpoint its workspace.

Point the agent at the sidecar, for example with
  ANTHROPIC_BASE_URL=http://127.0.0.1:7461/anthropic
  OPENAI_BASE_URL=http://127.0.0.1:7461/openai/v1

Checkpoints need --workspace, --store, --run-id and --state-dir. An empty
workspace is then restored from the run's history before /readyz passes.

Each flag is also a variable and a key of the file: --run-id beats
SIDECAR_RUN_ID, which beats run_id. SENTRY_DSN and OTEL_* turn on telemetry.`,
		Example: `  sidecar serve
  sidecar serve --upstream http://127.0.0.1:8000
  sidecar serve --workspace /work --state-dir /state --store s3://bucket --run-id job-42`,
		Args: cobra.NoArgs,
	}
	return withSettings(cmd, func(cfg *config.Config, _ []string) error {
		if cfg.InstallWrapper {
			if err := cfg.Require("state_dir"); err != nil {
				return err
			}
			// An agent that is at work has its copy, and must not lose its sidecar to a full volume.
			if err := handoff.InstallWrapper(cfg.StateDir); err != nil {
				cfg.Warnings = append(cfg.Warnings, "the wrapper was not installed: "+err.Error())
			}
		}
		signals := make(chan os.Signal, 2)
		signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
		s, err := startServer(server.Options{Config: *cfg, Log: cmd.ErrOrStderr()})
		if err != nil {
			return err
		}
		stop := server.StopOptions{Reason: server.ReasonRequest}
		select {
		case <-s.StopWanted():
		case received := <-signals:
			stop.Reason = server.ReasonSignal
			if received == syscall.SIGTERM {
				stop.Delay = cfg.ShutdownDelay
			}
		}
		// Only Ctrl-C hurries the stop: supervisors send SIGTERM twice without meaning more by it.
		hurry, cancel := signal.NotifyContext(context.Background(), syscall.SIGINT)
		defer cancel()
		if _, err = s.Stop(hurry, stop); err != nil && cfg.LogFile == "" {
			return loggedError{err}
		}
		return err
	})
}

// startServer sets up what belongs to the process, and starts the sidecar in it.
func startServer(opts server.Options) (*server.Server, error) {
	// Left alone, a closed log pipe would kill the process. Ignoring the signal would pass to a child.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if os.Getenv("GOGC") == "" {
		paceGC(nil)
	}
	if limit, err := memlimit.FromCgroup(); err == nil {
		opts.Config.FitMemory(limit)
		if os.Getenv("GOMEMLIMIT") == "" {
			debug.SetMemoryLimit(config.HeapLimit(limit))
		}
	}
	if name := opts.Config.LogFile; name != "" {
		var err error
		if opts.Log, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			return nil, opts.Config.Invalid("log_file", err)
		}
	}
	opts.Environ, opts.Version = os.Environ(), buildVersion()
	return server.Start(opts)
}
