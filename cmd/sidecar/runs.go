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

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/report"
	"agent-sidecar/internal/run/price"
)

func runsCommand() *cobra.Command {
	var since sinceTime
	var pairs []string
	var by string
	cmd := onStore(&cobra.Command{
		Use:   "runs",
		Short: "List runs with their state, cost and labels, or sum them",
		Long: `List the runs in a store, by default that of 'sidecar run', with their state,
cause, cost and labels. A cost with ~ is partly estimated. A run that cannot be
opened is always listed, as unreadable.`,
		Example: `  sidecar runs --since 7d --label repository=acme/shop
  sidecar runs --store s3://bucket --by team`,
		Annotations: map[string]string{readsOnly: "true"},
		Args:        cobra.NoArgs,
	}, nil, []string{"prices"}, func(ctx context.Context, call *storeCall) error {
		var wanted config.Labels
		if err := wanted.AddPairs(pairs); err != nil {
			return usageError{fmt.Errorf("--label: %w", err)}
		}
		if err := new(config.Labels).Add(by, ""); by != "" && err != nil {
			return usageError{fmt.Errorf("--by takes model, state, day or a label's key: %w", err)}
		}
		progress, erase := progressIn(call.stderr, "reading runs", humanize.Comma)
		rows, err := report.List(ctx, call.store, call.view(false).Prices, progress)
		if erase(); err != nil {
			return err
		}
		stored := len(rows)
		rows = slices.DeleteFunc(rows, func(r report.Row) bool {
			return r.State != report.Unreadable && (r.State != report.Running && r.Ended.Before(since.Time) || !wanted.AllIn(r.Labels))
		})
		switch {
		case len(rows) == 0 && !call.json:
			fmt.Fprintf(call.stdout, "No run matches; %s holds %s.\n", plain.Path(call.store.String()), plain.Count(stored, "run"))
			return nil
		case by == "":
			return printResult(call, rows, func(w io.Writer) { printRows(w, rows) })
		}
		sums := report.SumBy(rows, by)
		return printResult(call, sums, func(w io.Writer) { printSums(w, by, sums, rows) })
	})
	cmd.Flags().Var(&since, "since", "list only the runs active since this time: 90m, 24h, 7d, or a date such as 2026-12-01")
	cmd.Flags().StringArrayVar(&pairs, "label", nil, "list only the runs with the label `KEY=VALUE`; repeatable")
	cmd.Flags().StringVar(&by, "by", "", "give totals by a label's `key`, or by model, state or day")
	return cmd
}

func printRows(w io.Writer, rows []report.Row) {
	table := plain.Table(w)
	fmt.Fprintln(table, "RUN\tSTARTED\tSTATE\tCAUSE\tSTEPS\tCOST\tLABELS")
	for _, r := range rows {
		if r.Error != "" {
			fmt.Fprintf(table, "%s\t-\t%s\t-\t-\tunknown\t(%s)\n", r.RunID, r.State, plain.Line(r.Error))
			continue
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\t%s\n", r.RunID, plain.Time(r.Started), r.State, plain.Line(string(cmp.Or(r.Cause, "-"))),
			r.Steps, r.ShortCost(), cmp.Or(report.LabelsText(r.Labels), "-"))
	}
	table.Flush()
	printTotal(w, rows)
}

func printSums(w io.Writer, by string, sums []report.Sum, rows []report.Row) {
	table := plain.Table(w)
	fmt.Fprintf(table, "%s\tRUNS\tTOKENS\tCOST\n", strings.ToUpper(by))
	for _, s := range sums {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", cmp.Or(plain.Line(s.Key), "(none)"), humanize.Comma(int64(s.Runs)), humanize.Comma(s.Tokens.Input+s.Tokens.Output), sumText(s))
	}
	table.Flush()
	printTotal(w, rows)
}

func printTotal(w io.Writer, rows []report.Row) {
	fmt.Fprintf(w, "\n%s cost %s.\n", plain.Count(len(rows), "run"), sumText(report.SumBy(rows, "")[0]))
}

func sumText(s report.Sum) string {
	if s.Cost == nil && s.Priced > 0 {
		return price.Dollars(s.Priced) + " and an unknown sum"
	}
	return s.ShortCost()
}
