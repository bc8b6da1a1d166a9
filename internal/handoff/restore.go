package handoff

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/checkpoint/maintain"
)

// restore brings back the generation, or with UseOlder the newest whole one if that is damaged.
func (s *start) restore(ctx context.Context, from uint64, found checkpoint.WorkspaceState) error {
	var released bool
	var newest checkpoint.Generation
	err := lookup(ctx, func(ctx context.Context) (err error) {
		if newest, err = s.Run.Generation(ctx, 0); err == nil || errors.Is(err, checkpoint.ErrDamaged) {
			released, err = s.Run.HandedOver(ctx)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("read the run's history: %w", err)
	}
	if err := s.mark(phaseRestoring); err != nil {
		return err
	}
	result, err := s.restoreExactly(ctx, from, found)
	if errors.Is(err, checkpoint.ErrDamaged) && s.UseOlder && s.damaged == nil {
		if from, err = s.newestWhole(ctx); err == nil {
			result, err = s.restoreAgain(ctx, from)
		}
	}
	if err != nil {
		// Unless the restore began, whatever is there at the next try came from elsewhere.
		if now, _ := checkpoint.InspectWorkspace(s.Workspace); now != checkpoint.WorkspaceInterrupted {
			err = errors.Join(err, s.mark(phaseNone))
		}
		return s.withDamageHint(fmt.Errorf("restore checkpoint %d: %w", from, err))
	}
	notes, err := s.fitIn(ctx, &result)
	if err == nil {
		s.describe(result, newest, released, notes)
	}
	return err
}

// fitIn gives the restored files what this machine had in their gaps, and parts them from the directory that they were saved in.
func (s *start) fitIn(ctx context.Context, result *checkpoint.RestoreResult) (notes []string, err error) {
	r := relocation{was: result.Generation.Source, now: checkpoint.SourceOf(s.Workspace).Workspace, isFork: s.Origin != ""}
	if r.was.Workspace == "" && s.From != nil {
		r.was.Workspace = s.From.Workspace
	}
	moved, aside := r.was.Workspace != "" && r.was.Workspace != r.now, s.movedAside()
	if !moved && len(aside) == 0 {
		return nil, nil
	}
	entries, err := s.Run.Entries(ctx, result.Generation.Number)
	if err == nil {
		err = moveBack(ctx, aside, s.Workspace, entries, result)
	}
	if err == nil && moved {
		err = r.run(ctx, entries)
	}
	return r.notes, err
}

// newestWhole reads generations until it finds one to start from, which takes as long as their restores would.
func (s *start) newestWhole(ctx context.Context) (uint64, error) {
	g, damaged, err := maintain.IntactStartingGeneration(ctx, s.Run)
	s.damaged = damaged
	return g.Number, err
}

func (s *start) withDamageHint(err error) error {
	if errors.Is(err, checkpoint.ErrDamaged) && !s.UseOlder {
		return fmt.Errorf("%w; --damaged-checkpoint use-older starts from the newest whole checkpoint, and loses what came after it", err)
	}
	return err
}

// restoreExactly never lays a generation over anything but a part of itself.
func (s *start) restoreExactly(ctx context.Context, from uint64, found checkpoint.WorkspaceState) (checkpoint.RestoreResult, error) {
	opts := checkpoint.RestoreOptions{Workspace: s.Workspace, StateDir: s.State.path, ExtraRoots: s.ExtraRoots, Sync: true}
	if s.From != nil {
		opts.CloneFrom = s.From.Workspace
	}
	// One that is left over would be ahead of the files.
	opts.Conversation = AgentDirOf(s.State.path).Conversation()
	if err := os.RemoveAll(opts.Conversation); err != nil {
		return checkpoint.RestoreResult{}, err
	}
	if found == checkpoint.WorkspaceInterrupted {
		opts.Checkouts = s.checkouts()
		result, err := s.Run.Restore(ctx, opts)
		overtaken := errors.Is(err, checkpoint.ErrNotEmpty) || err == nil && result.Generation.Number != from
		if !overtaken && (s.damaged == nil || !errors.Is(err, checkpoint.ErrDamaged)) {
			return result, err
		}
	}
	if found != checkpoint.WorkspaceEmpty {
		var err error
		if s.MovedAside, err = s.State.moveAside(ctx, s.Workspace); err != nil {
			return checkpoint.RestoreResult{}, fmt.Errorf("move the workspace's files aside: %w", err)
		}
	}
	opts.Generation, opts.Checkouts = from, s.checkouts()
	return s.Run.Restore(ctx, opts)
}

// movedAside returns the directories that hold what the workspace came with, the newest first.
func (s *start) movedAside() (dirs []string) {
	if s.MovedAside != "" {
		dirs = append(dirs, s.MovedAside)
	}
	parent := filepath.Join(s.State.path, AsideDir)
	entries, _ := os.ReadDir(parent)
	for _, entry := range slices.Backward(entries) {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(parent, entry.Name()))
		}
	}
	return dirs
}

// checkouts returns where git's credentials may be.
func (s *start) checkouts() []string {
	if s.From != nil && s.From.Workspace != "" {
		return append(s.movedAside(), s.From.Workspace)
	}
	return s.movedAside()
}

// restoreAgain first clears what the restore of a damaged generation has written.
func (s *start) restoreAgain(ctx context.Context, from uint64) (checkpoint.RestoreResult, error) {
	entries, _ := os.ReadDir(s.Workspace)
	for _, entry := range entries {
		if entry.Name() != "lost+found" {
			if err := removeTree(filepath.Join(s.Workspace, entry.Name())); err != nil {
				return checkpoint.RestoreResult{}, err
			}
		}
	}
	return s.restoreExactly(ctx, from, checkpoint.WorkspaceEmpty)
}

// describe says what was restored, and what it lacks. newest is zero if its record is damaged.
func (s *start) describe(result checkpoint.RestoreResult, newest checkpoint.Generation, released bool, notes []string) {
	g := result.Generation
	s.Outcome, s.Generation, s.SavedAt, s.Trigger = coordinator.StartRestored, g.Number, g.Time, g.Trigger
	s.Newest = slices.Max(append([]uint64{newest.Number}, s.damaged...))
	s.Clean, s.Partial, s.Files, s.Bytes, s.Interrupted = g.Clean && !g.Partial(), g.Partial(), g.Files, g.Bytes, result.Resumed

	lacks := coordinator.Losses{
		Abrupt: !released && s.Origin == "", Damaged: s.damaged, RolledBack: s.Newest > g.Number, Unclean: !g.Clean,
		Missing: result.Missing, MissingCount: result.MissingCount, SkippedRoots: result.SkippedRoots, Moved: notes,
	}
	var steps checkpoint.Steps
	if g.Steps != nil {
		steps = *g.Steps
		s.Steps, lacks.Unfinished = &steps, steps.Running
	}
	if later := newest.Steps; later != nil {
		s.Steps, steps.Last = &steps, max(steps.Last, later.Last)
		lacks.Undone = slices.DeleteFunc(slices.Concat(later.Held.Without(steps.Held), later.Running), func(step int) bool {
			return slices.Contains(steps.Running, step)
		})
		slices.Sort(lacks.Undone)
	}
	if len(lacks.Lines()) > 0 {
		s.Lacks = &lacks
	}
	s.Released, s.HandedOver = released, released && s.Lacks == nil
}
