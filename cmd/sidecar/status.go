package main

import (
	"os"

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
	loader := config.Bind(cmd.Flags(), config.Default(), "admin_listen")
	asJSON := cmd.Flags().Bool("json", false, "print the whole document as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := loader.Load(os.Environ())
		if err != nil {
			return err
		}
		doc, err := status.Fetch(cmd.Context(), cfg.AdminListen)
		if err != nil {
			return err
		}
		if *asJSON {
			return doc.WriteJSON(cmd.OutOrStdout())
		}
		return doc.WriteText(cmd.OutOrStdout())
	}
	return cmd
}
