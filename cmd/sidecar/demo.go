package main

import (
	"os"
	"os/signal"

	"github.com/spf13/cobra"

	"agent-sidecar/internal/demo"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch an answer be cut and recovered, and a workspace be wiped and restored",
		Long: `Run the real server against a built-in flaky model, on loopback and in a
temporary directory. It needs no key and takes about five seconds.

With SENTRY_DSN or OTEL_EXPORTER_OTLP_ENDPOINT set, its telemetry goes there.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
			defer stop()
			return demo.Run(ctx, cmd.OutOrStdout(), buildVersion())
		},
	}
}
