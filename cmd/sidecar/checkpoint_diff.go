package main

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/report"
)

type diffReport struct {
	// From is 0 for an empty workspace.
	From    uint64              `json:"from"`
	To      uint64              `json:"to"`
	Changes []checkpoint.Change `json:"changes"`
	// Patches is there only with --patch.
	Patches []report.Patch `json:"patches,omitempty"`
}

func checkpointDiffCommand() *cobra.Command {
	var patch, secrets bool
	cmd := onStore(&cobra.Command{
		Use:   "diff [FROM [TO]]",
		Short: "List the paths that differ between two generations",
		Long: `List the paths that differ between two generations: added, removed, modified, or
changed only in mode or time. TO is by default the newest, and FROM the one before it.`,
		Args: cobra.MaximumNArgs(2),
	}, []string{"run_id"}, nil, func(ctx context.Context, call *storeCall) error {
		diff, err := diffRange(ctx, call)
		if err != nil {
			return err
		}
		if diff.Changes, err = call.run.Diff(ctx, diff.From, diff.To); err != nil {
			return err
		}
		if patch {
			differ, err := report.NewDiffer(ctx, call.run, call.view(secrets), diff.From, diff.To)
			if err != nil {
				return err
			}
			return printPatches(ctx, call, diff, differ)
		}
		return printResult(call, diff, func(w io.Writer) {
			for _, c := range diff.Changes {
				fmt.Fprintf(w, "%-8s  %s\n", c.Change, plain.Path(c.Path+slashIfDir(c.Type)))
			}
			from := "an empty workspace"
			if diff.From != 0 {
				from = fmt.Sprint("generation ", diff.From)
			}
			fmt.Fprintf(w, "%s from %s to generation %d.\n", plain.Count(len(diff.Changes), "change"), from, diff.To)
		})
	})
	cmd.Flags().BoolVarP(&patch, "patch", "p", false, "print a unified diff of the files")
	addSecretsFlag(cmd, &secrets)
	return cmd
}

func printPatches(ctx context.Context, call *storeCall, diff diffReport, differ report.Differ) error {
	out := bufio.NewWriter(call.stdout)
	for _, c := range diff.Changes {
		if c.Type == "dir" || c.Change == "time" {
			continue
		}
		patch, err := differ.Patch(ctx, diff.From, diff.To, report.Change{Path: c.Path, Change: c.Change})
		if err != nil {
			return err
		}
		// Text goes out file by file, since the diff of a whole workspace can be large.
		if call.json {
			diff.Patches = append(diff.Patches, patch)
		} else {
			patch.WriteText(out)
		}
	}
	if call.json {
		return printResult(call, diff, nil)
	}
	return out.Flush()
}

func diffRange(ctx context.Context, call *storeCall) (diff diffReport, err error) {
	if len(call.args) == 0 {
		generations, err := call.run.Generations(ctx)
		for _, g := range generations {
			diff.From, diff.To = diff.To, g.Number
		}
		return diff, err
	}
	var ends [2]generationNumber
	for i, arg := range call.args {
		if err := ends[i].Set(arg); err != nil {
			return diff, usageError{fmt.Errorf("%q: %w", arg, err)}
		}
	}
	from, err := call.run.Generation(ctx, uint64(ends[0]))
	if err != nil {
		return diff, err
	}
	to, err := call.run.Generation(ctx, uint64(ends[1]))
	return diffReport{From: from.Number, To: to.Number}, err
}
