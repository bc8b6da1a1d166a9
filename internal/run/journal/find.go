package journal

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"agent-sidecar/checkpoint"
)

// NewestRun returns the run that was started last with dir as its workspace, or
// else with the nearest directory above it. The error is [checkpoint.ErrNotFound] if there is none.
func NewestRun(ctx context.Context, store *checkpoint.Store, dir string) (*checkpoint.Run, error) {
	ids, err := store.RunIDs(ctx)
	if err != nil {
		return nil, err
	}
	dir = RealPath(dir)
	var best *checkpoint.Run
	var bestStart Entry
	for _, id := range ids {
		run, err := store.Run(id)
		if err != nil {
			return nil, err
		}
		e, err := lastStart(ctx, run)
		if err != nil {
			return nil, fmt.Errorf("run %q: %w", id, err)
		}
		if e.Start == nil {
			continue
		}
		if within, err := filepath.Rel(e.Start.Workspace, dir); err != nil || !filepath.IsLocal(within) {
			continue
		}
		if best == nil || len(e.Start.Workspace) > len(bestStart.Start.Workspace) ||
			e.Start.Workspace == bestStart.Start.Workspace && e.Time.After(bestStart.Time) {
			best, bestStart = run, e
		}
	}
	if best == nil {
		return nil, noRunError{dir, store.String()}
	}
	return best, nil
}

// WorkspaceOf returns where a run was last started, or "" if that cannot be read.
func WorkspaceOf(ctx context.Context, run Source) string {
	if e, _ := lastStart(ctx, run); e.Start != nil {
		return e.Start.Workspace
	}
	return ""
}

type noRunError struct{ dir, store string }

func (e noRunError) Error() string { return fmt.Sprintf("%s holds no run of %s", e.store, e.dir) }

func (noRunError) Is(target error) bool { return errors.Is(target, checkpoint.ErrNotFound) }

// RealPath returns the one name by which the journal knows a directory.
func RealPath(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	return dir
}

// lastStart returns the entry that opens the newest claim, or a zero one.
func lastStart(ctx context.Context, from Source) (Entry, error) {
	ids, err := from.ListJournal(ctx)
	if err != nil {
		return Entry{}, err
	}
	for i, id := range slices.Backward(ids) {
		if i > 0 && ids[i-1].Claim == id.Claim {
			continue
		}
		o, err := readObject(ctx, from, id)
		if err != nil {
			return Entry{}, err
		}
		if len(o.entries) > 0 && o.entries[0].Start != nil {
			return o.entries[0], nil
		}
	}
	return Entry{}, nil
}
