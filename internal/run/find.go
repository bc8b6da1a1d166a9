package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/run/price"
)

// Newest returns the run that was started last with dir as its workspace, or else with the nearest
// directory above it. The error is [checkpoint.ErrNotFound] if there is none. It is [checkpoint.ErrKey]
// if that run cannot be opened, or if none is found and such a run does not say where it was.
func Newest(ctx context.Context, store *checkpoint.Store, dir string) (*checkpoint.Run, error) {
	ids, err := store.RunIDs(ctx)
	if err != nil {
		return nil, err
	}
	dir = RealPath(dir)
	type candidate struct {
		*Event
		run    *checkpoint.Run
		locked error
	}
	var found []candidate
	var locked error
	for _, id := range ids {
		run, err := store.Run(id)
		if err != nil {
			return nil, err
		}
		e, err := journal.NewestOpening[Event](ctx, run)
		var keyErr error
		if errors.Is(err, checkpoint.ErrKey) {
			keyErr, e = err, &Event{Start: new(Start)}
			if e.Start.Workspace, e.Time, err = run.StartedAbove(ctx, dir); e.Time.IsZero() {
				locked = fmt.Errorf("%w, unless it is run %q: %w", noRunError{dir, store.String()}, id, keyErr)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("run %q: %w", id, err)
		}
		if e == nil || e.Start == nil {
			continue
		}
		if within, err := filepath.Rel(e.Start.Workspace, dir); err == nil && filepath.IsLocal(within) {
			found = append(found, candidate{e, run, keyErr})
		}
	}
	if len(found) == 0 {
		return nil, cmp.Or(locked, error(noRunError{dir, store.String()}))
	}
	slices.SortFunc(found, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(len(b.Start.Workspace), len(a.Start.Workspace)), b.Time.Compare(a.Time))
	})
	// A start that was refused must not hide the run before it.
	best := found[max(slices.IndexFunc(found, func(c candidate) bool { return !neverStarted(ctx, c.run) }), 0)]
	return best.run, best.locked
}

func neverStarted(ctx context.Context, run *checkpoint.Run) bool {
	h, err := LoadLast(ctx, run, new(price.List), false)
	return err == nil && h.Pod != nil && h.Pod.Claim == 1 && h.Verdict(false).Cause == CauseNotStarted
}

// WorkspaceOf returns where a run was last started, or "" if that cannot be read.
func WorkspaceOf(ctx context.Context, run journal.Source) string {
	if e, _ := journal.NewestOpening[Event](ctx, run); e != nil && e.Start != nil {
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
