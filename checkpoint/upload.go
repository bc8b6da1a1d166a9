package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-sidecar/checkpoint/internal/pack"
)

const (
	// A commit lands within commitWindow of learning that its packs are in no
	// danger, and a pack's own upload counts as that for as long again. Both
	// together stay well under the time between marking a pack and deleting it.
	commitWindow = 10 * time.Minute
	// maxRounds bounds the races for a number that one writer may lose.
	maxRounds = 100
	// After a read of this size, the buffers are worth giving back at once.
	largeRead = 16 << 20
)

var errStale = errors.New("data that was stored earlier has gone from the store, so the workspace has to be read again")

// UploadResult describes a finished upload.
type UploadResult struct {
	// Seq is that of the read that was committed. Earlier reads are superseded.
	Seq uint64
	// Generation holds the state that was read.
	Generation Generation
	// Unchanged is whether the newest generation held that state already.
	Unchanged bool
	// BytesUploaded counts all that was stored since the last result, after compression.
	BytesUploaded int64
}

// Pending reports whether a snapshot waits for Upload.
func (s *Saver) Pending() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queue) > 0
}

// Upload commits the oldest queued snapshot. It makes no generation if the
// newest has the same trees, unless only the snapshot is clean.
//
// After an error the snapshot stays queued, and what was uploaded is reused.
// But if stored data that it needs has vanished, it is dropped; so a failed
// attempt should be followed by a new Read.
func (s *Saver) Upload(ctx context.Context) (UploadResult, error) {
	s.uploadMu.Lock()
	defer s.uploadMu.Unlock()
	s.mu.Lock()
	if len(s.queue) == 0 {
		s.mu.Unlock()
		return UploadResult{}, errors.New("no snapshot waits to be uploaded")
	}
	snap := s.queue[0]
	s.uploading = snap
	s.mu.Unlock()

	unchanged, err := s.upload(ctx, snap)
	if err == nil && s.opts.Background && snap.bytesRead >= largeRead {
		// Both are for the sidecar's sake: it may be killed, and it idles for hours.
		_ = s.state.saveStamps(snap.trees)
		debug.FreeOSMemory()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.uploading = nil
	if err == nil || errors.Is(err, errStale) {
		s.queue = slices.DeleteFunc(s.queue, func(queued *snapshot) bool { return queued == snap })
	}
	if err != nil {
		return UploadResult{}, err
	}
	result := UploadResult{Seq: snap.seq, Generation: s.head.Generation, Unchanged: unchanged, BytesUploaded: s.sent}
	s.sent = 0
	return result, nil
}

// upload leaves the generation that holds snap in s.head.
func (s *Saver) upload(ctx context.Context, snap *snapshot) (unchanged bool, err error) {
	roots := snap.trees.commitRoots()
	// The last checkpoint of a pod has no time for housekeeping.
	mayCompact := snap.generation.Trigger != TriggerFinal
	for range maxRounds {
		needed, err := s.needs(snap)
		if err != nil {
			return false, err
		}
		held := slices.Collect(maps.Keys(needed))
		if err := inParallel(ctx, parallelPacks, held, func(ctx context.Context, _ int, p *heldPack) error { return s.send(ctx, p) }); err != nil {
			return false, err
		}

		deadline := time.Now().Add(commitWindow)
		if err := s.look(ctx); err != nil {
			return false, err
		}
		if s.headHolds(roots, snap.generation) {
			return true, nil
		}
		moving, err := s.endangered(ctx, held)
		if err != nil {
			return false, err
		}
		if mayCompact {
			moving, mayCompact = append(moving, worthCompacting(needed)...), false
		}
		if len(moving) > 0 {
			err = s.rewrite(ctx, snap.trees, moving)
		} else if won, commitErr := s.commit(ctx, deadline, snap.generation, roots, held); won {
			return false, nil
		} else {
			err = commitErr
		}
		if err != nil {
			return false, err
		}
	}
	return false, fmt.Errorf("another writer took the next generation's number %d times in a row", maxRounds)
}

// needs returns how many bytes a snapshot needs of each pack.
func (s *Saver) needs(snap *snapshot) (map[*heldPack]int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	live, whole := s.usage(snap.trees)
	if !whole {
		s.losses++
		return nil, errStale
	}
	needed := make(map[*heldPack]int64, len(live))
	for p, size := range live {
		needed[s.packs[p.ID]] = size
	}
	return needed, nil
}

// look checks the claim, and brings s.head up to date.
func (s *Saver) look(ctx context.Context) error {
	var group errgroup.Group
	group.Go(func() error { return s.run.CheckClaim(ctx) })
	head, err := s.readHead(ctx)
	if err == nil {
		s.head = head
	}
	if claimErr := group.Wait(); claimErr != nil {
		return claimErr
	}
	return err
}

// headHolds reports whether a new generation would add nothing to the newest.
func (s *Saver) headHolds(roots []commitRoot, g Generation) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.head != nil && sameRoots(s.head.Roots, roots) && !g.addsTo(s.head.Generation) &&
		!slices.ContainsFunc(s.head.Packs, func(id pack.ID) bool { return s.broken[id] })
}

// endangered returns the packs that are marked for deletion, and errStale if
// some are gone. The newest generation's are safe, and so are fresh uploads; so
// an ordinary step has nothing to ask the store.
func (s *Saver) endangered(ctx context.Context, needed []*heldPack) (marked []*heldPack, err error) {
	safe := map[pack.ID]bool{}
	if s.head != nil {
		for _, id := range s.head.Packs {
			safe[id] = true
		}
	}
	s.mu.Lock()
	doubtful := slices.DeleteFunc(slices.Clone(needed), func(held *heldPack) bool {
		return safe[held.ID] || time.Since(held.sentAt) < commitWindow
	})
	s.mu.Unlock()
	if len(doubtful) == 0 {
		return nil, nil
	}
	inventory, err := s.run.inventory(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, held := range doubtful {
		if inventory.packs[held.ID].Size != held.Stored {
			s.lose(held)
			err = errStale
		} else if inventory.marks[held.ID] != nil {
			marked = append(marked, held)
		}
	}
	return marked, err
}

// commit writes the record after s.head, and reports whether it got that number.
func (s *Saver) commit(ctx context.Context, deadline time.Time, g Generation, roots []commitRoot, needed []*heldPack) (bool, error) {
	c := &commit{Version: formatVersion, Generation: g, Nonce: rand.Text(), Roots: roots, Packs: []pack.ID{}}
	if c.Number = 1; s.head != nil {
		c.Number = s.head.Number + 1
	}
	for _, held := range needed {
		c.Packs = append(c.Packs, held.ID)
	}
	slices.SortFunc(c.Packs, func(a, b pack.ID) int { return bytes.Compare(a[:], b[:]) })
	data, err := c.encode()
	if err != nil {
		return false, err
	}
	if len(data) > maxCommitSize {
		return false, fmt.Errorf("%w: it needs %d packs", ErrTooLarge, len(c.Packs))
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	won, err := s.run.createOwn(ctx, s.run.key(generationsFolder, numberName(c.Number)), data)
	if !won {
		return false, err
	}
	s.head = c
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commits++
	s.sent += int64(len(data))
	for _, held := range needed {
		held.usedAt, held.sentAt = s.commits, time.Time{}
	}
	return true, nil
}
