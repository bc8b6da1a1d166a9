package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/internal/plain"
)

// idleTime is a duration that may also be given in days.
type idleTime time.Duration

func (d *idleTime) Set(text string) error {
	span, ok := parseSpan(text)
	if !ok {
		return errors.New("give a time above zero, such as 12h or 30d")
	}
	*d = idleTime(span)
	return nil
}

// parseSpan reads a duration above zero, which may also be a number of days or weeks.
func parseSpan(text string) (time.Duration, bool) {
	unit := time.Duration(1)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		text, unit = number+"h", 24
	} else if number, ok := strings.CutSuffix(text, "w"); ok {
		text, unit = number+"h", 7*24
	}
	span, err := time.ParseDuration(text)
	mixed := unit > 1 && strings.ContainsAny(text[:len(text)-1], "hms")
	return span * unit, err == nil && !mixed && span > 0 && span <= math.MaxInt64/unit
}

func (*idleTime) String() string { return "" }
func (*idleTime) Type() string   { return "time" }

type deleteFlags struct {
	idle          idleTime
	dryRun, force bool
}

func checkpointDeleteCommand() *cobra.Command {
	var flags deleteFlags
	cmd := &cobra.Command{
		Use:   "delete",
		Short: "Delete a whole run, or all runs that have been idle for some time",
		Long: `Delete a whole run, or all runs that have been idle for some time. This cannot be undone.

A run is idle from when it was last claimed or stored anything. If a run id is set
as well as --idle, only that run is considered.

A run is live while its sidecar has been heard from in the last three minutes, and
has not stopped. Without --force it is refused, or with --idle passed over.`,
		Example: `  sidecar checkpoint delete --store s3://checkpoints --run-id fix-1234
  sidecar checkpoint delete --store s3://checkpoints --idle 30d --dry-run`,
		Args: cobra.NoArgs,
	}
	onStore(cmd, nil, []string{"run_id"}, func(ctx context.Context, call *storeCall) error {
		// In a pod the run id is in the environment, where a bare "delete" must not find it.
		if typed := cmd.Flags().Changed("run-id"); (typed && call.run == nil) || (!typed && flags.idle == 0) {
			return usageError{errors.New("say what to delete, with --run-id or --idle on the command line")}
		}
		if !call.cfg.IsSet("store") {
			call.warnf("using the store of 'sidecar run', %s", plain.Path(call.store.String()))
		}
		deleted, err := flags.deleteRuns(ctx, call)
		if err != nil && len(deleted) == 0 {
			return err
		}
		return cmp.Or(printResult(call, deleted, func(w io.Writer) {
			verb := "Deleted"
			if flags.dryRun {
				verb = "Would delete"
			}
			if len(deleted) > 0 {
				printRuns(w, deleted)
			}
			fmt.Fprintf(w, "%s %s.\n", verb, plain.Count(len(deleted), "run"))
		}), err)
	})
	cmd.Flags().Var(&flags.idle, "idle", "delete the runs that have been idle for this long, such as 12h or 30d")
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "change nothing, and list what would be deleted")
	cmd.Flags().BoolVar(&flags.force, "force", false, "delete a run even if its sidecar is running")
	return cmd
}

func (f *deleteFlags) deleteRuns(ctx context.Context, call *storeCall) ([]checkpoint.RunInfo, error) {
	deleted, candidates := []checkpoint.RunInfo{}, []checkpoint.RunInfo{{ID: call.cfg.RunID}}
	if call.run == nil {
		var err error
		if candidates, err = call.store.Runs(ctx); err != nil {
			return nil, err
		}
	}
	for _, candidate := range candidates {
		if f.active(candidate) {
			continue
		}
		run, err := call.store.Run(candidate.ID)
		if err != nil {
			return deleted, err
		}
		// Asked again, since the run may have woken while others were deleted.
		info, err := run.Info(ctx)
		if f.active(info) || (call.run == nil && errors.Is(err, checkpoint.ErrNotFound)) {
			continue
		}
		if info.Live && !f.force {
			live := fmt.Errorf("run %s is live: its sidecar was heard from at %s; stop it first, or give --force", info.ID, plain.Time(info.LastBeat))
			if f.idle == 0 {
				return deleted, live
			}
			call.warnf("%v", live)
			continue
		}
		if err == nil && !f.dryRun {
			err = maintain.Delete(ctx, run)
		}
		if err != nil {
			return deleted, err
		}
		deleted = append(deleted, info)
	}
	return deleted, nil
}

func (f *deleteFlags) active(info checkpoint.RunInfo) bool {
	return f.idle > 0 && time.Since(info.LastActive) < time.Duration(f.idle)
}
