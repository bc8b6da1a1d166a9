// Package undo takes a workspace back to its state after a step of a run.
//
// It never writes to the run, whose sidecar may be live. Each undo saves the
// workspace, before and after, in a run of its own beside it. There a
// generation's steps say which step of the first run the workspace stood at.
package undo

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/internal/agents"
)

// Suffix makes the id of the run that holds what was undone.
const Suffix = ".undo"

// Options describes an undo.
type Options struct {
	Store *checkpoint.Store
	Run   *checkpoint.Run
	Save  checkpoint.SaveOptions
	// Step is where to go, or nil for one step back. Saved, if set, names what an earlier undo saved instead.
	Step  *int
	Saved uint64
	// Git allows changes in .git.
	Git bool
	// Died reports whether the run's sidecar is known to be gone, although it was heard from just now.
	Died func() bool
}

// A Plan is what an undo would do.
type Plan struct {
	// From and To are steps.
	From, To int
	Changes  []checkpoint.Change
	// Outside holds the changes that no step made, and that the undo would lose.
	Outside []checkpoint.Change
	// Shared holds the paths that stay as they are, since they changed while steps From and To were both running.
	Shared []string
	// Interrupted is the step that was running when the sidecar died, or 0.
	Interrupted int
	// Unclean is set if files were moving when the target was read.
	Unclean bool

	opts            Options
	history         *history
	present, target checkpoint.Tree
	spare           func(path string) bool
}

// New plans an undo. It changes neither the workspace nor any history.
func New(ctx context.Context, opts Options) (*Plan, error) {
	h, err := readHistory(ctx, opts)
	if err != nil {
		return nil, err
	}
	p := &Plan{opts: opts, history: h, From: h.position(), Interrupted: h.unsaved()}
	target, err := h.target(ctx, opts)
	if err != nil {
		return nil, err
	}
	p.To, p.Unclean = target.step, !target.Clean && !target.beside
	if p.target, err = target.run.Tree(ctx, target.Number); err != nil {
		return nil, err
	}
	last := h.last()
	known, err := last.run.Tree(ctx, last.Number)
	if err != nil {
		return nil, err
	}
	excluded, err := excludedBy(ctx, last)
	if err != nil {
		return nil, err
	}
	p.opts.Save.Exclude = slices.Concat(excluded, opts.Save.Exclude)
	if p.present, err = opts.Run.ReadTree(ctx, p.opts.Save); err != nil {
		return nil, fmt.Errorf("read the workspace: %w", err)
	}

	unknown := map[string]bool{}
	for _, path := range slices.Concat(p.present.Unknown(), p.target.Unknown(), known.Unknown()) {
		unknown[path] = true
	}
	p.spare = func(name string) bool {
		return unknown[name] || agents.IsHistory(name) || !opts.Git && path.Base(name) == ".git"
	}
	p.Changes = p.present.ChangesTo(p.target, p.spare)
	p.Outside = known.ChangesTo(p.present, p.spare)
	if target.beside {
		for _, c := range target.undone.Changes {
			if !p.spare(c.Path) && !slices.ContainsFunc(p.Changes, func(undone checkpoint.Change) bool { return undone.Path == c.Path }) {
				p.Shared = append(p.Shared, c.Path)
			}
		}
		if len(p.Shared) > 0 && len(p.Changes) == 0 {
			return nil, fmt.Errorf("%w: step %d ran beside step %d, and its changes cannot be told from that one's; --to names an earlier step", checkpoint.ErrNotFound, p.From, p.To)
		}
	}
	between, err := h.betweenTurns(ctx, target)
	for _, c := range between {
		same := func(other checkpoint.Change) bool { return other.Path == c.Path }
		if slices.ContainsFunc(p.Changes, same) && !slices.ContainsFunc(p.Outside, same) {
			p.Outside = append(p.Outside, c)
		}
	}
	return p, err
}

// excludedBy returns patterns for what the run's own rules left out, which must stay out of the store now too.
func excludedBy(ctx context.Context, s state) ([]string, error) {
	entries, err := s.run.Entries(ctx, s.Number)
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	var patterns []string
	for _, e := range entries {
		if (e.Reason == "excluded" || e.Reason == "git-ignored") && !path.IsAbs(e.Path) {
			patterns = append(patterns, "/"+escape.Replace(e.Path))
		}
	}
	return patterns, err
}

// Apply saves the present, and then makes the changes. Once saved is not 0, it names that
// save, whatever the error.
func (p *Plan) Apply(ctx context.Context) (saved uint64, err error) {
	side := p.history.side
	// Time has passed, if a person was asked.
	if _, err := readHistory(ctx, p.opts); err != nil {
		return 0, err
	}
	if err := side.ShareData(ctx, p.opts.Run); err != nil {
		return 0, err
	}
	saver, err := side.NewSaver(ctx, p.opts.Save)
	if err != nil {
		return 0, err
	}
	defer saver.Close()
	before, err := save(ctx, saver, p.From)
	if err == nil {
		err = maintain.Pin(ctx, side, before)
	}
	if err == nil {
		err = p.checkSaved(ctx, before)
	}
	if err != nil {
		return 0, fmt.Errorf("nothing was changed, since the present could not be saved whole: %w", err)
	}
	if err := p.target.Apply(ctx, p.opts.Save.Workspace, p.Changes); err != nil {
		return before, err
	}
	if _, err := save(ctx, saver, p.To); err != nil {
		return before, fmt.Errorf("the files are undone, but that could not be recorded: %w", err)
	}
	return before, nil
}

func save(ctx context.Context, saver *checkpoint.Saver, step int) (uint64, error) {
	steps := &checkpoint.Steps{Last: step}
	if step > 0 {
		steps.Held = checkpoint.StepSet{{1, step}}
	}
	read, stored, err := saver.Save(ctx, checkpoint.ReadOptions{Steps: func(func() checkpoint.Changes) *checkpoint.Steps { return steps }})
	if err == nil && len(read.Problems) > 0 {
		err = fmt.Errorf("%q is %s", read.Problems[0].Path, read.Problems[0].Reason)
	}
	return stored.Generation.Number, err
}

// checkSaved makes sure that the save can be read back, and is what the plan was made for.
func (p *Plan) checkSaved(ctx context.Context, generation uint64) error {
	side := p.history.side
	if _, err := maintain.Verify(ctx, side, generation, nil); err != nil {
		return err
	}
	stored, err := side.Tree(ctx, generation)
	if err != nil {
		return err
	}
	if moved := p.present.ChangesTo(stored, p.spare); len(moved) > 0 {
		return fmt.Errorf("%q has changed meanwhile", moved[0].Path)
	}
	return nil
}
