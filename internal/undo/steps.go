package undo

import (
	"context"
	"fmt"
	"slices"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/run"
)

// A move is a span whose changes to the files, to git's directories, or to both, go back or come again.
type move struct {
	span
	files, git bool
}

// setUndone plans what makes these the steps that are undone.
func (p *Plan) setUndone(ctx context.Context, undone checkpoint.StepSet) error {
	h, was := p.history, p.history.current()
	if p.Undo.Undone = undone; p.opts.Git {
		p.Undo.GitUndone = undone
	}
	// Retention may have dropped all that the sidecar saved of the last steps.
	if lost := h.newest.Steps.Held.Minus(h.lastRead().Held); !slices.Equal(lost.Minus(undone), lost.Minus(was.Undone)) {
		return p.noState()
	}
	if err := p.takeBackUnsaved(ctx); err != nil {
		return err
	}
	var back, again []move
	add := func(moves []move, m move) []move {
		if last := len(moves) - 1; last >= 0 && moves[last].to.Number == m.from.Number && moves[last].files == m.files && moves[last].git == m.git {
			moves[last].join(m.span)
		} else if m.files || m.git {
			return append(moves, m)
		}
		return moves
	}
	for _, s := range h.spans() {
		if err := p.noteShared(ctx, s, was.Undone); err != nil {
			return err
		}
		back = add(back, move{s, !s.within(was.Undone) && s.within(undone), !s.within(was.GitUndone) && s.within(p.Undo.GitUndone)})
		again = add(again, move{s, s.within(was.Undone) && !s.within(undone), s.within(was.GitUndone) && !s.within(p.Undo.GitUndone)})
	}
	for _, m := range slices.Backward(back) {
		if err := p.add(ctx, m, true); err != nil {
			return err
		}
	}
	for _, m := range again {
		if err := p.add(ctx, m, false); err != nil {
			return err
		}
	}
	if len(p.Shared) > 0 && len(p.edits) == 0 {
		return fmt.Errorf("%w: %s ran beside another, and the changes cannot be told apart; --to names an earlier step",
			checkpoint.ErrNotFound, run.StepsText(undone.Minus(was.Undone)))
	}
	return p.noteCommits(back)
}

// noteShared looks at a span of which only some steps are to stand.
func (p *Plan) noteShared(ctx context.Context, s span, wasUndone checkpoint.StepSet) error {
	split, beside := s.splitBy(p.Undo.Undone)
	if !split || !slices.ContainsFunc(s.steps, func(step *run.PastStep) bool { return wasUndone.Has(step.Number) != p.Undo.Undone.Has(step.Number) }) {
		return nil
	}
	edits, err := p.editsOf(ctx, s)
	edits, _ = pickGit(edits, true, p.opts.Git)
	for _, e := range edits {
		if !beside {
			return p.noState()
		}
		p.Shared = append(p.Shared, e.Path)
	}
	return err
}

func (p *Plan) noState() error {
	return fmt.Errorf("%w: run %q has no state after step %d, since every checkpoint that is kept of it may hold work of a later step; --to names another",
		checkpoint.ErrNotFound, p.opts.Run.ID(), p.history.position(p.Undo.Undone))
}

// editsOf returns what a span's steps did.
func (p *Plan) editsOf(ctx context.Context, s span) ([]checkpoint.Edit, error) {
	if s.from.Number == 0 {
		return nil, p.noState()
	}
	edits, err := p.history.edits(ctx, s.from.Number, s.to.Number)
	var own []checkpoint.Edit
	for _, e := range edits {
		ours, theirs := s.judge(e)
		if gitDirOf(e) != "" && !s.theirs[e.Path] {
			ours, theirs = true, false // Agents run 'git status' beside their requests.
		}
		switch e.Disputed = theirs; {
		case agents.IsHistory(e.Path):
		case ours:
			own = append(own, e)
		case !s.theirs[e.Path]:
			p.Late = append(p.Late, e.Path)
		}
	}
	return own, err
}

func (p *Plan) add(ctx context.Context, m move, back bool) error {
	edits, err := p.editsOf(ctx, m.span)
	for i, e := range edits {
		if back {
			edits[i] = e.Reversed()
		}
	}
	edits, leftRefs := pickGit(edits, m.files, m.git)
	p.edits, p.Commits.Inside = append(p.edits, edits...), p.Commits.Inside || leftRefs && back && !p.opts.Git
	return err
}

// takeBackUnsaved deals with a step whose end no checkpoint saw. What has changed since may be anybody's.
func (p *Plan) takeBackUnsaved(ctx context.Context) error {
	h := p.history
	for _, step := range h.unsaved() {
		seen := slices.Contains(h.lastRead().Running, step.Number) && (h.Pod == nil || h.Pod.Stop != nil && h.Pod.Stop.Code == 0)
		if !seen && p.Undo.Undone.Has(step.Number) && !h.IsUndone(step.Number) {
			p.Interrupted = step.Number
		}
	}
	if p.Interrupted == 0 {
		return nil
	}
	present, err := h.stored.ReadTree(ctx, p.opts.Save)
	if err != nil {
		return fmt.Errorf("read the workspace: %w", err)
	}
	last, err := h.tree(ctx, 0)
	if err != nil {
		return err
	}
	p.edits, p.Commits.Inside = pickGit(present.EditsTo(last), true, p.opts.Git)
	for i := range p.edits {
		p.edits[i].Disputed = true
	}
	return nil
}

// noteCommits finds out whether git's head stays where the undone steps left it.
func (p *Plan) noteCommits(back []move) error {
	workspace := p.opts.Save.Workspace
	if now := checkpoint.SourceOf(workspace); len(back) > 0 && back[0].from.Source.Workspace != "" && !sameHead(back[0].from.Source, now) {
		p.Commits.Was, p.Commits.Now = back[0].from.Source, now
		head := p.Commits.Was
		for _, m := range back {
			p.Commits.Others, head = p.Commits.Others || !sameHead(head, m.from.Source), m.to.Source
		}
		p.Commits.Others = p.Commits.Others || !sameHead(head, now)
	}
	repository := checkpoint.FindRepository(workspace)
	switch {
	case !p.opts.Git:
		return nil
	case repository.Outside(workspace) && (p.Commits.Was.Workspace != "" || !slices.ContainsFunc(p.edits, func(e checkpoint.Edit) bool { return gitDirOf(e) != "" })):
		return fmt.Errorf("--git cannot take back what is in %q, which lies outside the workspace, so that no checkpoint holds it; "+
			"without --git, undo takes back the files and prints git's command for the commits", repository.Common)
	}
	p.Commits = Commits{}
	return nil
}
