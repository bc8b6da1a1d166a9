package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/server"
	"agent-sidecar/internal/supervise"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- AGENT [ARG...]",
		Short: "Run an agent behind the sidecar, on a laptop or in CI",
		Long: `Run an agent behind the sidecar, on a laptop or in CI.

The agent gets the terminal, and ANTHROPIC_BASE_URL, OPENAI_BASE_URL,
GOOGLE_GEMINI_BASE_URL and Amazon Bedrock's variables pointed at the sidecar;
values that they had become the upstreams. The current directory is checkpointed
at every step, under a new run id. The store and the log are in
~/.local/state/agent-sidecar unless flags say otherwise.

These agents need no set-up: ` + strings.Join(agents.Names(), ", ") + `.
Their conversation is saved too, and with --restore the same command resumes it.
If their settings in the workspace name a server, the agent is not started:
--trust-workspace-settings accepts that server, and --upstream overrides it.

A headless one is resumed after an outage, a crash, a hang or an early exit,
within --max-wait, --max-restarts and --max-idle.

The exit code is the agent's. A 0 becomes 11 if a headless agent's task was not
done, and 3 or 4 if its work was not saved.`,
		Example: `  sidecar run -- claude
  sidecar run --store s3://bucket --run-id "$JOB_ID" --restore -- codex exec "Fix the build"
  sidecar run --from 20260102-150405-abcdef@12 -- claude -p "Try it without the cache"`,
		Args: needAgent,
	}
	cmd.Flags().SetInterspersed(false)
	restore := cmd.Flags().Bool("restore", false, "carry on from the checkpoint of --run-id, if it has one")
	unsaved := cmd.Flags().Bool("no-checkpoints", false, "only proxy, and save nothing")
	agent := bindAgentFlags(cmd)
	defaults := config.Default()
	defaults.Listen, defaults.AdminListen, defaults.LogFormat = "127.0.0.1:0", "127.0.0.1:0", "text"
	settings := config.Bind(cmd.Flags(), defaults)
	cmd.RunE = func(_ *cobra.Command, argv []string) error {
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
		if err := supervise.Find(argv[0]); err != nil && (!*restore || !strings.Contains(argv[0], "/")) {
			return err
		}
		return agent.launch(argv, environ, func(command *agents.Launch) error {
			ownStore := cfg.Store == ""
			cleanup, err := launch.Local(&cfg, environ, !*unsaved)
			defer cleanup()
			if err == nil {
				err = cfg.CheckCheckpoints()
			}
			if errors.Is(err, config.ErrInsideWorkspace) && !cfg.IsSet("workspace") {
				return usageError{fmt.Errorf("%s holds the sidecar's own files, so it cannot be the workspace; "+
					"change to your project's directory, or give --workspace or --no-checkpoints", cfg.Workspace)}
			} else if err != nil {
				return err
			}
			if err := launch.FitConfig(&cfg, command); err != nil {
				return usageError{err}
			}
			launch.AddGitLabels(&cfg, environ)
			return supervise.Run(command, supervise.RunOptions{Config: &cfg, Environ: environ, Restore: *restore, OwnStore: ownStore, StartServer: startServer})
		})
	}
	return asInit(cmd)
}

// asInit lets cmd be a container's first process.
func asInit(cmd *cobra.Command) *cobra.Command {
	work := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		if err := supervise.BeInit(); err != nil {
			return err
		}
		return work(cmd, argv)
	}
	return cmd
}

func needAgent(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("name the agent to run, as in: %s -- claude", cmd.CommandPath())
	}
	return nil
}

// agentFlags are those that run and wrap share.
type agentFlags struct {
	name  string
	trust bool
}

func bindAgentFlags(cmd *cobra.Command) *agentFlags {
	f := new(agentFlags)
	cmd.Flags().StringVar(&f.name, "agent", "", fmt.Sprintf("`name` of the agent, if the command's does not tell: %s or %s",
		strings.Join(agents.Names(), ", "), agents.NoAgent))
	cmd.Flags().BoolVar(&f.trust, agents.TrustFlag, false, "let the agent's settings in the workspace name the server that gets your key")
	return f
}

// launch reads the agent's command, and gives it to lookAfter.
func (f *agentFlags) launch(argv, environ []string, lookAfter func(*agents.Launch) error) error {
	place, err := launch.Here(environ)
	if err != nil {
		return err
	}
	command, err := agents.New(f.name, argv, place)
	if err != nil {
		return usageError{fmt.Errorf("--agent: %w", err)}
	}
	defer command.Close()
	command.TrustWorkspace = f.trust
	if err := launch.ReadInput(command); err != nil {
		return err
	}
	if err = lookAfter(command); errors.Is(err, server.ErrUnsaved) {
		return loggedError{err}
	}
	return err
}
