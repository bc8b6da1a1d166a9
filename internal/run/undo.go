package run

import (
	"context"
	"fmt"
	"strings"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/run/journal"
)

// A Source holds a run's events: its journal, and the undos, which other processes make
// beside a live sidecar. A [*checkpoint.Run] is one.
type Source interface {
	journal.Source
	Undos(ctx context.Context, after uint64) ([]*checkpoint.Undo, error)
}

// addUndos comes after the journal, since each undo says in full what is undone from then on.
func (h *History) addUndos(ctx context.Context, from Source) error {
	undos, err := from.Undos(ctx, h.undoNumber())
	if err != nil {
		return fmt.Errorf("read the run's undos: %w", err)
	}
	for _, u := range undos {
		h.Apply(Event{Undo: u})
	}
	return nil
}

func (s *State) undoNumber() uint64 {
	if s.Undo == nil {
		return 0
	}
	return s.Undo.After
}

// IsUndone reports whether the user has taken a step back.
func (s *State) IsUndone(step int) bool { return s.Undo != nil && s.Undo.Undone.Has(step) }

// undoNote is empty if the model knows of the newest undo, or never heard of what that has brought back.
func (s *State) undoNote(known uint64) string {
	if s.undoNumber() <= known || len(s.Undo.Undone) == 0 && s.Told == 0 {
		return ""
	}
	return UndoNote(s.Undo)
}

// UndoNote tells a model which of its steps are gone.
func UndoNote(u *checkpoint.Undo) string {
	lines := []string{"The user has brought back the work of yours that they had undone."}
	if len(u.Undone) > 0 {
		lines[0] = fmt.Sprintf("The user has undone part of your work: %s. Its changes to the workspace's files are gone, although your conversation still shows them. "+
			"Whatever it did outside the workspace was not undone.", StepsText(u.Undone))
	}
	for _, call := range u.Calls {
		if text := fmt.Sprintf("- Step %d: %s", call.Step, call.Name); call.ID != "" {
			lines = append(lines, plain.Line(text+" (call "+call.ID+")"))
		} else {
			lines = append(lines, plain.Line(text))
		}
	}
	if len(u.Paths) > 0 {
		lines = append(lines, fmt.Sprintf("Read files again before you rely on them. Among those that changed: %q", u.Paths))
	}
	return strings.Join(lines, "\n")
}

// StepsText returns "step 3", or "steps 3-5, 7".
func StepsText(steps checkpoint.StepSet) string {
	if steps.Len() == 1 {
		return "step " + steps.String()
	}
	return "steps " + steps.String()
}

// maxUndoLookup is how long a user's prompt waits for the store.
const maxUndoLookup = time.Second

// TellOfUndo returns the note on an undo that the live model has not been told of, or "".
func (r *Recorder) TellOfUndo(ctx context.Context) (note string) {
	if r.opts.Store == nil || !r.Resumed() {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, maxUndoLookup)
	defer cancel()
	undos, err := r.opts.Store.Undos(ctx, read(r, (*State).undoNumber))
	if err != nil {
		return "" // the next prompt asks again
	}
	r.with(func(s *State) []Event {
		for _, u := range undos {
			s.Apply(Event{Undo: u})
		}
		if note = s.undoNote(s.Told); note == "" {
			return nil
		}
		return []Event{{Told: s.Undo.After}}
	})
	return note
}
