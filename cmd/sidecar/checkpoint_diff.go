package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
)

type diffReport struct {
	// From is 0 for an empty workspace.
	From    uint64              `json:"from"`
	To      uint64              `json:"to"`
	Changes []checkpoint.Change `json:"changes"`
}

func checkpointDiffCommand() *cobra.Command {
	return onStore(&cobra.Command{
		Use:   "diff [FROM [TO]]",
		Short: "List the paths that differ between two generations",
		Long: `List the paths that differ between two generations: added, removed, modified, or
changed only in mode or time. TO is by default the newest, and FROM the one before it.`,
		Args: cobra.MaximumNArgs(2),
	}, []string{"run_id"}, nil, func(ctx context.Context, call *storeCall) error {
		report, err := diffRange(ctx, call)
		if err != nil {
			return err
		}
		if report.Changes, err = call.run.Diff(ctx, report.From, report.To); err != nil {
			return err
		}
		return printResult(call, report, func(w io.Writer) {
			for _, c := range report.Changes {
				fmt.Fprintf(w, "%-8s  %s\n", c.Change, pathText(c.Path+slashIfDir(c.Type)))
			}
			from := "an empty workspace"
			if report.From != 0 {
				from = fmt.Sprint("generation ", report.From)
			}
			fmt.Fprintf(w, "%s from %s to generation %d.\n", countText(len(report.Changes), "change"), from, report.To)
		})
	})
}

func diffRange(ctx context.Context, call *storeCall) (report diffReport, err error) {
	if len(call.args) == 0 {
		generations, err := call.run.Generations(ctx)
		for _, g := range generations {
			report.From, report.To = report.To, g.Number
		}
		return report, err
	}
	var ends [2]generationNumber
	for i, arg := range call.args {
		if err := ends[i].Set(arg); err != nil {
			return report, usageError{fmt.Errorf("%q: %w", arg, err)}
		}
	}
	from, err := call.run.Generation(ctx, uint64(ends[0]))
	if err != nil {
		return report, err
	}
	to, err := call.run.Generation(ctx, uint64(ends[1]))
	return diffReport{From: from.Number, To: to.Number}, err
}
