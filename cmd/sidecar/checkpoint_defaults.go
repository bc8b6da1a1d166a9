package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run"
)

const (
	// readsOnly marks a command that loses nothing, and so may choose its run.
	readsOnly = "reads-only"

	defaultsHelp = `Without --store it uses the store of 'sidecar run', and without a run's id the
newest run of the current directory.`
)

// withDefaults gives a command that only reads the defaults that defaultsHelp describes.
func withDefaults(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{readsOnly: "true"}
	cmd.Long = cmp.Or(cmd.Long, cmd.Short+".") + "\n\n" + defaultsHelp
	return cmd
}

// takesRun lets a command's one argument stand for --run-id.
func takesRun(cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return nil
		case len(args) > 1 || cmd.Flags().Changed("run-id"):
			return fmt.Errorf("name one run, as in: %s RUN", cmd.CommandPath())
		}
		return cmd.Flags().Set("run-id", args[0])
	}
	return cmd
}

// newestRun finds the run that the user most likely means.
func (c *storeCall) newestRun(ctx context.Context) (*checkpoint.Run, error) {
	newest, err := run.Newest(ctx, c.store, cmp.Or(c.cfg.Workspace, "."))
	switch {
	case err == nil:
		c.cfg.RunID = newest.ID()
		return newest, nil
	case !errors.Is(err, checkpoint.ErrNotFound), errors.Is(err, checkpoint.ErrKey):
		return nil, err
	case c.cfg.IsSet("store"):
		return nil, fmt.Errorf("%w\n'sidecar checkpoint runs' lists the runs", c.cfg.Require("run_id"))
	}
	return nil, usageError{fmt.Errorf("%w\nstart one with 'sidecar run -- AGENT', or give --store and --run-id; 'sidecar checkpoint runs' lists the runs", err)}
}
