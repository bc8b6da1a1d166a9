package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
)

func checkpointVerifyCommand() *cobra.Command {
	var generation generationNumber
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Fetch all of a run's data, and check it against its hashes",
		Args:  cobra.NoArgs,
	}
	onStore(cmd, []string{"run_id"}, nil, func(ctx context.Context, call *storeCall) error {
		if cmd.Flags().Changed("generation") {
			g, err := call.run.Generation(ctx, uint64(generation))
			if err != nil {
				return err
			}
			generation = generationNumber(g.Number)
		}
		progress, erase := progressBar(call.stderr, "Verifying")
		result, err := maintain.Verify(ctx, call.run, uint64(generation), progress)
		erase()
		if err != nil && !errors.Is(err, checkpoint.ErrDamaged) {
			return err
		}
		if len(result.Problems) > result.JournalProblems {
			err = fmt.Errorf("%w\nif the workspace still exists, 'sidecar checkpoint create --reupload' makes a whole generation", err)
		}
		if gap, gapErr := journalGap(ctx, call.run); gap != "" && generation == 0 && result.JournalProblems == 0 {
			result.Problems, err = append(result.Problems, gap), cmp.Or(err, fmt.Errorf("%w: %s", checkpoint.ErrDamaged, gap))
		} else if err == nil {
			err = gapErr
		}
		return cmp.Or(printResult(call, result, func(w io.Writer) {
			for _, problem := range result.Problems {
				fmt.Fprintln(w, plain.Line(problem))
			}
			fmt.Fprintf(w, "Checked %s in %s: %s whole, %d damaged.\n", plain.Bytes(result.Bytes), plain.Count(result.Packs, "pack"),
				plain.Count(len(result.Intact), "generation"), len(result.Damaged))
			if len(result.Problems) > 0 && len(result.Intact) > 0 {
				fmt.Fprintf(w, "The newest whole generation is %d.\n", result.Intact[len(result.Intact)-1])
			}
		}), err)
	})
	cmd.Flags().Var(&generation, "generation", "check only this generation")
	return cmd
}

// journalGap says what a journal lacks although each of its objects is whole.
func journalGap(ctx context.Context, stored *checkpoint.Run) (string, error) {
	info, err := stored.Info(ctx)
	if err != nil || !info.Claimed {
		return "", err
	}
	history, err := run.Load(ctx, stored, new(price.List))
	if err == nil && !info.Live {
		err = history.Foresee(ctx, stored)
	}
	if err != nil {
		return "", err
	}
	return history.Damage(), nil
}
