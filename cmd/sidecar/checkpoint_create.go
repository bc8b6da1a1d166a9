package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/internal/plain"
)

type createFlags struct {
	declare              []string
	allowEmpty, reupload bool
}

type createReport struct {
	RunID string `json:"run_id"`
	checkpoint.Generation
	Unchanged     bool                 `json:"unchanged"`
	FilesRead     int64                `json:"files_read"`
	BytesRead     int64                `json:"bytes_read"`
	BytesUploaded int64                `json:"bytes_uploaded"`
	Problems      []checkpoint.Problem `json:"problems"`
}

func checkpointCreateCommand() *cobra.Command {
	var flags createFlags
	cmd := onStore(&cobra.Command{
		Use:   "create",
		Short: "Save a workspace as the run's next generation",
		Long: `Save a workspace as the run's next generation. Only what changed is read and
uploaded, and an unchanged workspace makes no generation. It fences no sidecar.

Afterwards it applies retention, unless the run belongs to a sidecar, which does
that itself. Without --state-dir, the stat cache is kept in the user's cache directory.`,
		Example: "  sidecar checkpoint create --workspace . --store s3://checkpoints --run-id fix-1234",
		Args:    cobra.NoArgs,
	}, []string{"run_id", "workspace"}, []string{
		"state_dir", "include", "exclude", "exclude_gitignored", "extra_roots", "max_checkpoint_bytes", "keep_last", "keep_hourly", "store_recipients",
	}, flags.create)
	cmd.Flags().StringArrayVar(&flags.declare, "declare", nil, "also save this `path`, which is excluded or lies under an extra root; repeatable")
	cmd.Flags().BoolVar(&flags.allowEmpty, "allow-empty", false, "save an empty workspace even if the run has a history")
	cmd.Flags().BoolVar(&flags.reupload, "reupload", false, "reuse nothing that is stored, to get a whole generation in a damaged run")
	return cmd
}

func (f *createFlags) create(ctx context.Context, call *storeCall) error {
	began := time.Now()
	if err := f.check(ctx, call); err != nil {
		return err
	}
	opts := call.cfg.SaveOptions()
	opts.Reupload, opts.NoDeclaredCredentials = f.reupload, false // --declare is the user's word, not an agent's
	opts.StateDir = call.stateDir()
	saver, err := call.run.NewSaver(ctx, opts)
	if err != nil {
		return err
	}
	progress, erase := progressBar(call.stderr, "Saving")
	read, uploaded, err := saver.Save(ctx, checkpoint.ReadOptions{Trigger: checkpoint.TriggerManual, Declared: f.declare, Progress: progress})
	erase()
	if closeErr := saver.Close(); err != nil {
		return err
	} else if closeErr != nil {
		call.warnf("the next save will read everything again: %s", plain.Line(closeErr.Error()))
	}
	if err := pruneAfterCreate(ctx, call); err != nil {
		call.warnf("saved, but could not apply retention: %s", plain.Line(err.Error()))
	}

	for _, p := range read.Problems {
		call.warnf("%s: %s", plain.Path(p.Path), p.Reason)
	}
	if d := uploaded.MassDeletion; d != nil {
		call.warnf("most of the workspace has been deleted; generation %d has the %s from before, and is kept", d.Before, plain.Count(d.FilesBefore, "file"))
	}
	report := createReport{
		call.run.ID(), uploaded.Generation, uploaded.Unchanged,
		read.FilesRead, read.BytesRead, uploaded.BytesUploaded, append([]checkpoint.Problem{}, read.Problems...),
	}
	if err := printResult(call, report, func(w io.Writer) { report.print(w, time.Since(began)) }); err != nil || !read.Partial() {
		return err
	}
	return fmt.Errorf("%w: %s could not be read; each keeps its last good content, if it had any", errPartial, plain.Count(read.Unreadable, "path"))
}

// check also makes the declared paths absolute.
func (f *createFlags) check(ctx context.Context, call *storeCall) error {
	cfg := &call.cfg
	if _, err := os.Stat(cfg.Workspace); err != nil {
		return cfg.Invalid("workspace", err)
	}
	for i, path := range f.declare {
		if !filepath.IsAbs(path) {
			f.declare[i] = filepath.Join(cfg.Workspace, path)
		}
		if !slices.ContainsFunc(append([]string{cfg.Workspace}, cfg.ExtraRoots...), func(root string) bool {
			rel, err := filepath.Rel(root, f.declare[i])
			return err == nil && filepath.IsLocal(rel)
		}) {
			return usageError{fmt.Errorf("--declare: %q lies neither in the workspace nor under one of --extra-roots", path)}
		}
	}
	state, err := checkpoint.InspectWorkspace(cfg.Workspace)
	if err != nil {
		return cfg.Invalid("workspace", err)
	}
	if state != checkpoint.WorkspaceEmpty || f.allowEmpty {
		return nil
	}
	newest, err := call.run.Generation(ctx, 0)
	if errors.Is(err, checkpoint.ErrNotFound) || (err == nil && newest.Files == 0) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%s is empty, while generation %d has %s; restore that, or give --allow-empty",
		cfg.Workspace, newest.Number, plain.Count(newest.Files, "file"))
}

// pruneAfterCreate keeps the default retention away from a sidecar's run, since
// that sidecar may have been told to keep more.
func pruneAfterCreate(ctx context.Context, call *storeCall) error {
	if !call.cfg.IsSet("keep_last") && !call.cfg.IsSet("keep_hourly") {
		if info, err := call.run.Info(ctx); err != nil || info.Claimed {
			return err
		}
	}
	_, err := maintain.Prune(ctx, call.run, maintain.PruneOptions{Retention: call.cfg.Retention()})
	return err
}

func (r createReport) print(w io.Writer, took time.Duration) {
	if r.Unchanged {
		fmt.Fprintf(w, "Nothing has changed since generation %d of run %s.\n", r.Number, r.RunID)
		return
	}
	fmt.Fprintf(w, "Saved generation %d of run %s: %s, %s. Read %s and uploaded %s in %s.\n", r.Number, r.RunID,
		plain.Count(r.Files, "file"), plain.Bytes(r.Bytes), plain.Count(r.FilesRead, "file"), plain.Bytes(r.BytesUploaded), plain.Duration(took))
	if r.LeftOut > 0 {
		fmt.Fprintf(w, "Left out %s; see 'sidecar checkpoint list --left-out'.\n", plain.Count(r.LeftOut, "path"))
	}
}
