package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/report"
	"agent-sidecar/internal/run/price"
)

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [RUN]",
		Short: "Explain a run: how it ended, what it did and what it cost",
		Long: `Explain a run from its store alone: how it ended, what it did and what it cost.
The run may still be going on.`,
		Example: `  sidecar report
  sidecar report --step 12
  sidecar report --store s3://bucket --run-id job-42 --html report.html`,
	}
	var step int
	var page string
	var secrets bool
	onStore(cmd, []string{"run_id"}, []string{"trace_url", "prices"}, func(ctx context.Context, call *storeCall) error {
		oneStep, asPage := cmd.Flags().Changed("step"), cmd.Flags().Changed("html")
		switch {
		case oneStep && step < 1:
			return usageError{errors.New("--step: steps are numbered from 1")}
		case oneStep && asPage:
			return usageError{errors.New("--step and --html contradict each other; a link to FILE#step-N opens the page at a step")}
		case asPage && (page == "" || page == "-" && call.json):
			return usageError{errors.New("--html needs a file's name")}
		}
		view := call.view(secrets)
		view.WholeResults = oneStep
		r, err := report.Load(ctx, call.run, view)
		if err != nil {
			return err
		}
		if oneStep {
			return printStep(ctx, call, r, step)
		}
		if !asPage || call.json {
			if err := printResult(call, r, r.WriteText); err != nil || !asPage {
				return err
			}
		}
		if err := r.AddDiffs(ctx); err != nil {
			return err
		}
		return writePage(call, r, page)
	})
	cmd.Flags().IntVar(&step, "step", 0, "show the words, calls, results and diff of the step with this `number`")
	cmd.Flags().StringVar(&page, "html", "", "write one self-contained page to this `file`, or - for standard output")
	addSecretsFlag(cmd, &secrets)
	return withDefaults(takesRun(cmd))
}

func addSecretsFlag(cmd *cobra.Command, to *bool) {
	cmd.Flags().BoolVar(to, "show-secrets", false, "mask no secret that the store holds, and also show files like .env and those outside the workspace")
}

func (c *storeCall) view(showSecrets bool) report.Options {
	return report.Options{Prices: &price.List{Overrides: c.cfg.Run.Prices}, ShowSecrets: showSecrets, Environ: os.Environ()}
}

func printStep(ctx context.Context, call *storeCall, r *report.Report, number int) error {
	i := slices.IndexFunc(r.Steps, func(s report.Step) bool { return s.Step == number })
	switch {
	case len(r.Steps) == 0:
		return fmt.Errorf("step %d: %w; run %q has no recorded steps", number, checkpoint.ErrNotFound, r.RunID)
	case i < 0:
		return fmt.Errorf("step %d: %w; the last of run %q is %d", number, checkpoint.ErrNotFound, r.RunID, r.Steps[len(r.Steps)-1].Step)
	}
	step := &r.Steps[i]
	if _, err := r.AddDiff(ctx, step, math.MaxInt); err != nil {
		return err
	}
	return printResult(call, step, func(w io.Writer) { r.WriteStep(w, step) })
}

func writePage(call *storeCall, r *report.Report, name string) error {
	write := func(w io.Writer) error { return r.WriteHTML(w, call.cfg.Run.TraceURL) }
	if name == "-" {
		return write(call.stdout)
	}
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return err
	}
	call.warnf("wrote the report of run %s to %s", r.RunID, plain.Path(name))
	return nil
}
