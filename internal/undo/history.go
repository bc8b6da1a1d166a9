package undo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
)

// maxSaveWait is how long an undo waits for a live sidecar to store a step that has finished.
const maxSaveWait = 5 * time.Second

// history is what has happened to a workspace, by its run and by earlier undos.
type history struct {
	*run.History
	stored *checkpoint.Run
	// generations are those that the run's sidecars made.
	generations []checkpoint.Generation
	// newest may also be an undo's.
	newest checkpoint.Generation
	// steps are those that no restore has gone back on, in the order in which they finished.
	steps []*run.PastStep
	trees map[uint64]checkpoint.Tree
}

// readHistory refuses a run whose agent is in a tool.
func readHistory(ctx context.Context, opts Options) (*history, error) {
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		info, err := opts.Run.Info(ctx)
		if err != nil {
			return nil, err
		}
		h, err := load(ctx, opts.Run)
		if err != nil || !info.Live || opts.Died() {
			return h, err
		}
		if dir := h.newest.Source.Workspace; dir != "" && dir != opts.Save.Workspace {
			return nil, fmt.Errorf("run %s is live in %q; undo it there, or once its sidecar has stopped, or been silent for three minutes", info.ID, dir)
		}
		// A step is in the journal before the agent gets it, and in a generation only later.
		unsaved := h.unsaved()
		if len(unsaved) == 0 {
			return h, nil
		}
		if last := unsaved[len(unsaved)-1]; last.Finished.IsZero() && time.Since(began) > maxSaveWait/5 || time.Since(began) > maxSaveWait {
			return nil, fmt.Errorf("the agent is in a tool (step %d), or its work is still being saved; try again once it is waiting, or has exited.\n"+
				"If you interrupted that tool, the sidecar learns of it only from the agent's next request or its exit", last.Number)
		}
	}
}

func load(ctx context.Context, stored *checkpoint.Run) (_ *history, err error) {
	h := &history{stored: stored, trees: map[uint64]checkpoint.Tree{}}
	if h.generations, err = stored.Generations(ctx); err != nil {
		return nil, err
	}
	h.generations = slices.DeleteFunc(h.generations, func(g checkpoint.Generation) bool {
		if g.Steps != nil {
			h.newest = g
		}
		return g.Steps == nil || g.Trigger == checkpoint.TriggerUndo
	})
	if len(h.generations) == 0 {
		return nil, fmt.Errorf("%w: the checkpoints of run %q name no steps", checkpoint.ErrNotFound, stored.ID())
	}
	if h.History, err = run.Load(ctx, stored, new(price.List)); err != nil {
		return nil, err
	}
	if h.steps = h.InWorkspace(); h.Damage() != "" || len(h.Pods) == 0 {
		h.steps, h.Owners = stepsIn(h.generations), nil
	}
	return h, nil
}

// stepsIn orders steps by the generations alone.
func stepsIn(generations []checkpoint.Generation) (steps []*run.PastStep) {
	newest, seen := generations[len(generations)-1].Steps, checkpoint.StepSet{}
	add := func(numbers []int) {
		for _, number := range numbers {
			steps = append(steps, &run.PastStep{Step: &run.Step{Number: number}})
		}
	}
	for _, g := range generations {
		add(slices.DeleteFunc(g.Steps.Held.Without(seen), func(number int) bool { return !newest.Held.Has(number) }))
		seen = seen.Plus(g.Steps.Held)
	}
	add(newest.Running)
	return steps
}

// lastRead returns the steps of the last generation that a sidecar made.
func (h *history) lastRead() *checkpoint.Steps { return h.generations[len(h.generations)-1].Steps }

// unsaved returns the last pod's steps that no generation holds.
func (h *history) unsaved() []*run.PastStep {
	return slices.DeleteFunc(slices.Clone(h.steps), func(s *run.PastStep) bool { return s.Interrupted != "" || h.newest.Steps.Held.Has(s.Number) })
}

// standing returns the steps that are not among undone.
func (h *history) standing(undone checkpoint.StepSet) []*run.PastStep {
	return slices.DeleteFunc(slices.Clone(h.steps), func(s *run.PastStep) bool { return undone.Has(s.Number) })
}

// position returns the last of them, or 0.
func (h *history) position(undone checkpoint.StepSet) int {
	if steps := h.standing(undone); len(steps) > 0 {
		return steps[len(steps)-1].Number
	}
	return 0
}

// before returns the undo before the one at index i, which for the first is the zero value.
func (h *history) before(i int) checkpoint.Undo {
	if i == 0 {
		return checkpoint.Undo{}
	}
	return *h.Undos[i-1]
}

func (h *history) current() checkpoint.Undo { return h.before(len(h.Undos)) }

// halfDone reports whether the last undo stopped half way, in the files that the run still has.
func (h *history) halfDone() bool {
	u := h.current()
	return len(h.Undos) > 0 && !u.Applied &&
		!slices.ContainsFunc(h.Pods, func(p *run.Pod) bool { return p.Outcome == coordinator.StartRestored && p.Began.After(u.Time) })
}

// firstTry returns the index of the last undo that does not resume another.
func (h *history) firstTry() int {
	i := len(h.Undos) - 1
	for i > 0 && h.Undos[i].Resumes {
		i--
	}
	return i
}

// lastUndo returns the range of h.Undos that a redo takes back: an undo, and those that resumed it.
func (h *history) lastUndo() (first, end int, err error) {
	var stack [][2]int
	for i, u := range h.Undos {
		switch top := len(stack) - 1; {
		case u.Request == Redo && !u.Resumes:
			stack = stack[:max(top, 0)]
		case u.Request == Redo:
		case u.Resumes && top >= 0:
			stack[top][1] = i + 1
		default:
			stack = append(stack, [2]int{i, i + 1})
		}
	}
	if len(stack) == 0 {
		return 0, 0, errors.New("there is no undo to take back")
	}
	return stack[len(stack)-1][0], stack[len(stack)-1][1], nil
}

// generationWith returns what a generation says of the steps if these are undone.
func (h *history) generationWith(undone checkpoint.StepSet) checkpoint.Generation {
	g := h.newest
	steps := *g.Steps
	steps.Last, steps.Running = max(steps.Last, h.LastStep), nil
	for _, step := range h.standing(undone) {
		if !steps.Held.Has(step.Number) && step.Interrupted == "" {
			steps.Running = append(steps.Running, step.Number)
		}
	}
	if slices.Sort(steps.Running); len(steps.Running) == 0 {
		g.Clean, steps.BusySince = g.Clean || steps.Busy(), time.Time{}
	} else if g.Clean = false; !steps.Busy() {
		steps.BusySince = g.Time
	}
	g.Steps = &steps
	return g
}

func (h *history) tree(ctx context.Context, generation uint64) (t checkpoint.Tree, err error) {
	t, ok := h.trees[generation]
	if !ok {
		t, err = h.stored.Tree(ctx, generation)
		h.trees[generation] = t
	}
	return t, err
}

func (h *history) edits(ctx context.Context, from, to uint64) ([]checkpoint.Edit, error) {
	before, err := h.tree(ctx, from)
	if err != nil {
		return nil, err
	}
	after, err := h.tree(ctx, to)
	if err != nil {
		return nil, err
	}
	return before.EditsTo(after), nil
}
