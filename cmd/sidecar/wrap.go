package main

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/handoff"
	"agent-sidecar/internal/server"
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

A headless agent is resumed after an outage, a crash, a hang or an early exit.
The sidecar's settings bound that, unless the flags below are given here.

The exit code is the agent's. It is 143 after SIGTERM, so that a Job is not
complete half done. A 0 becomes 11 if a headless agent's task was not done, and
3 if its work could not be stored.`,
		Example: `  /var/lib/sidecar/agent/sidecar wrap -- claude -p "$TASK"   # put there by 'serve --install-wrapper'`,
		Args:    needAgent,
	}
	cmd.Flags().SetInterspersed(false)
	agent := bindAgentFlags(cmd)
	dir := cmd.Flags().String("agent-dir", string(handoff.FindAgentDir()), "the `directory` agent of the sidecar's state directory, as it is mounted here")
	grace := cmd.Flags().Duration("grace", 25*time.Second, "`time` that the agent gets after SIGTERM, before it is killed")
	return asInit(withSettings(cmd, func(cfg *config.Config, argv []string) error {
		if err := supervise.Find(argv[0]); err != nil {
			return err
		}
		url := strings.TrimRight(cmp.Or(os.Getenv("SIDECAR_URL"), config.LocalURL(config.Default().Listen)), "/")
		patience := server.PatienceOf(cfg)
		if !cfg.IsSet("max_wait") {
			patience.Wait = -1
		}
		if !cfg.IsSet("max_restarts") {
			patience.Restarts = -1
		}
		if !cfg.IsSet("max_idle") {
			patience.Idle = -1
		}
		return agent.launch(argv, os.Environ(), func(command *agents.Launch) error {
			return supervise.Wrap(command, supervise.WrapOptions{Sidecar: server.Client(url), Dir: handoff.AgentDir(*dir), Grace: *grace, Patience: patience})
		})
	}, "max_wait", "max_restarts", "max_idle", "max_run_time"))
}
