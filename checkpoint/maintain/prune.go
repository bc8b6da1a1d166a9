package maintain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/internal/repo"
)

// Defaults of [Retention].
const (
	DefaultKeepLast   = 20
	DefaultKeepHourly = 24 * time.Hour
)

// pruneGrace lies between marking a pack and deleting it. It covers a commit in
// flight, a restore of a generation that was just pruned, and clocks that differ.
const pruneGrace = time.Hour

// Retention says which generations to keep. These always stay: the first, the
// newest, the one that a starting pod would restore, the one after the last
// that a sidecar wrote, and those that are pinned.
type Retention struct {
	// KeepLast is how many of the newest are kept.
	KeepLast int
	// KeepHourly is for how long one generation of each hour is kept: its newest
	// clean one, or else its newest.
	KeepHourly time.Duration
	// KeepAll keeps every generation. Data that none of them uses still goes.
	KeepAll bool
}

// split divides records, oldest first, into those to keep and those to drop.
func (r Retention) split(records []*checkpoint.Record, pinned []uint64, now time.Time) (kept, dropped []*checkpoint.Record) {
	hourly := map[int64]*checkpoint.Record{}
	hour := func(rec *checkpoint.Record) int64 { return rec.Time.Truncate(time.Hour).Unix() }
	starting := checkpoint.StartingAmong(records)
	for _, rec := range records {
		if best := hourly[hour(rec)]; now.Sub(rec.Time) < r.KeepHourly && (best == nil || rec.Clean || !best.Clean) {
			hourly[hour(rec)] = rec
		}
	}
	// A sidecar lists nothing before a step's commit, and learns of later records from their first number being taken.
	afterSidecar := 0
	for i, rec := range records {
		if rec.Claim != 0 {
			afterSidecar = i + 1
		}
	}
	for i, rec := range records {
		always := i == 0 || i == afterSidecar || rec.Number == starting.Number || slices.Contains(pinned, rec.Number)
		if always || r.KeepAll || len(records)-i <= max(r.KeepLast, 1) || hourly[hour(rec)] == rec {
			kept = append(kept, rec)
		} else {
			dropped = append(dropped, rec)
		}
	}
	return kept, dropped
}

// PruneOptions describes one pass of Prune.
type PruneOptions struct {
	Retention
	// DryRun changes nothing, and reports what would be done.
	DryRun bool
	// Now deletes unused data at once. That is safe only if nothing is saving to
	// the run or restoring from it.
	Now bool
}

// PruneResult says what Prune did.
type PruneResult struct {
	// Kept counts generations, and Removed lists them.
	Kept    int      `json:"kept"`
	Removed []uint64 `json:"removed"`
	// BytesMarked is the unused data that a pass will delete in an hour or so.
	BytesMarked  int64 `json:"bytes_marked"`
	BytesDeleted int64 `json:"bytes_deleted"`
}

// Prune removes the generations that retention does not keep, and unused data.
// That goes in two phases: one pass marks a pack, so that no save reuses it, and
// a pass an hour later deletes it if it is still unused. So Prune is safe beside
// saves, restores and other passes.
func Prune(ctx context.Context, run *checkpoint.Run, opts PruneOptions) (PruneResult, error) {
	// The order matters: a mark must have been old before the records were read,
	// and must still be there afterwards.
	began := time.Now()
	records, err := run.Records(ctx)
	if errors.Is(err, checkpoint.ErrDamaged) {
		return PruneResult{}, fmt.Errorf("nothing is pruned while a record in %s/%s is damaged, since what it needs is unknown; delete that record: %w",
			run.Store(), run.Repo().Path(repo.Generations), err)
	} else if err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
		return PruneResult{}, err
	}
	inv, err := run.Repo().Inventory(ctx)
	if err != nil {
		return PruneResult{}, err
	}
	pinned, err := Pinned(ctx, run)
	if err != nil {
		return PruneResult{}, err
	}
	plan := planPrune(records, pinned, inv, opts, began)
	if opts.DryRun {
		return plan.result, nil
	}
	if err := run.CheckClaim(ctx); err != nil {
		return PruneResult{}, err
	}
	return plan.result, carryOut(ctx, run, plan)
}

// A prunePlan holds the names of objects, in the order in which they are dealt with.
type prunePlan struct {
	voidMarks, generations, packs, spentMarks []string
	toMark                                    []pack.ID
	result                                    PruneResult
}

func planPrune(records []*checkpoint.Record, pinned []uint64, inv repo.Inventory, opts PruneOptions, now time.Time) prunePlan {
	kept, dropped := opts.split(records, pinned, now)
	plan := prunePlan{result: PruneResult{Kept: len(kept), Removed: []uint64{}}}
	for _, rec := range dropped {
		plan.generations = append(plan.generations, repo.NumberName(rec.Number))
		plan.result.Removed = append(plan.result.Removed, rec.Number)
	}
	needed, wasNeeded := checkpoint.PacksOf(kept...), checkpoint.PacksOf(records...)
	gone := map[pack.ID]bool{}
	for id, o := range inv.Packs {
		// A save may have trusted a pack for being in a generation, whatever its
		// marks. So those marks are void, and the wait starts again.
		marked := inv.Marks[id] != nil && !wasNeeded[id]
		switch {
		case needed[id]:
		case opts.Now, marked && now.Sub(time.Unix(slices.Max(inv.Marks[id]), 0)) > pruneGrace:
			plan.packs, gone[id] = append(plan.packs, o.Name), true
			plan.result.BytesDeleted += o.Size
		case marked:
			plan.result.BytesMarked += o.Size
		case wasNeeded[id], now.Sub(o.ModTime) > pruneGrace:
			// A young pack that was never committed belongs to a save under way, or to its next attempt.
			plan.toMark = append(plan.toMark, id)
			plan.result.BytesMarked += o.Size
		}
	}
	for id, times := range inv.Marks {
		for _, at := range times {
			if wasNeeded[id] {
				plan.voidMarks = append(plan.voidMarks, repo.MarkName(id, at))
			} else if gone[id] || inv.Packs[id].Name == "" {
				plan.spentMarks = append(plan.spentMarks, repo.MarkName(id, at))
			}
		}
	}
	return plan
}

func carryOut(ctx context.Context, run *checkpoint.Run, plan prunePlan) error {
	for _, step := range []struct {
		folder repo.Folder
		names  []string
	}{
		{repo.Marks, plan.voidMarks}, {repo.Generations, plan.generations}, {repo.Packs, plan.packs}, {repo.Marks, plan.spentMarks},
	} {
		if err := run.Repo().Delete(ctx, step.folder, step.names...); err != nil {
			return err
		}
	}
	err := parallel.Each(ctx, parallel.Requests, plan.toMark, func(ctx context.Context, _ int, id pack.ID) error {
		return run.Repo().Touch(ctx, repo.Marks, repo.MarkName(id, time.Now().Unix()))
	})
	return cmp.Or(err, run.Repo().Tidy(ctx))
}
