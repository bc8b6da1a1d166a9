package report

import (
	"context"
	"errors"
	"fmt"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/run/price"
)

// Options says how to read a run.
type Options struct {
	// Prices are for the calls that had none when they were made.
	Prices *price.List
	// ShowSecrets masks nothing, and includes the files that hold secrets and those outside the workspace.
	ShowSecrets bool
	// WholeResults keeps the middle of long ones, at the cost of memory.
	WholeResults bool
	// Environ, as from os.Environ, may hold secrets that the run had too.
	Environ []string
}

// facts is what the store says of a run.
type facts struct {
	info    checkpoint.RunInfo
	beats   map[uint64]time.Time
	history *run.History
	story   *run.Story
	notes   []string
	differ  Differ
}

func gather(ctx context.Context, stored *checkpoint.Run, info checkpoint.RunInfo, opts Options, observers ...run.Observer) (f facts, err error) {
	f.info = info
	if f.beats, err = stored.Heartbeats(ctx); err != nil {
		return f, err
	}
	if f.history, err = run.Load(ctx, stored, opts.Prices, observers...); err != nil {
		return f, err
	}
	f.history.CountInFlight(info.Live && !f.unrecordedPod())
	f.differ, err = newDiffer(ctx, stored, f.history, opts)
	return f, err
}

// Summarize reads as much as a list of runs needs.
func Summarize(ctx context.Context, stored *checkpoint.Run, info checkpoint.RunInfo, opts Options) (Summary, error) {
	f, err := gather(ctx, stored, info, opts)
	if err != nil {
		return Summary{}, err
	}
	return f.summary(f.pods()), nil
}

// Load reads a run, live or not. It returns [checkpoint.ErrNotFound] if the store holds nothing of it.
func Load(ctx context.Context, stored *checkpoint.Run, opts Options) (*Report, error) {
	info, err := stored.Info(ctx)
	if err != nil {
		return nil, err
	}
	story := &run.Story{Room: maxResults}
	if opts.WholeResults {
		story.Room = 0
	}
	f, err := gather(ctx, stored, info, opts, story)
	if err != nil {
		return nil, err
	}
	f.story = story
	if pod := f.history.Pod; !info.Live || pod != nil && pod.Stop != nil {
		if err := f.history.Foresee(ctx, stored); errors.Is(err, checkpoint.ErrDamaged) {
			f.notes = append(f.notes, fmt.Sprintf("The last start's interrupted calls cannot be told, since %v.", err))
		} else if err != nil {
			return nil, err
		}
	}
	if len(f.history.Pods) == 0 {
		return f.fromGenerations(ctx, stored)
	}
	if err := f.findChanges(ctx, stored); err != nil {
		return nil, err
	}
	r := f.report()
	return r, r.addChanges(ctx, stored)
}

// findChanges fills in the steps whose pod died between a commit and the entry for it.
func (f *facts) findChanges(ctx context.Context, stored *checkpoint.Run) error {
	lost := map[uint64][]*run.PastStep{}
	for _, s := range f.history.Steps {
		if s.Generation > 1 && s.After < s.Generation {
			lost[s.Generation] = append(lost[s.Generation], s)
		}
	}
	for number, steps := range lost {
		from := number - 1
		for _, g := range f.history.Generations {
			if g.Value.Number < number && g.Time.Before(steps[0].Began) {
				from = g.Value.Number
			}
		}
		changes, err := stored.Diff(ctx, from, number)
		if errors.Is(err, checkpoint.ErrNotFound) || errors.Is(err, checkpoint.ErrDamaged) {
			f.notes = append(f.notes, fmt.Sprintf("The paths that checkpoint %d changed are not known.", number))
			continue
		} else if err != nil {
			return err
		}
		g := run.Generation{Number: number, Parent: from}
		g.SetChanges(changes, 0, nil)
		for _, s := range steps {
			g.Steps = append(g.Steps, s.Number)
		}
		f.history.Attribute(&g)
	}
	return nil
}

// fromGenerations reports a run that has no journal.
func (f *facts) fromGenerations(ctx context.Context, stored *checkpoint.Run) (*Report, error) {
	generations, err := stored.Generations(ctx)
	if errors.Is(err, checkpoint.ErrDamaged) {
		f.notes = append(f.notes, "Some checkpoints are damaged, and are not listed.")
	} else if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
		return nil, err
	}
	r := f.report()
	for _, g := range generations {
		r.Generations = append(r.Generations, Generation{g.Number, g.Time, string(g.Trigger)})
	}
	if len(generations) > 0 {
		r.Started = generations[0].Time
	}
	return r, nil
}
