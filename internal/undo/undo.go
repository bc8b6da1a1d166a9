// Package undo takes back what a run's steps did to its workspace, path by path, and nothing else.
//
// An undo claims nothing, so a live sidecar goes on. It adds two generations to the
// run, for before and after, and only then changes the files. So it can be finished
// or taken back whenever it stops.
package undo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run"
)

// The requests that take no number.
const (
	Step = "step"
	Turn = "turn"
	Redo = "redo"
)

// To is the request for the state after a step.
func To(step int) string { return fmt.Sprint("to ", step) }

// Saved is the request for what an undo saved.
func Saved(number uint64) string { return fmt.Sprint("saved ", number) }

const (
	maxLockWait = 10 * time.Second
	// maxNoted bounds the calls, and the paths, that the model is told of.
	maxNoted = 20
)

// Options describes an undo.
type Options struct {
	Run     *checkpoint.Run
	Save    checkpoint.SaveOptions
	Request string
	// Git allows changes in .git.
	Git bool
	// Died reports whether the run's sidecar is known to be gone, although it was heard from just now.
	Died func() bool
}

// A Plan is what an undo would do. No tool call is released in the workspace until it is closed.
type Plan struct {
	*checkpoint.Rewind
	Undo checkpoint.Undo
	// From and To are the last steps that stand, before and after. Gone are those that it takes back, and Back those that it brings back.
	From, To   int
	Gone, Back checkpoint.StepSet
	// Shared are the paths that stay since a step that stands may have changed them, and Late those that were last written while no tool ran.
	Shared, Late []string
	// Interrupted is the step that was running when the sidecar died, or 0.
	Interrupted int
	Commits     Commits

	opts    Options
	history *history
	edits   []checkpoint.Edit
	unlock  func()
}

// New plans an undo. It changes neither the workspace nor any history.
func New(ctx context.Context, opts Options) (*Plan, error) {
	wait, cancel := context.WithTimeout(ctx, maxLockWait)
	defer cancel()
	unlock, err := checkpoint.LockWorkspace(wait, opts.Save.Workspace, true)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("another undo, or some other program, holds a lock on %q", opts.Save.Workspace)
	}
	p := &Plan{opts: opts, unlock: unlock}
	if err == nil {
		err = p.plan(ctx)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return p, nil
}

// Close lets the agent go on.
func (p *Plan) Close() {
	p.Rewind.Close()
	p.unlock()
}

// Saved returns the number under which what was there is kept, once the plan is applied.
func (p *Plan) Saved() uint64 {
	if p.Undo.Resumes {
		return p.history.Undos[p.history.firstTry()].Before
	}
	return p.Undo.Before
}

func (p *Plan) plan(ctx context.Context) (err error) {
	if p.history, err = readHistory(ctx, p.opts); err != nil {
		return err
	}
	h, request := p.history, p.opts.Request
	now := h.current()
	p.Undo = checkpoint.Undo{Request: request, LastStep: max(h.LastStep, h.newest.Steps.Last), Undone: now.Undone, GitUndone: now.GitUndone}
	kind, argument, _ := strings.Cut(request, " ")
	number, _ := strconv.Atoi(argument)
	switch halfDone := h.halfDone(); {
	case halfDone && (request == now.Request || request == Step && now.Request != Redo):
		p.Undo.Request, p.Undo.Resumes = now.Request, true
		p.edits, err = h.edits(ctx, now.Before, now.After)
	case halfDone && now.Request == Redo && kind != "saved":
		err = errors.New("the last redo stopped half way; 'sidecar redo' finishes it")
	case request == Redo:
		var first, end int
		if first, end, err = h.lastUndo(); err == nil {
			err = p.takeBackUndos(ctx, first, end)
		}
	case kind == "saved":
		err = p.bringBack(ctx, uint64(number))
	case halfDone:
		err = errors.New("the last undo stopped half way; 'sidecar undo' finishes it, and 'sidecar redo' takes it back")
	case kind == "to":
		err = p.goTo(ctx, number)
	default:
		err = p.goBack(ctx, request == Turn)
	}
	if err != nil {
		return err
	}
	if p.Undo.Resumes {
		now = h.before(h.firstTry())
	}
	p.From, p.To = h.position(now.Undone), h.position(p.Undo.Undone)
	p.Gone, p.Back = p.Undo.Undone.Minus(now.Undone), now.Undone.Minus(p.Undo.Undone)
	p.edits = slices.DeleteFunc(p.edits, func(e checkpoint.Edit) bool { return agents.IsHistory(e.Path) })
	p.Rewind, err = p.opts.Run.NewRewind(ctx, p.opts.Save, p.edits)
	return err
}

func (p *Plan) goBack(ctx context.Context, turn bool) error {
	standing, undone := p.history.standing(p.Undo.Undone), p.Undo.Undone
	if len(standing) == 0 {
		return fmt.Errorf("run %s stands at step 0, before the agent, so there is nothing to undo; 'sidecar runs' lists the others", p.opts.Run.ID())
	}
	last := standing[len(standing)-1]
	if turn && last.Turn == 0 {
		return fmt.Errorf("%w: the journal does not say which turn step %d is of; give --to", checkpoint.ErrNotFound, last.Number)
	}
	for _, step := range standing {
		if step == last || turn && step.Turn == last.Turn {
			undone = undone.With(step.Number)
		}
	}
	return p.setUndone(ctx, undone)
}

// goTo also keeps undone what was so when the step ran.
func (p *Plan) goTo(ctx context.Context, step int) error {
	h := p.history
	at := slices.IndexFunc(h.steps, func(s *run.PastStep) bool { return s.Number == step })
	if step != 0 && (at < 0 || !h.newest.Steps.Held.Has(step)) {
		return fmt.Errorf("%w: run %q has no state after step %d; 'sidecar report' lists the steps", checkpoint.ErrNotFound, h.stored.ID(), step)
	}
	var undone checkpoint.StepSet
	for _, u := range h.Undos {
		if u.LastStep < step {
			undone = u.Undone
		}
	}
	for _, later := range h.steps[at+1:] {
		undone = undone.With(later.Number)
	}
	return p.setUndone(ctx, undone)
}

// takeBackUndos reverses those in a range of the history's.
func (p *Plan) takeBackUndos(ctx context.Context, first, end int) error {
	h := p.history
	p.Undo.Undone, p.Undo.GitUndone = h.before(first).Undone, h.before(first).GitUndone
	for _, u := range slices.Backward(h.Undos[first:end]) {
		edits, err := h.edits(ctx, u.After, u.Before)
		if err != nil {
			return err
		}
		p.edits = append(p.edits, edits...)
	}
	return nil
}

// bringBack also finds the saves that earlier releases kept in a run of their own.
func (p *Plan) bringBack(ctx context.Context, number uint64) error {
	h := p.history
	if i := slices.IndexFunc(h.Undos, func(u *checkpoint.Undo) bool { return u.Before == number }); i >= 0 {
		return p.takeBackUndos(ctx, i, len(h.Undos))
	}
	notFound := fmt.Errorf("%w: no undo of run %q made save %d", checkpoint.ErrNotFound, h.stored.ID(), number)
	side, err := h.stored.Store().Run(h.stored.ID() + ".undo")
	if err != nil {
		return notFound
	}
	saves, err := side.Generations(ctx)
	i := slices.IndexFunc(saves, func(g checkpoint.Generation) bool { return g.Number == number && g.Steps != nil })
	if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
		return err
	} else if i < 0 {
		return notFound
	}
	last := h.stored
	if len(h.Undos) == 0 && saves[len(saves)-1].Time.After(h.newest.Time) {
		last = side
	}
	from, err := last.Tree(ctx, 0)
	if err != nil {
		return err
	}
	to, err := side.Tree(ctx, number)
	if err != nil {
		return err
	}
	p.edits, _ = pickGit(from.EditsTo(to), true, p.opts.Git)
	p.Undo.Undone = h.newest.Steps.Held.Minus(saves[i].Steps.Held)
	return nil
}

// Apply stores the undo, and then changes the files. Once p.Undo.After is not 0 it is stored, whatever the error.
func (p *Plan) Apply(ctx context.Context) error {
	h, u := p.history, &p.Undo
	for _, step := range h.steps {
		for _, call := range step.Tools {
			if u.Undone.Has(step.Number) {
				u.Calls = append(u.Calls, checkpoint.UndoneCall{Step: step.Number, Name: call.Name, ID: call.ID})
			}
		}
	}
	u.Calls = u.Calls[max(len(u.Calls)-maxNoted, 0):]
	for _, e := range p.edits {
		if len(u.Paths) < maxNoted && !e.Written().Equal(e.Reversed().Written()) && gitDirOf(e) == "" && !slices.Contains(u.Paths, e.Path) {
			u.Paths = append(u.Paths, e.Path)
		}
	}
	if err := p.Commit(ctx, h.generationWith(h.current().Undone), h.generationWith(u.Undone), u); err != nil {
		u.After = 0
		return fmt.Errorf("nothing was changed, since the undo could not be stored: %w", err)
	}
	if h.halfDone() {
		if err := checkpoint.Sweep(p.opts.Save.Workspace, p.edits); err != nil {
			return err
		}
	}
	return p.Rewind.Apply(ctx, u)
}
