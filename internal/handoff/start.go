// Package handoff takes a workspace over from the pod before: it restores the
// run's checkpoint where that is safe, and ties the workspace to the run.
package handoff

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
)

// maxLookup bounds each question to the store, so that a silent one gives a reason too.
const maxLookup = 20 * time.Second

// The reasons for [coordinator.StartRefused].
var (
	ErrFilled  = errors.New("the workspace already holds files")
	ErrHistory = errors.New("the run already has checkpoints")
)

// A Journal is the run's, as a start needs it.
type Journal interface {
	// InFirstStep reports whether a tool is running, and no step has finished.
	InFirstStep(context.Context) (bool, error)
	// Recall is called once the run is claimed, and Note once the workspace is in place. Note returns
	// a further paragraph for the agent and its conversation, or nothing. Neither is called when the sidecar restarted alone.
	Recall(context.Context) error
	Note(context.Context, coordinator.Startup) (note string, conversation []byte)
}

// Options says which workspace belongs to which run.
type Options struct {
	Run *checkpoint.Run
	// Store names the run's store, with no secret in it.
	Store      string
	Workspace  string
	State      *StateDir
	ExtraRoots []string
	// NeverRestore refuses a run that has a history.
	NeverRestore bool
	// MoveAside moves a workspace's files to the state directory before a restore, in place of refusing it.
	MoveAside bool
	// UseOlder starts from the newest whole generation if the right one is damaged.
	UseOlder bool
	// From, if set, is where the run starts while it has no history of its own.
	From    *Origin
	Journal Journal
}

// Try makes the workspace ready, or says in Err why not. Nothing may be saved
// until it has succeeded. It can be called again after any failure or crash.
func Try(ctx context.Context, opts Options) coordinator.Startup {
	s := start{Options: opts}
	s.Start = time.Now()
	s.Err = s.try(ctx)
	switch {
	case errors.Is(s.Err, ErrFilled), errors.Is(s.Err, ErrHistory), s.From != nil && errors.Is(s.Err, checkpoint.ErrNotFound):
		s.Outcome = coordinator.StartRefused
	case s.Err != nil:
		s.Outcome = coordinator.StartFailed
	}
	s.End = time.Now()
	return s.Startup
}

type start struct {
	Options
	coordinator.Startup
	// damaged are the generations that were passed over.
	damaged []uint64
	// undone tells a fork's model of the origin's steps that the user had taken back.
	undone string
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
	kept := mark.Phase == phaseTied && filled
	if mark.Phase == phaseTied && found == checkpoint.WorkspaceEmpty && mark.Files == 0 {
		// In the first step an empty workspace is a live one, and not one whose volume was lost.
		if kept, err = s.Journal.InFirstStep(ctx); err != nil {
			return err
		}
	}
	if kept {
		// The agent is at work, so this must depend neither on the store nor on room in the state directory.
		s.Outcome, s.Generation, s.HandedOver = coordinator.StartKept, mark.Generation, mark.HandedOver
		s.Lacks, s.Origin, s.Note, s.Conversation = mark.Lacks, mark.Origin, mark.Note, mark.Conversation
		if err := s.State.writeStartFile(s.Startup); !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
			return err
		}
		return nil
	}
	// A crash just after a restore leaves a full workspace that nothing vouches
	// for. It is ours to clear, whatever the policy.
	ours := mark.Phase == phaseRestoring

	// A pod that is going to refuse must not fence the one that may be running.
	from, err := s.history(ctx, filled && !ours)
	var origin checkpoint.Generation
	if err == nil && from == 0 && s.From != nil {
		if origin, err = s.From.find(ctx); err == nil && filled && !ours && !s.MoveAside {
			err = fmt.Errorf("%w: --from needs %s to be empty, or --filled-workspace move-aside", ErrFilled, s.Workspace)
		}
	}
	if err != nil {
		return err
	}
	if err := lookup(ctx, func(ctx context.Context) error { return s.Run.Claim(ctx, s.State.path) }); err != nil {
		return fmt.Errorf("claim the run: %w", err)
	}
	// Only now can the last pod add nothing more.
	if err := s.Journal.Recall(ctx); err != nil {
		return err
	}
	if from, err = s.history(ctx, filled && !ours); err == nil && from == 0 && origin.Number != 0 {
		from, err = s.fork(ctx, origin)
	}
	switch {
	case err != nil:
		return err
	case from != 0:
		err = s.restore(ctx, from, found)
	case found == checkpoint.WorkspaceInterrupted:
		err = fmt.Errorf("%w: they are part of a restore from another run or store; empty %s", ErrFilled, s.Workspace)
	default:
		s.Outcome = coordinator.StartFresh
		if err = os.MkdirAll(s.Workspace, 0o777); err != nil {
			err = fmt.Errorf("create the workspace: %w", err)
		}
	}
	if err != nil {
		return err
	}
	note, conversation := s.Journal.Note(ctx, s.Startup)
	if s.Note, err = s.State.writeForAgent(noteName, noteText(s.Startup, s.undone+"\n\n"+note)); err != nil {
		return err
	}
	if s.Conversation, err = s.State.writeForAgent(messagesName, string(conversation)); err != nil {
		return err
	}
	// No agent has been given this start yet.
	if _, err := s.State.writeForAgent(startedName, ""); err != nil {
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
	if errors.Is(err, checkpoint.ErrDamaged) && s.UseOlder {
		from.Number, err = s.newestWhole(ctx)
	}
	switch {
	case errors.Is(err, checkpoint.ErrNotFound):
		return 0, nil
	case err != nil:
		return 0, fmt.Errorf("cannot tell whether run %s has a checkpoint in %s: %w", s.Run.ID(), s.Store, s.withDamageHint(err))
	case s.NeverRestore:
		return 0, fmt.Errorf("%w: add --restore to carry on run %s, or choose another --run-id", ErrHistory, s.Run.ID())
	case filled && !s.MoveAside:
		return 0, fmt.Errorf("%w, and run %s has a checkpoint: start with %s empty, "+
			"or set --filled-workspace move-aside to restore in their place, or choose a new --run-id to keep them",
			ErrFilled, s.Run.ID(), s.Workspace)
	}
	return from.Number, nil
}

func (s *start) identity() identity {
	return identity{Store: s.Store, Run: s.Run.ID(), Workspace: s.Workspace}
}

func (s *start) mark(p phase) error {
	return s.State.writeMarker(marker{
		identity: s.identity(), Phase: p, Generation: s.Generation, Files: s.Files, HandedOver: s.HandedOver,
		Lacks: s.Lacks, Origin: s.Origin, Note: s.Note, Conversation: s.Conversation,
	})
}

func lookup(ctx context.Context, ask func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, maxLookup)
	defer cancel()
	return ask(ctx)
}
