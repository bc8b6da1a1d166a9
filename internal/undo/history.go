package undo

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run/journal"
	"agent-sidecar/internal/run/price"
)

// state is a generation of the run, or of the run beside it.
type state struct {
	checkpoint.Generation
	run  *checkpoint.Run
	step int
}

// history is what has happened to a workspace, by its run and by earlier undos.
type history struct {
	run, side *checkpoint.Run
	// generations are those of the run that name steps, and undos those of side.
	generations, undos []checkpoint.Generation
	// released is the last step that the agent was given.
	released int
	// releasedAt is when, if only the journal knows of it.
	releasedAt time.Time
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
	logged, err := journal.Load(ctx, h.run, new(price.List))
	if err != nil && live {
		return nil, fmt.Errorf("cannot tell whether the agent is in a tool: %w", err)
	}
	newest := h.newest()
	h.released = slices.Max(append([]int{lastOf(newest.Steps.Held)}, newest.Steps.Running...))
	for _, step := range logged.Steps {
		if step.Interrupted != "" || newest.Steps.Held.Has(step.Step) {
			continue
		}
		if h.released, h.releasedAt = max(h.released, step.Step), step.Released; live {
			return nil, inTool(step.Step)
		}
	}
	if live && len(newest.Steps.Running) > 0 {
		return nil, inTool(newest.Steps.Running[0])
	}
	return h, nil
}

func inTool(step int) error {
	return fmt.Errorf("the agent is in a tool (step %d), or its work is still being saved; try again once it is waiting, or has exited.\n"+
		"If you interrupted that tool, the sidecar learns of it only from the agent's next request or its exit", step)
}

func lastOf(steps checkpoint.StepSet) int {
	if len(steps) == 0 {
		return 0
	}
	return steps[len(steps)-1][1]
}

func (h *history) newest() checkpoint.Generation { return h.generations[len(h.generations)-1] }

// unsaved returns a step of which no generation knows, or 0.
func (h *history) unsaved() int {
	if steps := h.newest().Steps; !steps.Held.Has(h.released) && !slices.Contains(steps.Running, h.released) {
		return h.released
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
	if len(h.undos) == 0 {
		return h.released
	}
	undo := h.undos[len(h.undos)-1]
	i := slices.IndexFunc(h.generations, func(g checkpoint.Generation) bool {
		return g.Steps.Held.Has(h.released) || slices.Contains(g.Steps.Running, h.released)
	})
	if h.releasedAt.After(undo.Time) || i >= 0 && h.generations[i].Time.After(undo.Time) {
		return h.released
	}
	return undo.Steps.Last
}

func (h *history) target(ctx context.Context, opts Options) (state, error) {
	if opts.Saved != 0 {
		i := slices.IndexFunc(h.undos, func(g checkpoint.Generation) bool { return g.Number == opts.Saved })
		if i < 0 {
			return state{}, fmt.Errorf("%w: no undo of run %q made save %d", checkpoint.ErrNotFound, h.run.ID(), opts.Saved)
		}
		return state{h.undos[i], h.side, h.undos[i].Steps.Last}, nil
	}
	step := h.position() - 1
	// A step that a restore went back on has left nothing.
	for step > 0 && !h.newest().Steps.Held.Has(step) {
		step--
	}
	if opts.Step != nil {
		step = *opts.Step
	} else if step < 0 {
		return state{}, errors.New("the workspace stands at step 0, before the agent, so there is nothing to undo")
	}
	g, err := h.run.GenerationAfterStep(ctx, step)
	if err == nil && !g.Steps.BusySince.IsZero() {
		err = fmt.Errorf("%w: the state after step %d was not kept, since another step's tool was at work when it was read", checkpoint.ErrNotFound, step)
	}
	return state{g, h.run, step}, err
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
