package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
)

func checkpointPruneCommand() *cobra.Command {
	var opts checkpoint.PruneOptions
	cmd := onStore(&cobra.Command{
		Use:   "prune",
		Short: "Remove old generations, and the data that only they used",
		Long: `Remove old generations, and the data that only they used. A sidecar does this by
itself. The newest generation always stays, as does the one that a starting pod
would restore.

Unused data is first marked, and deleted by a pass at least an hour later. That
makes it safe beside a save or a restore.`,
		Args: cobra.NoArgs,
	}, []string{"run_id"}, []string{"keep_last", "keep_hourly"}, func(ctx context.Context, call *storeCall) error {
		if _, err := call.run.Info(ctx); err != nil {
			return err
		}
		opts.Retention = call.cfg.Retention()
		result, err := call.run.Prune(ctx, opts)
		if err != nil {
			return err
		}
		return printResult(call, result, func(w io.Writer) {
			format := "Removed %s and kept %d. Deleted %s of unused data.\n"
			if opts.DryRun {
				format = "Would remove %s and keep %d. Would delete %s of unused data.\n"
			}
			fmt.Fprintf(w, format, countText(len(result.Removed), "generation"), result.Kept, bytesText(result.BytesDeleted))
			if result.BytesMarked > 0 {
				fmt.Fprintf(w, "Another %s can go an hour after it is marked, or at once with --now.\n", bytesText(result.BytesMarked))
			}
		})
	})
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "change nothing, and say what would be done")
	cmd.Flags().BoolVar(&opts.Now, "now", false, "delete unused data at once; safe only while nothing saves to the run or restores from it")
	return cmd
}
