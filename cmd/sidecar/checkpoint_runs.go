package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/report"
)

// A runLine is what the store and the journal say of one run.
type runLine struct {
	checkpoint.RunInfo
	State   report.State `json:"state"`
	Reason  string       `json:"reason"`
	Steps   int          `json:"steps"`
	Command []string     `json:"command"`
	// Workspace is empty for a run without a journal.
	Workspace string `json:"workspace"`
	report.Usage
}

func checkpointRunsCommand() *cobra.Command {
	var since sinceTime
	cmd := onStore(&cobra.Command{
		Use:         "runs",
		Short:       "List the runs in a store",
		Long:        "List the runs in a store: by default, that of 'sidecar run'.",
		Annotations: map[string]string{readsOnly: "true"},
		Args:        cobra.NoArgs,
	}, nil, []string{"prices"}, func(ctx context.Context, call *storeCall) error {
		runs, err := call.store.Runs(ctx)
		if err != nil {
			return err
		}
		runs = slices.DeleteFunc(runs, func(r checkpoint.RunInfo) bool {
			return !r.Live && r.LastActive.Before(since.Time) && r.LastBeat.Before(since.Time)
		})
		lines, unread := summarize(ctx, call, runs)
		return cmp.Or(printResult(call, lines, func(w io.Writer) {
			switch {
			case len(lines) > 0:
				printRunLines(w, lines)
			case since.IsZero():
				fmt.Fprintf(w, "There are no runs in %s.\n", plain.Path(call.store.String()))
			default:
				fmt.Fprintf(w, "No run in %s has been active since %s.\n", plain.Path(call.store.String()), plain.Time(since.Time))
			}
		}), unread)
	})
	cmd.Flags().Var(&since, "since", "list only the runs active since this time: 90m, 24h, 7d, or a date such as 2026-12-01")
	return cmd
}

// summarize returns a line for every run, and the errors of those whose journal could not be read.
func summarize(ctx context.Context, call *storeCall, runs []checkpoint.RunInfo) ([]runLine, error) {
	lines, errs, view := make([]runLine, len(runs)), make([]error, len(runs)), call.view(false)
	var group errgroup.Group
	group.SetLimit(4)
	for i, info := range runs {
		group.Go(func() error {
			var s report.Summary
			run, err := call.store.Run(info.ID)
			if err == nil {
				s, err = report.Summarize(ctx, run, info, view)
			}
			if err != nil {
				errs[i] = fmt.Errorf("run %q: %w", info.ID, err)
			}
			lines[i] = runLine{info, s.State, s.Reason, s.StepCount, s.Command, s.Workspace, s.Usage}
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return lines, errors.Join(errs...)
}

// printRunLines keeps the columns of printRuns in their places, for scripts that cut them out.
func printRunLines(w io.Writer, lines []runLine) {
	table := plain.Table(w)
	fmt.Fprintln(table, runColumns+"\tSTATE\tSTEPS\tCOST\tCOMMAND")
	for _, r := range lines {
		steps := "-"
		if r.Workspace != "" {
			steps = strconv.Itoa(r.Steps)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", runCells(r.RunInfo), cmp.Or(r.State, "unknown"), steps, r.ShortCost(), cmp.Or(plain.Clip(report.CommandText(r.Command), 60), "-"))
	}
	table.Flush()
}

const runColumns = "RUN\tGENERATIONS\tNEWEST\tLAST ACTIVE\tSTORED"

func runCells(r checkpoint.RunInfo) string {
	return fmt.Sprintf("%s\t%d\t%d\t%s\t%s", r.ID, r.Generations, r.Newest, plain.Time(r.LastActive), plain.Bytes(r.StoredBytes))
}

func printRuns(w io.Writer, runs []checkpoint.RunInfo) {
	table := plain.Table(w)
	fmt.Fprintln(table, runColumns)
	for _, r := range runs {
		fmt.Fprintln(table, runCells(r))
	}
	table.Flush()
}

// sinceTime is a flag for a time in the past: how long ago, or a date.
type sinceTime struct{ time.Time }

func (s *sinceTime) Set(text string) (err error) {
	text = strings.TrimSpace(text)
	for _, layout := range []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02 15:04"} {
		if s.Time, err = time.Parse(layout, text); err == nil {
			return nil
		}
	}
	ago, ok := parseSpan(text)
	if !ok {
		return errors.New("want how long ago, such as 90m, 24h or 7d, or a time in UTC, such as 2026-12-01 or 2026-12-01T09:00:00Z")
	}
	s.Time = time.Now().Add(-ago)
	return nil
}

func (*sinceTime) String() string { return "" }
func (*sinceTime) Type() string   { return "time" }
