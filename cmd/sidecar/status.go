package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/launch"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/status"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [RUN]",
		Short: "Show what a running sidecar is doing",
		Long: `Show what a running sidecar is doing: its upstreams, the streams in flight,
recent recoveries, and how much work a crash would lose.

It finds a live 'sidecar run' by itself: the one of this directory, if there are
several. Otherwise it asks the admin port, and exits with 1 if no sidecar answers.`,
		Example: `  sidecar status
  kubectl exec POD -c agent-sidecar -- sidecar status --json`,
		Args: cobra.MaximumNArgs(1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print the whole document as JSON")
	return withSettings(cmd, func(cfg *config.Config, args []string) error {
		address, err := adminAddress(cfg, args)
		if err != nil {
			return err
		}
		doc, err := status.Fetch(cmd.Context(), config.LocalURL(address))
		if len(args) > 0 && (err != nil && !cfg.IsSet("admin_listen") || err == nil && doc.RunID != args[0]) {
			return fmt.Errorf("run %s is not live here; 'sidecar report %[1]s' tells how it stands", plain.Path(args[0]))
		}
		if err != nil {
			return err
		}
		if *asJSON {
			return doc.WriteJSON(cmd.OutOrStdout())
		}
		return doc.WriteText(cmd.OutOrStdout())
	}, "admin_listen")
}

// adminAddress returns that of the live run which the user means, or else the configured one.
func adminAddress(cfg *config.Config, named []string) (string, error) {
	if cfg.IsSet("admin_listen") && len(named) == 0 {
		return cfg.AdminListen, nil
	}
	runs := slices.DeleteFunc(launch.LiveRuns(os.Environ()), func(r launch.LiveRun) bool { return len(named) > 0 && r.ID != named[0] })
	here := slices.DeleteFunc(slices.Clone(runs), func(r launch.LiveRun) bool { return !strings.HasPrefix(run.RealPath(".")+"/", r.Dir+"/") })
	if len(here) > 0 {
		runs = here
	}
	if len(runs) == 0 {
		return cfg.AdminListen, nil
	} else if len(runs) == 1 {
		return runs[0].Admin, nil
	}
	var list strings.Builder
	for _, r := range runs {
		fmt.Fprintf(&list, "\n  sidecar status %s    (in %s)", r.ID, plain.Path(r.Dir))
	}
	return "", usageError{fmt.Errorf("several runs are live; name one:%s", &list)}
}
