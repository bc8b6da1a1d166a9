package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/internal/plain"
)

func checkpointListCommand() *cobra.Command {
	var generation generationNumber
	var files, leftOut bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List a run's generations, or the paths of one",
		Long: `List a run's generations, oldest first, or the paths of one.

A generation is clean if no tool ran and no file moved while the workspace was
read, and partial if some path could not be read. A pinned one is never pruned.`,
		Args: cobra.NoArgs,
	}
	onStore(cmd, []string{"run_id"}, nil, func(ctx context.Context, call *storeCall) error {
		if files || leftOut || cmd.Flags().Changed("generation") {
			return listEntries(ctx, call, uint64(generation), files || !leftOut, leftOut)
		}
		generations, err := call.run.Generations(ctx)
		if len(generations) == 0 {
			return err
		}
		pinned, pinErr := maintain.Pinned(ctx, call.run)
		return cmp.Or(printResult(call, generations, func(w io.Writer) { printGenerations(w, generations, pinned) }), err, pinErr)
	})
	cmd.Flags().BoolVar(&files, "files", false, "list the paths that a generation holds")
	cmd.Flags().BoolVar(&leftOut, "left-out", false, "list the paths that a generation left out, and why")
	cmd.Flags().Var(&generation, "generation", "list the paths of this generation, and not of the newest")
	return cmd
}

func printGenerations(w io.Writer, generations []checkpoint.Generation, pinned []uint64) {
	table := plain.Table(w)
	fmt.Fprintln(table, "GENERATION\tTIME\tTRIGGER\tSTATE\tFILES\tSIZE\tTRACE")
	for _, g := range generations {
		state := []string{"unclean"}
		if g.Clean {
			state[0] = "clean"
		}
		state = appendIf(state, g.Forced, "forced")
		state = appendIf(state, g.Unstable > 0, "unstable")
		state = appendIf(state, g.Partial(), "partial")
		state = appendIf(state, slices.Contains(pinned, g.Number), "pinned")
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\t%s\t%s\n", g.Number, plain.Time(g.Time), plain.Clip(string(g.Trigger), 32),
			strings.Join(state, ","), humanize.Comma(g.Files), plain.Bytes(g.Bytes), cmp.Or(plain.Clip(g.TraceID, 32), "-"))
	}
	table.Flush()
}

func appendIf(list []string, condition bool, word string) []string {
	if condition {
		return append(list, word)
	}
	return list
}

func listEntries(ctx context.Context, call *storeCall, generation uint64, saved, leftOut bool) error {
	entries, err := call.run.Entries(ctx, generation)
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e checkpoint.Entry) bool {
		return (e.Reason == "" && !saved) || (e.Reason != "" && !leftOut)
	})
	return printResult(call, entries, func(w io.Writer) {
		for _, e := range entries {
			if e.Reason != "" {
				fmt.Fprintf(w, "%-11s  %s\n", e.Reason, plain.Path(e.Path))
				continue
			}
			words := appendIf([]string{plain.Path(e.Path + slashIfDir(e.Type))}, e.Target != "", "-> "+plain.Path(e.Target))
			words = appendIf(appendIf(words, e.Unstable, "(unstable)"), e.Unreadable, "(unreadable; its last good content)")
			fmt.Fprintf(w, "%04o  %10d  %s  %s\n", e.Mode, e.Size, plain.Time(e.ModTime), strings.Join(words, " "))
		}
	})
}

func slashIfDir(entryType string) string {
	if entryType == "dir" {
		return "/"
	}
	return ""
}
