// Command sidecar keeps an AI agent's model streams whole and its workspace safe.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/server"
	"agent-sidecar/internal/supervise"
)

const (
	exitFailure = 1
	exitUsage   = 2
	exitUnsaved = 3
	exitFenced  = 4

	exitNotFound = 5
	exitDamaged  = 6
	exitNotEmpty = 7
	exitTooLarge = 8
	exitPartial  = 9
	exitKey      = 10
)

const rootHelp = `Point an AI agent's model base URL at the sidecar. It retries or resumes a
model stream that breaks, explains each failure in logs, Sentry and
OpenTelemetry, and checkpoints the agent's workspace so that a new pod carries on.

Exit codes:
  0  success; for serve, all of the agent's work is in the store
  1  failure
  2  bad flag, argument or configuration
  3  the sidecar stopped with work that is not in the store
  4  a newer pod has taken over the run
` + checkpointExitCodes + `
 11  the agent said 0, and its task was not done
'sidecar run' exits with the agent's own code, unless that is 0.`

// usageError is a mistake on the command line.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// loggedError has been reported already, so that a line of plain text would only spoil a JSON log.
type loggedError struct{ error }

func (e loggedError) Unwrap() error { return e.error }

// exitCode is the one place where errors become exit codes. rootHelp lists them.
func exitCode(err error) int {
	var usage usageError
	var setting *config.Error
	var agent *supervise.ExitError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &agent):
		return agent.Code
	case errors.Is(err, checkpoint.ErrKey):
		return exitKey
	case errors.As(err, &usage), errors.As(err, new(supervise.UsageError)), errors.As(err, &setting):
		return exitUsage
	case errors.Is(err, checkpoint.ErrFenced):
		return exitFenced
	case errors.Is(err, server.ErrUnsaved):
		return exitUnsaved
	case errors.Is(err, checkpoint.ErrInvalid):
		return exitUsage
	case errors.Is(err, checkpoint.ErrNotFound):
		return exitNotFound
	case errors.Is(err, checkpoint.ErrDamaged):
		return exitDamaged
	case errors.Is(err, checkpoint.ErrNotEmpty):
		return exitNotEmpty
	case errors.Is(err, checkpoint.ErrTooLarge):
		return exitTooLarge
	case errors.Is(err, errPartial):
		return exitPartial
	}
	return exitFailure
}

// withSettings gives cmd a flag for each of the keys, or for every setting, and makes it call run with them loaded.
func withSettings(cmd *cobra.Command, run func(cfg *config.Config, args []string) error, keys ...string) *cobra.Command {
	loader := config.Bind(cmd.Flags(), config.Default(), keys...)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		cfg, err := loader.Load(os.Environ())
		if err != nil {
			return err
		}
		return run(&cfg, args)
	}
	return cmd
}

func rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:           "sidecar",
		Short:         "Keep an AI agent's model streams whole and its workspace safe",
		Long:          rootHelp,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		demoCommand(),
		serveCommand(),
		withShortHelp(runCommand()),
		undoCommand(), redoCommand(),
		wrapCommand(),
		reportCommand(),
		runsCommand(),
		checkpointCommand(),
		statusCommand(),
		healthCommand(),
		configCommand(),
		keygenCommand(),
		probeCommand(),
		versionCommand(),
	)
	return root
}

// execute runs the command line, and marks whatever fails before a command starts as a usage error.
func execute(ctx context.Context, root *cobra.Command) error {
	started := false
	var watch func(*cobra.Command)
	watch = func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return run(cmd, args)
			}
		} else if cmd.HasParent() && cmd.HasSubCommands() {
			// Left alone, a group answers a misspelt subcommand with its help and exit code 0.
			cmd.Args = cobra.NoArgs
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
		for _, child := range cmd.Commands() {
			watch(child)
		}
	}
	watch(root)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !started {
		return usageError{fmt.Errorf("%s\nsee '%s --help'", strings.Join(strings.Fields(err.Error()), " "), cmd.CommandPath())}
	}
	return err
}

func main() {
	log.SetOutput(io.Discard) // net/http writes stray bytes of an answer there
	err := execute(context.Background(), rootCommand())
	// An agent that was started has said for itself what went wrong.
	agent, isAgents := errors.AsType[*supervise.ExitError](err)
	if err != nil && !errors.As(err, new(loggedError)) && (!isAgents || agent.Err != nil) {
		for line := range strings.Lines(err.Error()) {
			fmt.Fprintln(os.Stderr, "sidecar:", plain.Line(strings.TrimSuffix(line, "\n")))
		}
	}
	os.Exit(exitCode(err))
}
