package undo

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
)

// state is a generation of the run, or of the run beside it.
type state struct {
	checkpoint.Generation
	run  *checkpoint.Run
	step int
	// undone is the one step that going here takes back, if none was named. beside is whether it was running then.
	undone *run.PastStep
	beside bool
}

// history is what has happened to a workspace, by its run and by earlier undos.
type history struct {
	run, side *checkpoint.Run
	// generations are those of the run that name steps, and undos those of side.
	generations, undos []checkpoint.Generation
	// steps are those whose work is in the workspace, in the order in which they finished.
	steps []*run.PastStep
}

// readHistory refuses a run whose agent is in a tool.
func readHistory(ctx context.Context, opts Options) (_ *history, err error) {
	h := &history{run: opts.Run}
	if h.side, err = opts.Store.Run(opts.Run.ID() + Suffix); err != nil {
		return nil, err
	}
	info, err := h.run.Info(ctx)
	if err != nil {
		return nil, err
	}
	if h.generations, err = h.run.Generations(ctx); err != nil {
		return nil, err
	}
	h.generations = slices.DeleteFunc(h.generations, func(g checkpoint.Generation) bool { return g.Steps == nil })
	if len(h.generations) == 0 {
		return nil, fmt.Errorf("%w: the checkpoints of run %q name no steps", checkpoint.ErrNotFound, h.run.ID())
	}
	if h.undos, err = h.side.Generations(ctx); err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
		return nil, err
	}
	h.undos = slices.DeleteFunc(h.undos, func(g checkpoint.Generation) bool { return g.Steps == nil })

	live := info.Live && !opts.Died()
	// A step is in the journal before the agent gets it, and in a generation only later.
	logged, err := run.Load(ctx, h.run, new(price.List))
	if err != nil && live {
		return nil, fmt.Errorf("cannot tell whether the agent is in a tool: %w", err)
	}
	if h.steps = logged.InWorkspace(); logged.Damage() != "" || len(logged.Pods) == 0 {
		h.steps = stepsIn(h.generations)
	}
	for _, step := range h.steps {
		if live && step.Interrupted == "" && !h.newest().Steps.Held.Has(step.Number) {
			return nil, inTool(step.Number)
		}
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

func inTool(step int) error {
	return fmt.Errorf("the agent is in a tool (step %d), or its work is still being saved; try again once it is waiting, or has exited.\n"+
		"If you interrupted that tool, the sidecar learns of it only from the agent's next request or its exit", step)
}

func (h *history) newest() checkpoint.Generation { return h.generations[len(h.generations)-1] }

// latest returns the step that finished last, which is 0 for none.
func (h *history) latest() *run.Step {
	if len(h.steps) == 0 {
		return new(run.Step)
	}
	return h.steps[len(h.steps)-1].Step
}

// unsaved returns a step of which no generation knows, or 0.
func (h *history) unsaved() int {
	if steps, last := h.newest().Steps, h.latest().Number; !steps.Held.Has(last) && !slices.Contains(steps.Running, last) {
		return last
	}
	return 0
}

// last returns the newest that is known of the workspace.
func (h *history) last() state {
	if n := len(h.undos); n > 0 && h.undos[n-1].Time.After(h.newest().Time) {
		return state{Generation: h.undos[n-1], run: h.side}
	}
	return state{Generation: h.newest(), run: h.run}
}

// position returns the step that the workspace stands at: the last undo's, unless the agent has made one since.
func (h *history) position() int {
	last := h.latest()
	if len(h.undos) == 0 {
		return last.Number
	}
	undo := h.undos[len(h.undos)-1]
	i := slices.IndexFunc(h.generations, func(g checkpoint.Generation) bool { return g.Steps.Held.Has(last.Number) })
	if last.Began.After(undo.Time) || i >= 0 && h.generations[i].Time.After(undo.Time) {
		return last.Number
	}
	return undo.Steps.Last
}

func (h *history) target(ctx context.Context, opts Options) (state, error) {
	if opts.Saved != 0 {
		i := slices.IndexFunc(h.undos, func(g checkpoint.Generation) bool { return g.Number == opts.Saved })
		if i < 0 {
			return state{}, fmt.Errorf("%w: no undo of run %q made save %d", checkpoint.ErrNotFound, h.run.ID(), opts.Saved)
		}
		return state{Generation: h.undos[i], run: h.side, step: h.undos[i].Steps.Last}, nil
	}
	if opts.Step != nil {
		g, err := h.run.GenerationAfterStep(ctx, *opts.Step)
		return state{Generation: g, run: h.run, step: *opts.Step}, err
	}
	position := h.position()
	i := slices.IndexFunc(h.steps, func(s *run.PastStep) bool { return s.Number == position })
	if i < 0 {
		return state{}, errors.New("the workspace stands at step 0, before the agent, so there is nothing to undo")
	}
	target := state{run: h.run, undone: h.steps[i]}
	// A step that was cut short has no state after it.
	for _, step := range slices.Backward(h.steps[:i]) {
		if !h.newest().Steps.Held.Has(step.Number) {
			continue
		}
		target.step = step.Number
		at := slices.IndexFunc(h.generations, func(g checkpoint.Generation) bool { return g.Number == step.Generation })
		if at >= 0 && target.undone.Began.Before(step.Finished) && !h.generations[at].Steps.Held.Has(position) {
			// The two ran side by side, so there never was a state with all of one and nothing of the other.
			target.Generation, target.beside = h.generations[at], true
			return target, nil
		}
		break
	}
	var err error
	target.Generation, err = h.run.GenerationAfterStep(ctx, target.step)
	return target, err
}

// betweenTurns returns what changed after the target while the agent waited for a person.
func (h *history) betweenTurns(ctx context.Context, target state) (changes []checkpoint.Change, _ error) {
	for i := 1; i < len(h.generations); i++ {
		before, after := h.generations[i-1], h.generations[i]
		// What is new when a turn ends or the agent exits is the agent's own, such as its output, and so is what it does as it starts.
		waited := (after.Trigger == checkpoint.TriggerStep || after.Trigger == checkpoint.TriggerTimer) && len(after.Steps.Held) > 0 &&
			slices.Equal(before.Steps.Held, after.Steps.Held) && len(before.Steps.Running)+len(after.Steps.Running) == 0
		undone := slices.ContainsFunc(h.undos, func(g checkpoint.Generation) bool { return g.Time.After(before.Time) && g.Time.Before(after.Time) })
		if !waited || undone || !after.Time.After(target.Time) {
			continue
		}
		diff, err := h.run.Diff(ctx, before.Number, after.Number)
		if err != nil {
			return nil, err
		}
		changes = append(changes, slices.DeleteFunc(diff, func(c checkpoint.Change) bool { return c.Change == "time" || path.IsAbs(c.Path) })...)
	}
	return changes, nil
}
