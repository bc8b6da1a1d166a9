package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
)

const maxGapsShown = 10

func checkpointRestoreCommand() *cobra.Command {
	var generation generationNumber
	var overwrite bool
	cmd := onStore(&cobra.Command{
		Use:   "restore [PATH...]",
		Short: "Write a generation, or some of its paths, into a directory",
		Long: `Write a generation, or some of its paths, into a directory. Every hash is checked,
and nothing that the generation lacks is deleted. If it is interrupted, run it again.

Paths count from the top of the workspace. What was saved under an extra root is
written back only if --extra-roots names that root.`,
		Example: `  sidecar checkpoint restore --workspace ./work --store s3://checkpoints --run-id fix-1234
  sidecar checkpoint restore --workspace ./work --store s3://checkpoints --run-id fix-1234 --generation 7 --overwrite src/main.go`,
	}, []string{"run_id", "workspace"}, []string{"state_dir", "extra_roots"}, func(ctx context.Context, call *storeCall) error {
		began := time.Now()
		progress, erase := progressBar(call.stderr, "Restoring")
		result, err := call.run.Restore(ctx, checkpoint.RestoreOptions{
			Workspace: call.cfg.Workspace, Generation: uint64(generation), StateDir: call.stateDir(),
			ExtraRoots: call.cfg.ExtraRoots, Paths: call.args, Overwrite: overwrite, Progress: progress,
		})
		erase()
		if errors.Is(err, checkpoint.ErrNotEmpty) {
			return fmt.Errorf("%w; choose an empty directory, or give --overwrite", err)
		} else if err != nil {
			return err
		}
		for _, root := range result.SkippedRoots {
			call.warnf("what was saved under %s is not restored; name it in --extra-roots to allow that", plain.Path(root))
		}
		g := result.Generation
		if g.Partial() {
			call.warnf("generation %d is partial: %s could not be read when it was saved", g.Number, plain.Count(g.Unreadable, "path"))
		}
		for _, gap := range result.Missing[:min(len(result.Missing), maxGapsShown)] {
			call.warnf("not restored as it was: %s (%s)", plain.Path(gap.Path), gap.Reason)
		}
		if more := result.MissingCount - maxGapsShown; more > 0 {
			call.warnf("nor were %s; see 'sidecar checkpoint list --left-out'", plain.Count(more, "other path"))
		}
		return printResult(call, result, func(w io.Writer) {
			verb := "Restored"
			if result.Resumed {
				verb = "Finished restoring"
			}
			fmt.Fprintf(w, "%s generation %d of run %s to %s: %s, %s, in %s.\n", verb, g.Number, call.run.ID(),
				plain.Path(call.cfg.Workspace), plain.Count(result.Files, "file"), plain.Bytes(result.Bytes), plain.Duration(time.Since(began)))
		})
	})
	cmd.Flags().Var(&generation, "generation", "the generation to restore (default the newest)")
	cmd.Flags().BoolVar(&overwrite, "overwrite", false, "restore into a directory that holds files, replacing those with the same paths")
	return cmd
}
