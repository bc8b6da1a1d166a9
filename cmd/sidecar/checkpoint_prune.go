package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/internal/plain"
)

func checkpointPruneCommand() *cobra.Command {
	var opts maintain.PruneOptions
	var pin generationNumber
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove old generations, and the data that only they used",
		Long: `Remove old generations, and the data that only they used. A sidecar does this by
itself. These always stay: the first generation, the newest, the one that a starting
pod would restore, and the pinned ones, such as that before a mass deletion.

Unused data is first marked, and deleted by a pass at least an hour later. That
makes it safe beside a save or a restore.`,
		Args: cobra.NoArgs,
	}
	onStore(cmd, []string{"run_id"}, []string{"keep_last", "keep_hourly"}, func(ctx context.Context, call *storeCall) error {
		if _, err := call.run.Info(ctx); err != nil {
			return err
		}
		if keep := cmd.Flags().Changed("pin"); keep || cmd.Flags().Changed("unpin") {
			return changePin(ctx, call, uint64(pin), keep)
		}
		opts.Retention = call.cfg.Retention()
		result, err := maintain.Prune(ctx, call.run, opts)
		if err != nil {
			return err
		}
		return printResult(call, result, func(w io.Writer) {
			format := "Removed %s and kept %d. Deleted %s of unused data.\n"
			if opts.DryRun {
				format = "Would remove %s and keep %d. Would delete %s of unused data.\n"
			}
			fmt.Fprintf(w, format, plain.Count(len(result.Removed), "generation"), result.Kept, plain.Bytes(result.BytesDeleted))
			if result.BytesMarked > 0 {
				fmt.Fprintf(w, "Another %s can go an hour after it is marked, or at once with --now.\n", plain.Bytes(result.BytesMarked))
			}
		})
	})
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "change nothing, and say what would be done")
	cmd.Flags().BoolVar(&opts.Now, "now", false, "delete unused data at once; safe only while nothing saves to the run or restores from it")
	cmd.Flags().Var(&pin, "pin", "prune nothing, and keep this generation from now on")
	cmd.Flags().Var(&pin, "unpin", "prune nothing, and leave this generation to retention again")
	cmd.MarkFlagsMutuallyExclusive("pin", "unpin", "dry-run")
	return cmd
}

func changePin(ctx context.Context, call *storeCall, generation uint64, keep bool) error {
	change := maintain.Unpin
	if keep {
		change = maintain.Pin
	}
	if err := change(ctx, call.run, generation); err != nil {
		return err
	}
	pinned, err := maintain.Pinned(ctx, call.run)
	if err != nil {
		return err
	}
	return printResult(call, pinned, func(w io.Writer) { fmt.Fprintf(w, "Pinned generations: %v.\n", pinned) })
}
