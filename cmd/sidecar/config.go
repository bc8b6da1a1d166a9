package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/secret"
	"agent-sidecar/internal/server"
	"agent-sidecar/proxy"
)

func configCommand() *cobra.Command {
	check := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check the settings that serve would use",
		Long: `Check the settings that serve would use: the file, SIDECAR_* variables and flags.
Each fault is named with its line, variable or flag. What serve would ignore,
or what may differ where it runs, is a warning. No network is used.`,
		Example: "  sidecar config check configs/sidecar.yaml",
		Args:    cobra.MaximumNArgs(1),
	}
	settings := config.Bind(check.Flags(), config.Default())
	check.RunE = func(cmd *cobra.Command, args []string) error {
		for _, file := range args {
			if err := cmd.Flags().Set("config", file); err != nil {
				return err
			}
		}
		cfg, err := settings.Load(os.Environ())
		if err != nil {
			return err
		}
		options, err := server.Preflight(&cfg, os.Environ())
		if err != nil {
			return err
		}
		for _, warning := range cfg.Warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "sidecar: warning:", plain.Line(warning))
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), describeConfig(&cfg, options))
		return err
	}
	cmd := &cobra.Command{Use: "config", Short: "Check a configuration"}
	cmd.AddCommand(check)
	return cmd
}

func describeConfig(cfg *config.Config, options proxy.Options) string {
	var b strings.Builder
	if len(cfg.Warnings) == 0 {
		b.WriteString("The configuration is valid.\n")
	} else {
		b.WriteString("The configuration has no errors, but see the warnings.\n")
	}
	for _, line := range cfg.Changes() {
		fmt.Fprintf(&b, "  %s\n", line)
	}
	b.WriteString("Routes:\n")
	for _, route := range options.Routes {
		fmt.Fprintf(&b, "  http://%s%s -> %s", cfg.Listen, route.Prefix, describeUpstream(route.Upstream))
		for _, fallback := range route.Fallbacks {
			fmt.Fprintf(&b, ", then %s", describeUpstream(fallback))
		}
		b.WriteString("\n")
	}
	switch err := cfg.Require(config.CheckpointKeys()...); {
	case !cfg.Checkpoints():
		b.WriteString("Checkpoints are off.\n")
	case err != nil:
		b.WriteString("Checkpoints need more before serve will start.\n")
	default:
		fmt.Fprintf(&b, "Checkpoints of %q go to %q as run %s.\n", cfg.Workspace, secret.StripURLs(cfg.Store), cfg.RunID)
	}
	return b.String()
}

func describeUpstream(u proxy.Upstream) string {
	if u.AWSSign {
		return secret.StripURLs(u.URL) + " (signed for " + cmp.Or(u.AWSRegion, proxy.AWSRegionOf(u.URL)) + ")"
	}
	return secret.StripURLs(u.URL)
}
