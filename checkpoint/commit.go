package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/store"
)

const (
	// A commit lands within commitWindow of learning that its packs are in no
	// danger, and a pack's own upload counts as that for as long again. Both
	// together stay well under the time between marking a pack and deleting it.
	commitWindow = 10 * time.Minute
	// maxRounds bounds the races for a number that one writer may lose.
	maxRounds = 100
	// maxChanges bounds [Changes.First].
	maxChanges = 1000
)

// UploadResult describes a finished upload.
type UploadResult struct {
	// Generation holds the state that was read.
	Generation Generation
	// Unchanged is whether the newest generation held that state already.
	Unchanged bool
	// BytesUploaded counts all that was stored since the last result, after compression.
	BytesUploaded int64
	Changes       *Changes
	// MassDeletion is nil unless this state lacks most of the files of the one before.
	MassDeletion *MassDeletion
}

// Changes says how a saved workspace differs from its last saved or restored state.
type Changes struct {
	// Parent is the generation of that state, or 0 if there was none.
	Parent uint64
	// First holds up to 1,000 changes, and More counts the rest. A change of time alone is in neither.
	First []Change
	More  int
	// Transcripts are the paths that the agent has declared as its record of the conversation, spelt as in First.
	Transcripts []string
}

func (from rootTrees) changesTo(to rootTrees) (changes Changes) {
	from.diff(to, func(change Change) {
		switch {
		case change.Change == "time":
		case len(changes.First) < maxChanges:
			changes.First = append(changes.First, change)
		default:
			changes.More++
		}
	})
	return changes
}

// A committer turns snapshots into generations, one at a time.
type committer struct {
	run     *Run
	packs   *packSet
	spooler spooler

	mu sync.Mutex
	// head is the newest record that has been seen, or nil.
	head *Record
	// outdated is set while the store may have a newer one.
	outdated bool
	// auditDue is set while even the packs that head lists may be gone.
	auditDue bool
	// deletions is the Run's count when it was last looked at.
	deletions int64
	// parent is the workspace's last saved or restored state.
	parent savedState
	// beforeDeletion is parent, or an earlier state if unclean reads have caught a deletion halfway.
	beforeDeletion savedState
}

type savedState struct {
	number uint64
	files  int64
	trees  rootTrees
}

func (c *committer) commit(ctx context.Context, snap *Snapshot) (UploadResult, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var deletion *MassDeletion
	if deletedMost(c.beforeDeletion.trees, snap.trees) {
		deletion = &MassDeletion{c.beforeDeletion.number, c.beforeDeletion.files, snap.Generation.Files}
		// Before the commit, which is what would let retention take that generation.
		if err := c.run.repo.Touch(ctx, repo.Pins, repo.NumberName(deletion.Before)); err != nil {
			return UploadResult{}, err
		}
	}
	changes := c.parent.trees.changesTo(snap.trees)
	changes.Parent, snap.changes = c.parent.number, &changes
	unchanged, err := c.store(ctx, snap)
	if err != nil {
		return UploadResult{}, err
	}
	halfway := deletion == nil && !snap.Generation.Clean && snap.Generation.Files < c.parent.files
	if c.parent = (savedState{c.head.Number, c.head.Files, snap.trees}); !halfway {
		c.beforeDeletion = c.parent
	}
	return UploadResult{
		Generation: c.head.Generation, Unchanged: unchanged, BytesUploaded: c.packs.takeSent(),
		Changes: &changes, MassDeletion: deletion,
	}, nil
}

// store leaves the generation that holds snap in c.head.
func (c *committer) store(ctx context.Context, snap *Snapshot) (unchanged bool, err error) {
	// The last checkpoint of a pod has no time for housekeeping.
	final := snap.Generation.Trigger == TriggerFinal
	mayCompact := !final
	// The reads that no step waits for can afford to make sure.
	c.auditDue = c.auditDue || snap.Generation.Trigger.thorough()
	var announced uint64
	var sent time.Time
	for range maxRounds {
		usage, err := c.packs.needs(snap.trees)
		if err != nil {
			return false, err
		}
		needed := slices.Collect(maps.Keys(usage))
		err = parallel.Each(ctx, parallelPacks, needed, func(ctx context.Context, _ int, p *pack.Pack) error { return c.packs.send(ctx, p.ID) })
		if err != nil {
			return false, err
		}

		// One look at the claim does for a quick merge of small packs too.
		if time.Since(sent) > time.Second {
			sent = time.Now()
		}
		if snap.BeforeCommit != nil && announced != c.next() && !c.headHolds(snap) {
			announced = c.next()
			snap.BeforeCommit(announced, *snap.changes)
		}
		if err := c.refresh(ctx, sent, c.headHolds(snap)); err != nil {
			return false, err
		}
		if err := c.audit(ctx, idsOf(needed), final); err != nil {
			return false, err
		}
		if final {
			if snap.Generation.NoRollback, err = c.rollbackIsBroken(ctx, snap.Generation); err != nil {
				return false, err
			}
		}
		if c.headHolds(snap) {
			return true, nil
		}
		moving, err := c.checkPacks(ctx, usage, snap.Generation.Trigger.thorough())
		if err != nil {
			return false, err
		}
		if mayCompact {
			moving, mayCompact = append(moving, worthCompacting(usage)...), false
		}
		var won bool
		if len(moving) > 0 {
			err = c.rewrite(ctx, snap.trees, moving)
		} else {
			won, err = c.putRecord(ctx, sent.Add(commitWindow), snap, needed)
		}
		if won || err != nil {
			return false, err
		}
	}
	return false, fmt.Errorf("another writer took the next generation's number %d times in a row", maxRounds)
}

func (c *committer) next() uint64 {
	if c.head == nil {
		return 1
	}
	return c.head.Number + 1
}

// refresh checks that the claim held after since, and brings c.head up to date. A sidecar's step takes a
// sidecar's record for the newest, and lists nothing: retention spares the number
// after it, so the commit finds that taken if another has written. Only a step that
// will commit nothing has to look.
func (c *committer) refresh(ctx context.Context, since time.Time, unchanged bool) error {
	if !c.outdated && !c.auditDue && c.run.ClaimNumber() != 0 && (c.head == nil || c.head.Claim != 0) {
		if err := c.run.heldClaimAfter(ctx, since); err != nil {
			return err
		}
		if c.run.deletions() == c.deletions && (!unchanged || c.headIsNewest(ctx)) {
			return nil
		}
	}
	var group errgroup.Group
	group.Go(func() error { return c.run.holdClaim(ctx, true) })
	head, err := c.run.readHead(ctx)
	if err := cmp.Or(group.Wait(), err); err != nil {
		return err
	}
	deletions := c.run.deletions()
	c.auditDue = c.auditDue || deletions != c.deletions || (c.head != nil && (head == nil || head.Number < c.head.Number))
	c.head, c.outdated, c.deletions = head, false, deletions
	return nil
}

func (c *committer) headIsNewest(ctx context.Context) bool {
	if _, err := c.run.readRecord(ctx, c.head.Number+1); !errors.Is(err, store.ErrMissing) {
		return false
	}
	stored, err := c.run.readRecord(ctx, c.head.Number)
	return err == nil && stored.Nonce == c.head.Nonce
}

// headHolds reports whether a new generation would add nothing to the newest.
func (c *committer) headHolds(snap *Snapshot) bool {
	return c.head != nil && sameRoots(c.head.Roots, snap.trees.recordRoots()) &&
		!snap.Generation.addsTo(c.head.Generation) && c.packs.holds(c.head.Packs...)
}

// checkPacks returns the packs that must be copied, since pruning may take them, and
// ErrStale if some are gone. The newest generation's are safe, and so are fresh
// uploads. A step would rather copy a little than list all the packs to find out.
func (c *committer) checkPacks(ctx context.Context, usage map[*pack.Pack]int64, thorough bool) (marked []*pack.Pack, err error) {
	var doubtful []*pack.Pack
	var size int64
	safe := PacksOf(c.head)
	for p, live := range usage {
		if !safe[p.ID] && !c.packs.justSent(p.ID) {
			doubtful, size = append(doubtful, p), size+live
		}
	}
	if len(doubtful) == 0 || !thorough && c.head != nil && size <= maxCompaction {
		return doubtful, nil
	}
	inventory, err := c.run.repo.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	for _, p := range doubtful {
		if inventory.Packs[p.ID].Size != p.Stored {
			c.packs.lose(p.ID)
			err = ErrStale
		} else if inventory.Marks[p.ID] != nil {
			marked = append(marked, p)
		}
	}
	return marked, err
}

// putRecord writes the record after c.head, and reports whether it got that number.
func (c *committer) putRecord(ctx context.Context, deadline time.Time, snap *Snapshot, needed []*pack.Pack) (bool, error) {
	rec := &Record{Version: formatVersion, Generation: snap.Generation, Claim: c.run.ClaimNumber(), Undo: snap.undo, Nonce: rand.Text(), Roots: snap.trees.recordRoots(), Packs: idsOf(needed)}
	rec.Number = c.next()
	if err := c.run.pinUndo(ctx, rec); err != nil {
		return false, err
	}
	data, err := rec.encode()
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	won, err := c.run.repo.Put(ctx, repo.Generations, repo.NumberName(rec.Number), data)
	if c.outdated = !won; won {
		c.head = rec
		c.packs.committed(rec.Packs, len(data))
	}
	return won, err
}

func idsOf(packs []*pack.Pack) []pack.ID {
	ids := make([]pack.ID, len(packs))
	for i, p := range packs {
		ids[i] = p.ID
	}
	slices.SortFunc(ids, func(a, b pack.ID) int { return bytes.Compare(a[:], b[:]) })
	return ids
}
