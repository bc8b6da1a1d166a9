package handoff

import (
	"context"
	"fmt"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run"
)

// An Origin is the state of another run, from which a run with no history starts.
type Origin struct {
	Run *checkpoint.Run
	// Step, if set, names the state after that step. Else it is the one that a new pod of that run would get.
	Step *int
	// Workspace, if set, is where that run's files are on this machine.
	Workspace string
}

func (o *Origin) String() string {
	if o.Step == nil {
		return o.Run.ID()
	}
	return fmt.Sprintf("%s@%d", o.Run.ID(), *o.Step)
}

func (o *Origin) find(ctx context.Context) (g checkpoint.Generation, err error) {
	err = lookup(ctx, func(ctx context.Context) error {
		if o.Step == nil {
			g, err = o.Run.StartingGeneration(ctx)
		} else {
			g, err = o.Run.GenerationAfterStep(ctx, *o.Step)
		}
		return err
	})
	if err != nil {
		return g, fmt.Errorf("--from %s: %w", o, err)
	}
	return g, nil
}

// fork makes the origin's state the run's first generation. The new run counts its own steps, from 1.
func (s *start) fork(ctx context.Context, origin checkpoint.Generation) (uint64, error) {
	undos, err := s.From.Run.Undos(ctx, 0)
	if err != nil {
		return 0, fmt.Errorf("--from %s: %w", s.From, err)
	}
	for _, u := range undos {
		if u.After <= origin.Number {
			if s.undone = ""; len(u.Undone) > 0 {
				s.undone = run.UndoNote(u)
			}
		}
	}
	g, err := s.Run.Fork(ctx, s.From.Run, origin.Number, func(g *checkpoint.Generation) {
		if g.Steps, g.NoRollback = new(checkpoint.Steps), false; g.Trigger == checkpoint.TriggerUndo {
			g.Trigger = checkpoint.TriggerManual
		}
	})
	if err != nil {
		return 0, fmt.Errorf("--from %s: %w", s.From, err)
	}
	if s.Origin = s.From.String(); origin.Steps != nil {
		s.OriginSteps = origin.Steps.Held
	}
	return g.Number, nil
}
