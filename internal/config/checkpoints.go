package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/checkpoint/store"
)

// CheckpointKeys are the settings that a sidecar needs in order to save a workspace.
func CheckpointKeys() []string { return []string{"workspace", "store", "run_id", "state_dir"} }

// Checkpoints reports whether the user asked for checkpoints.
func (c *Config) Checkpoints() bool { return c.Workspace != "" || c.Store != "" }

// SaveOptions returns what a checkpoint is to hold.
func (c *Config) SaveOptions() checkpoint.SaveOptions {
	return checkpoint.SaveOptions{
		Workspace: c.Workspace, StateDir: c.StateDir, ExtraRoots: c.ExtraRoots,
		Include: c.Include, Exclude: c.Exclude, GitIgnore: c.ExcludeGitignored,
		NoDeclaredCredentials: !c.DeclareCredentials,
		MaxSize:               c.MaxCheckpointBytes, SpoolSize: c.MaxSpoolBytes,
	}
}

// Origin returns the run that from names, if any, and its step, if it names one.
func (c *Config) Origin() (run string, step *int, err error) {
	if c.From == "" {
		return "", nil, nil
	}
	run, number, hasStep := strings.Cut(c.From, "@")
	n, err := strconv.ParseUint(number, 10, 31)
	switch {
	case hasStep && err != nil:
		return "", nil, fmt.Errorf("%.40q is not a step's number; write RUN or RUN@STEP, as in job-42@7", number)
	case run == c.RunID && run != "":
		return "", nil, errors.New("a run cannot start from itself; give the new one another --run-id")
	case hasStep:
		step = new(int(n))
	}
	return run, step, checkpoint.CheckRunID(run)
}

// Retention returns which generations to keep.
func (c *Config) Retention() maintain.Retention {
	return maintain.Retention{KeepLast: c.KeepLast, KeepHourly: time.Duration(min(c.KeepHourly, maxHours)) * time.Hour, KeepAll: c.KeepEveryStep}
}

// maxHours, a century, keeps a huge count from overflowing a Duration.
const maxHours = 100 * 365 * 24

// CheckCheckpoints checks the checkpoint settings that are set, and makes their paths absolute. It uses no network.
func (c *Config) CheckCheckpoints() error {
	var errs []error
	check := func(key string, err error) {
		if err != nil {
			errs = append(errs, c.Invalid(key, err))
		}
	}
	absolute := func(key string, path *string) {
		if *path != "" {
			abs, err := filepath.Abs(*path)
			*path = abs
			check(key, err)
		}
	}
	absolute("workspace", &c.Workspace)
	absolute("state_dir", &c.StateDir)
	absolute("store_key_file", &c.StoreKeyFile)
	absolute("declarations_file", &c.DeclarationsFile)
	for i := range c.ExtraRoots {
		absolute("extra_roots", &c.ExtraRoots[i])
	}
	if c.Store != "" {
		// As typed, since a URL with a slash missing would pass for a directory once it is absolute.
		_, err := store.Parse(c.Store)
		check("store", err)
	}
	if !strings.Contains(c.Store, "://") {
		absolute("store", &c.Store)
	}

	if c.RunID != "" {
		check("run_id", checkpoint.CheckRunID(c.RunID))
	}
	_, _, err := c.Origin()
	check("from", err)
	check("include", checkpoint.SaveOptions{Include: c.Include}.Check())
	check("exclude", checkpoint.SaveOptions{Exclude: c.Exclude}.Check())
	if c.KeepLast == 0 {
		check("keep_last", errors.New("must be at least 1"))
	}
	if c.MaxCheckpointBytes == 0 {
		check("max_checkpoint_bytes", errors.New("must be above 0"))
	}
	if c.MaxSpoolBytes == 0 {
		check("max_spool_bytes", errors.New("must be above 0"))
	}
	if d := c.CheckpointInterval; d > 0 && d < 100*time.Millisecond {
		check("checkpoint_interval", errors.New("must be at least 100ms, or 0s for no timer"))
	}
	check("store_recipients", c.checkRecipients())
	if checkOutside(c.StoreKeyFile, c.Workspace) != nil {
		check("store_key_file", fmt.Errorf("%q lies inside the workspace, where the agent could read it", c.StoreKeyFile))
	}
	check("state_dir", checkOutside(c.StateDir, c.Workspace))
	check("store", checkOutside(strings.TrimPrefix(c.Store, "file://"), c.Workspace))
	return errors.Join(errs...)
}

// ErrInsideWorkspace is the fault of a store or a state directory that the workspace contains.
var ErrInsideWorkspace = errors.New("lies inside the workspace")

// checkOutside refuses a directory of the sidecar's own inside the workspace, where it
// would make the workspace look filled, and be moved aside with it.
func checkOutside(dir, workspace string) error {
	if !filepath.IsAbs(dir) || workspace == "" {
		return nil
	}
	if rel, err := filepath.Rel(workspace, dir); err == nil && filepath.IsLocal(rel) {
		return fmt.Errorf("%q %w %q; choose a directory outside it", dir, ErrInsideWorkspace, workspace)
	}
	return nil
}

// ChangedCheckpointKeys returns the keys that the user changed, and that only checkpoints use.
func (c *Config) ChangedCheckpointKeys() (changed []string) {
	all, defaults := c.settings(), new(Default()).settings()
	names := keys(all)
	for i := slices.Index(names, "state_dir"); i <= slices.Index(names, "keep_hourly"); i++ {
		if all[i].value.String() != defaults[i].value.String() {
			changed = append(changed, names[i])
		}
	}
	return changed
}
