// Package handoff takes a workspace over from the pod before: it restores the
// run's checkpoint where that is safe, and ties the workspace to the run.
package handoff

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"agent-sidecar/checkpoint"
)

// maxLookup bounds each question to the store, so that a silent one gives a reason too.
const maxLookup = 20 * time.Second

// Policy says what a start may do when the run has a history.
type Policy int

// The policies.
const (
	RestoreIfEmpty Policy = iota // refuse a workspace that holds files
	MoveAside                    // move its files to the state directory first
	NeverRestore                 // refuse the run
)

// The reasons for [checkpoint.StartRefused].
var (
	ErrFilled  = errors.New("the workspace already holds files")
	ErrHistory = errors.New("the run already has checkpoints")
)

// Options says which workspace belongs to which run.
type Options struct {
	Run *checkpoint.Run
	// Store names the run's store, with no secret in it.
	Store      string
	Workspace  string
	State      *StateDir
	ExtraRoots []string
	Policy     Policy
}

// Result is what a try came to.
type Result struct {
	checkpoint.Startup
	// SkippedRoots hold saved paths, and are no longer among the extra roots.
	SkippedRoots []string
}

// Try makes the workspace ready, or says in Err why not. Nothing may be saved
// until it has succeeded. It can be called again after any failure or crash.
func Try(ctx context.Context, opts Options) Result {
	s := start{Options: opts}
	s.Start = time.Now()
	s.Err = s.try(ctx)
	switch {
	case errors.Is(s.Err, ErrFilled), errors.Is(s.Err, ErrHistory):
		s.Outcome = checkpoint.StartRefused
	case s.Err != nil:
		s.Outcome = checkpoint.StartFailed
	}
	s.End = time.Now()
	return s.Result
}

type start struct {
	Options
	Result
}

func (s *start) try(ctx context.Context) error {
	found, err := checkpoint.InspectWorkspace(s.Workspace)
	if err != nil {
		return fmt.Errorf("read the workspace: %w", err)
	}
	mark, err := s.State.readMarker(s.identity())
	if err != nil {
		return err
	}
	filled := found == checkpoint.WorkspaceFilled
	if filled && mark.Phase == phaseTied {
		// The agent is at work, so this must not depend on the store.
		s.Outcome, s.Generation, s.HandedOver = checkpoint.StartKept, mark.Generation, mark.HandedOver
		return s.State.writeStartFile(s.Startup)
	}
	// A crash just after a restore leaves a full workspace that nothing vouches
	// for. It is ours to clear, whatever the policy.
	ours := mark.Phase == phaseRestoring

	// A pod that is going to refuse must not fence the one that may be running.
	if _, err := s.history(ctx, filled && !ours); err != nil {
		return err
	}
	if err := lookup(ctx, func(ctx context.Context) error { return s.Run.Claim(ctx, s.State.path) }); err != nil {
		return fmt.Errorf("claim the run: %w", err)
	}
	// Only now can the last pod add nothing more.
	from, err := s.history(ctx, filled && !ours)
	switch {
	case err != nil:
		return err
	case from != 0:
		err = s.restore(ctx, from, found)
	case found == checkpoint.WorkspaceInterrupted:
		err = fmt.Errorf("%w: they are part of a restore from another run or store; empty %s", ErrFilled, s.Workspace)
	default:
		s.Outcome = checkpoint.StartFresh
		err = makeWorkspace(s.Workspace)
	}
	if err != nil {
		return err
	}
	if err := s.State.writeStartFile(s.Startup); err != nil {
		return err
	}
	return s.mark(phaseTied)
}

// history returns the generation to start from, or 0 if the run has none.
func (s *start) history(ctx context.Context, filled bool) (uint64, error) {
	var from checkpoint.Generation
	err := lookup(ctx, func(ctx context.Context) (err error) {
		from, err = s.Run.StartingGeneration(ctx)
		return err
	})
	switch {
	case errors.Is(err, checkpoint.ErrNotFound):
		return 0, nil
	case err != nil:
		return 0, fmt.Errorf("cannot tell whether run %s has a checkpoint in %s: %w", s.Run.ID(), s.Store, err)
	case s.Policy == NeverRestore:
		return 0, fmt.Errorf("%w: add --restore to carry on from generation %d of %s, or choose another --run-id", ErrHistory, from.Number, s.Run.ID())
	case filled && s.Policy != MoveAside:
		return 0, fmt.Errorf("%w, and run %s has a checkpoint (generation %d): start with %s empty, "+
			"or set --filled-workspace move-aside to restore in their place, or choose a new --run-id to keep them",
			ErrFilled, s.Run.ID(), from.Number, s.Workspace)
	}
	return from.Number, nil
}

func (s *start) restore(ctx context.Context, from uint64, found checkpoint.WorkspaceState) error {
	err := lookup(ctx, func(ctx context.Context) error {
		newest, err := s.Run.Generation(ctx, 0)
		if err == nil {
			s.Newest = newest.Number
			s.HandedOver, err = s.Run.HandedOver(ctx)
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
	if err != nil {
		// Unless the restore began, whatever is there at the next try came from elsewhere.
		if now, _ := checkpoint.InspectWorkspace(s.Workspace); now != checkpoint.WorkspaceInterrupted {
			err = errors.Join(err, s.mark(phaseNone))
		}
		return fmt.Errorf("restore generation %d: %w", from, err)
	}
	g := result.Generation
	s.Outcome, s.Generation, s.SavedAt, s.Trigger, s.Clean = checkpoint.StartRestored, g.Number, g.Time, g.Trigger, g.Clean
	s.Steps = g.Steps
	s.Files, s.Bytes, s.Interrupted, s.SkippedRoots = g.Files, g.Bytes, result.Resumed, result.SkippedRoots
	return nil
}

// restoreExactly never lays a generation over anything but a part of itself.
func (s *start) restoreExactly(ctx context.Context, from uint64, found checkpoint.WorkspaceState) (checkpoint.RestoreResult, error) {
	opts := checkpoint.RestoreOptions{Workspace: s.Workspace, StateDir: s.State.path, ExtraRoots: s.ExtraRoots, Sync: true}
	// One that is left over would be ahead of the files.
	opts.Conversation = AgentDirOf(s.State.path).Conversation()
	if err := os.RemoveAll(opts.Conversation); err != nil {
		return checkpoint.RestoreResult{}, err
	}
	if found == checkpoint.WorkspaceInterrupted {
		result, err := s.Run.Restore(ctx, opts)
		overtaken := errors.Is(err, checkpoint.ErrNotEmpty) || err == nil && result.Generation.Number != from
		if !overtaken {
			return result, err
		}
	}
	if found != checkpoint.WorkspaceEmpty {
		var err error
		if s.MovedAside, err = s.State.moveAside(ctx, s.Workspace); err != nil {
			return checkpoint.RestoreResult{}, fmt.Errorf("move the workspace's files aside: %w", err)
		}
	}
	opts.Generation = from
	return s.Run.Restore(ctx, opts)
}

func (s *start) identity() identity {
	return identity{Store: s.Store, Run: s.Run.ID(), Workspace: s.Workspace}
}

func (s *start) mark(p phase) error {
	return s.State.writeMarker(marker{identity: s.identity(), Phase: p, Generation: s.Generation, HandedOver: s.HandedOver})
}

func lookup(ctx context.Context, ask func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, maxLookup)
	defer cancel()
	return ask(ctx)
}
