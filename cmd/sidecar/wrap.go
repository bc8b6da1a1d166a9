package main

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/supervise"
)

func wrapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wrap [flags] -- AGENT [ARG...]",
		Short: "Be an agent's entry point in a pod, beside 'sidecar serve'",
		Long: `Be an agent's entry point in a pod, beside 'sidecar serve'.

It points the agent at the sidecar, which is at SIDECAR_URL or else on its usual
port, and gives it the agent's transcript for each checkpoint. In a new pod the
same command resumes the conversation, with a note of what was interrupted.

The exit code is the agent's. It is 143 after SIGTERM, so that a Job is not
complete half done, and 3 if the agent succeeded and its work could not be stored.`,
		Example: `  /var/lib/sidecar/agent/sidecar wrap -- claude -p "$TASK"   # put there by 'serve --install-wrapper'`,
		Args:    needAgent,
	}
	cmd.Flags().SetInterspersed(false)
	agent := bindAgentFlags(cmd)
	dir := cmd.Flags().String("agent-dir", string(launch.FindAgentDir()), "the `directory` agent of the sidecar's state directory, as it is mounted here")
	grace := cmd.Flags().Duration("grace", 25*time.Second, "`time` that the agent gets after SIGTERM, before it is killed")
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		if err := supervise.Find(argv[0]); err != nil {
			return err
		}
		command, err := agent.command(argv, os.Environ())
		if err != nil {
			return err
		}
		defer command.Close()
		url := strings.TrimRight(cmp.Or(os.Getenv("SIDECAR_URL"), config.LocalURL(config.Default().Listen)), "/")
		return supervise.Wrap(supervise.WrapOptions{Command: command, URL: url, Dir: handoff.AgentDir(*dir), Grace: *grace, Stderr: cmd.ErrOrStderr()})
	}
	return cmd
}
