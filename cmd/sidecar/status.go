package main

import (
	"github.com/spf13/cobra"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/status"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what a running sidecar is doing",
		Long: `Show what a running sidecar is doing: its upstreams, the streams in flight,
recent recoveries, and how much work a crash would lose.

It reads /status on the admin port, and exits with 1 if no sidecar answers.`,
		Example: `  sidecar status
  kubectl exec POD -c agent-sidecar -- sidecar status --json`,
		Args: cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print the whole document as JSON")
	return withSettings(cmd, func(cfg *config.Config, _ []string) error {
		doc, err := status.Fetch(cmd.Context(), config.LocalURL(cfg.AdminListen))
		if err != nil {
			return err
		}
		if *asJSON {
			return doc.WriteJSON(cmd.OutOrStdout())
		}
		return doc.WriteText(cmd.OutOrStdout())
	}, "admin_listen")
}
