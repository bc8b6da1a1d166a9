package checkpoint

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/store"
)

// These names among the pins list the undos, so that finding them costs one listing.
const (
	undoSuffix    = ".undo"
	appliedSuffix = ".applied"
)

// An Undo is the user's taking back of steps, or of another undo. It lies in the record of
// the generation that it leads to, so no restore can have the one without the other.
type Undo struct {
	// Before and After are generations, which differ in nothing but what it changed.
	Before uint64    `json:"before"`
	After  uint64    `json:"after"`
	Time   time.Time `json:"time"`
	// Request is "step", "turn", "redo", "to STEP" or "saved GENERATION".
	Request string `json:"request"`
	// Resumes is set if it takes up the one before it, which had stopped half way.
	Resumes bool `json:"resumes,omitempty"`
	// LastStep is the highest number that the run had used.
	LastStep int `json:"last_step"`
	// Undone holds all the steps that are taken back from now on, and GitUndone those whose changes to git's directories are.
	Undone    StepSet `json:"undone,omitempty"`
	GitUndone StepSet `json:"git_undone,omitempty"`
	// Calls are the last few of the undone steps, and Paths the first few that it changed. They are for the model.
	Calls []UndoneCall `json:"calls,omitempty"`
	Paths []string     `json:"paths,omitempty"`
	// Applied is false until the workspace has all of its changes.
	Applied bool `json:"-"`
}

// An UndoneCall names a tool call as the model knows it.
type UndoneCall struct {
	Step int    `json:"step"`
	Name string `json:"name"`
	ID   string `json:"id,omitempty"`
}

// Undos returns the undos that lead to a later generation than after, oldest first.
func (r *Run) Undos(ctx context.Context, after uint64) ([]*Undo, error) {
	names, err := r.repo.Names(ctx, repo.Pins)
	if err != nil {
		return nil, err
	}
	var numbers []uint64
	for _, name := range names {
		name, isUndo := strings.CutSuffix(name, undoSuffix)
		if number, ok := repo.ParseNumber(name); ok && isUndo && number > after {
			numbers = append(numbers, number)
		}
	}
	undos := make([]*Undo, len(numbers))
	err = parallel.Each(ctx, parallel.Requests, numbers, func(ctx context.Context, i int, number uint64) error {
		// The name is written first, so its record may never have come, or be another writer's.
		rec, err := r.readRecord(ctx, number)
		if errors.Is(err, store.ErrMissing) || errors.Is(err, ErrDamaged) {
			return nil
		} else if err == nil && rec.Undo != nil {
			undos[i], rec.Undo.Applied = rec.Undo, slices.Contains(names, repo.NumberName(number)+appliedSuffix)
		}
		return err
	})
	return slices.DeleteFunc(undos, func(u *Undo) bool { return u == nil }), err
}

// pinUndo comes before the commit of a record that an undo makes, so that retention never sees it unpinned.
func (r *Run) pinUndo(ctx context.Context, rec *Record) error {
	if rec.Trigger != TriggerUndo {
		return nil
	}
	err := r.repo.Touch(ctx, repo.Pins, repo.NumberName(rec.Number))
	if err == nil && rec.Undo != nil {
		rec.Undo.After = rec.Number
		err = r.repo.Touch(ctx, repo.Pins, repo.NumberName(rec.Number)+undoSuffix)
	}
	return err
}
