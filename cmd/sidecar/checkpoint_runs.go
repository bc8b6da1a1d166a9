package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
)

func checkpointRunsCommand() *cobra.Command {
	return onStore(&cobra.Command{
		Use:   "runs",
		Short: "List the runs in a store",
		Args:  cobra.NoArgs,
	}, nil, nil, func(ctx context.Context, call *storeCall) error {
		runs, err := call.store.Runs(ctx)
		if err != nil {
			return err
		}
		return printResult(call, runs, func(w io.Writer) {
			if len(runs) == 0 {
				fmt.Fprintf(w, "There are no runs in %s.\n", pathText(call.store.String()))
				return
			}
			printRuns(w, runs)
		})
	})
}

func printRuns(w io.Writer, runs []checkpoint.RunInfo) {
	table := newTable(w)
	fmt.Fprintln(table, "RUN\tGENERATIONS\tNEWEST\tLAST ACTIVE\tSTORED")
	for _, r := range runs {
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\n", r.ID, r.Generations, r.Newest, timeText(r.LastActive), bytesText(r.StoredBytes))
	}
	table.Flush()
}
