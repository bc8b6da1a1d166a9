package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/store"
)

// Defaults of [Retention].
const (
	DefaultKeepLast   = 20
	DefaultKeepHourly = 24 * time.Hour
)

// pruneGrace lies between marking a pack and deleting it. It covers a commit in
// flight, a restore of a generation that was just pruned, and clocks that differ.
const pruneGrace = time.Hour

// Retention says which generations to keep. The newest always stays, and so
// does the one that a starting pod would restore.
type Retention struct {
	// KeepLast is how many of the newest are kept.
	KeepLast int
	// KeepHourly is for how long one generation of each hour is kept: its newest
	// clean one, or else its newest.
	KeepHourly time.Duration
}

// split divides commits, oldest first, into those to keep and those to drop.
func (r Retention) split(commits []*commit, now time.Time) (kept, dropped []*commit) {
	hourly := map[int64]*commit{}
	hour := func(c *commit) int64 { return c.Time.Truncate(time.Hour).Unix() }
	starting := startingGeneration(func(yield func(Generation) bool) {
		for _, c := range slices.Backward(commits) {
			if !yield(c.Generation) {
				return
			}
		}
	})
	for _, c := range commits {
		if best := hourly[hour(c)]; now.Sub(c.Time) < r.KeepHourly && (best == nil || c.Clean || !best.Clean) {
			hourly[hour(c)] = c
		}
	}
	for i, c := range commits {
		if len(commits)-i <= max(r.KeepLast, 1) || c.Number == starting.Number || hourly[hour(c)] == c {
			kept = append(kept, c)
		} else {
			dropped = append(dropped, c)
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

// An inventory lists a run's packs, and the marks on them.
type inventory struct {
	packs map[pack.ID]store.Object
	// marks holds times in Unix seconds. A mark may outlive its pack.
	marks map[pack.ID][]int64
}

func markName(id pack.ID, at int64) string { return fmt.Sprintf("%s.%d", id, at) }

// inventory lists the marks first: a mark goes only after its pack, so a pack
// that is being deleted cannot appear unmarked.
func (r *Run) inventory(ctx context.Context) (inventory, error) {
	inv := inventory{map[pack.ID]store.Object{}, map[pack.ID][]int64{}}
	marks, err := r.store.backend.Names(ctx, r.folder(marksFolder))
	if err != nil {
		return inv, err
	}
	var id pack.ID
	for _, mark := range marks {
		name, suffix, _ := strings.Cut(mark, ".")
		if at, err := strconv.ParseInt(suffix, 10, 64); err == nil && id.UnmarshalText([]byte(name)) == nil {
			inv.marks[id] = append(inv.marks[id], at)
		}
	}
	packs, err := r.store.backend.List(ctx, r.folder(packsFolder))
	for _, o := range packs {
		if id.UnmarshalText([]byte(o.Name)) == nil {
			inv.packs[id] = o
		}
	}
	return inv, err
}

func packsOf(commits []*commit) map[pack.ID]bool {
	ids := map[pack.ID]bool{}
	for _, c := range commits {
		for _, id := range c.Packs {
			ids[id] = true
		}
	}
	return ids
}

// Prune removes the generations that retention does not keep, and unused data.
// That goes in two phases: one pass marks a pack, so that no save reuses it, and
// a pass an hour later deletes it if it is still unused. So Prune is safe beside
// saves, restores and other passes.
func (r *Run) Prune(ctx context.Context, opts PruneOptions) (PruneResult, error) {
	// The order matters: a mark must have been old before the records were read,
	// and must still be there afterwards.
	began := time.Now()
	commits, err := r.allCommits(ctx)
	if errors.Is(err, ErrDamaged) {
		return PruneResult{}, fmt.Errorf("nothing is pruned while a record in %s/%s is damaged, since what it needs is unknown; delete that record: %w",
			r.store, r.folder(generationsFolder), err)
	} else if err != nil {
		return PruneResult{}, err
	}
	inv, err := r.inventory(ctx)
	if err != nil {
		return PruneResult{}, err
	}
	plan := planPrune(commits, inv, opts, began)
	if opts.DryRun {
		return plan.result, nil
	}
	if err := r.CheckClaim(ctx); err != nil {
		return PruneResult{}, err
	}
	return plan.result, r.carryOut(ctx, plan)
}

// A prunePlan holds the names of objects, in the order in which they are dealt with.
type prunePlan struct {
	voidMarks, generations, packs, spentMarks []string
	toMark                                    []pack.ID
	result                                    PruneResult
}

func planPrune(commits []*commit, inv inventory, opts PruneOptions, now time.Time) prunePlan {
	kept, dropped := opts.split(commits, now)
	plan := prunePlan{result: PruneResult{Kept: len(kept), Removed: []uint64{}}}
	for _, c := range dropped {
		plan.generations = append(plan.generations, numberName(c.Number))
		plan.result.Removed = append(plan.result.Removed, c.Number)
	}
	needed, wasNeeded := packsOf(kept), packsOf(commits)
	gone := map[pack.ID]bool{}
	for id, o := range inv.packs {
		// A save may have trusted a pack for being in a generation, whatever its
		// marks. So those marks are void, and the wait starts again.
		marked := inv.marks[id] != nil && !wasNeeded[id]
		switch {
		case needed[id]:
		case opts.Now, marked && now.Sub(time.Unix(slices.Max(inv.marks[id]), 0)) > pruneGrace:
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
	for id, times := range inv.marks {
		for _, at := range times {
			if wasNeeded[id] {
				plan.voidMarks = append(plan.voidMarks, markName(id, at))
			} else if gone[id] || inv.packs[id].Name == "" {
				plan.spentMarks = append(plan.spentMarks, markName(id, at))
			}
		}
	}
	return plan
}

func (r *Run) carryOut(ctx context.Context, plan prunePlan) error {
	for _, step := range []struct {
		folder string
		names  []string
	}{
		{marksFolder, plan.voidMarks}, {generationsFolder, plan.generations}, {packsFolder, plan.packs}, {marksFolder, plan.spentMarks},
	} {
		if err := r.deleteAll(ctx, step.folder, step.names); err != nil {
			return err
		}
	}
	err := inParallel(ctx, parallelRequests, plan.toMark, func(ctx context.Context, _ int, id pack.ID) error {
		err := r.store.backend.Create(ctx, r.key(marksFolder, markName(id, time.Now().Unix())), store.Bytes(nil))
		if errors.Is(err, store.ErrExists) {
			return nil
		}
		return err
	})
	return cmp.Or(err, r.tidy(ctx))
}
