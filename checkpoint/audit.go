package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/internal/repo"
)

// maxReadBack is how much a final save fetches of the packs that it needs, the smallest first.
const maxReadBack = 16 << 20

// audit makes sure of what a commit builds on, if there is reason to. It forgets
// every pack that is gone or damaged, and returns ErrStale if one of them is needed.
func (c *committer) audit(ctx context.Context, needed []pack.ID, final bool) error {
	if !c.auditDue {
		return nil
	}
	if err := c.run.repo.KeepKey(ctx); err != nil {
		return err
	}
	// Before the listing, so that a pack which is being uploaded cannot seem lost.
	expected := c.packs.stored()
	listed, err := c.run.repo.Packs(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(expected, func(a, b heldPack) int { return cmp.Compare(a.Stored, b.Stored) })
	var doubtful []pack.ID
	var readBack int64
	for _, p := range expected {
		switch o := listed[p.ID]; {
		case o.Size != p.Stored:
			c.packs.lose(p.ID)
		case p.version != "" && p.version != o.Version, p.version == "" && !p.loadedAt.IsZero() && o.ModTime.After(p.loadedAt):
			doubtful = append(doubtful, p.ID)
		case final && readBack+p.Stored <= maxReadBack && slices.Contains(needed, p.ID):
			doubtful, readBack = append(doubtful, p.ID), readBack+p.Stored
		default:
			c.packs.saw(p.ID, o.Version)
		}
	}
	err = parallel.Each(ctx, parallel.Requests, doubtful, func(ctx context.Context, _ int, id pack.ID) error {
		err := c.run.repo.CheckPack(ctx, id)
		if errors.Is(err, ErrDamaged) {
			c.packs.lose(id)
			return c.run.repo.Touch(ctx, repo.Rotten, id.String())
		} else if err == nil {
			c.packs.saw(id, listed[id].Version)
		}
		return err
	})
	if c.auditDue = err != nil; err == nil && !c.packs.holds(needed...) {
		return ErrStale
	}
	return err
}

// rollbackIsBroken reports whether a pod that found g the newest would go back to
// a generation that cannot be restored. It follows an audit.
func (c *committer) rollbackIsBroken(ctx context.Context, g Generation) (bool, error) {
	if g.AtRest() || c.head == nil {
		return false, nil
	}
	g.Number, g.NoRollback = c.head.Number+1, false
	rec, err := c.run.startingFrom(ctx, &Record{Generation: g})
	if err == nil && rec.Number != g.Number {
		unknown := slices.DeleteFunc(rec.Packs, func(id pack.ID) bool { return c.packs.holds(id) })
		err = parallel.Each(ctx, parallelPacks, unknown, func(ctx context.Context, _ int, id pack.ID) error { return c.run.repo.CheckPack(ctx, id) })
	}
	if errors.Is(err, ErrDamaged) {
		return true, nil
	}
	return false, err
}

// confirm returns nil if the store still holds the last commit as its newest generation, with all that a restore needs.
func (c *committer) confirm(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.auditDue = true
	if err := c.refresh(ctx, time.Now(), true); err != nil {
		return err
	}
	if c.head == nil || !c.head.AtRest() || !sameRoots(c.head.Roots, c.parent.trees.recordRoots()) {
		return ErrStale
	}
	return c.audit(ctx, c.head.Packs, true)
}
