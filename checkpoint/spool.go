package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/store"
	"agent-sidecar/checkpoint/internal/tree"
)

const (
	// parallelPacks is how many packs are uploaded at once.
	parallelPacks = 4
	// maxSpooled bounds the spool's open files.
	maxSpooled = 512
	// storeRest is how long after a failure a read does not wait for the store.
	storeRest = 30 * time.Second
	// keepUnusedFor is for how many commits a pack that is no longer needed stays known.
	keepUnusedFor = 16
)

// A heldPack is a pack whose blobs are in a Saver's catalog. Saver.mu guards it.
type heldPack struct {
	*pack.Pack
	// spooled is nil once the pack is in the store.
	spooled *pack.Spooled
	// sending is closed when the upload under way ends, and nil without one.
	sending chan struct{}
	// sentAt is when the upload began, until the pack's first commit.
	sentAt time.Time
	// usedAt is Saver.commits when the pack was last needed.
	usedAt int
}

// hold, forget and lose need s.mu.
func (s *Saver) hold(held *heldPack) {
	held.usedAt = s.commits
	s.packs[held.ID] = held
	s.catalog.Add(held.Pack)
}

func (s *Saver) forget(held *heldPack) {
	delete(s.packs, held.ID)
	s.catalog.Remove(held.Pack)
	if held.spooled != nil {
		held.spooled.Discard()
	}
}

func (s *Saver) lose(held *heldPack) {
	s.forget(held)
	s.broken[held.ID] = true
	s.losses++
}

// usage returns how many bytes the trees need of each pack, and whether all
// their blobs were found.
func (s *Saver) usage(trees forest) (live map[*pack.Pack]int64, whole bool) {
	live, whole = map[*pack.Pack]int64{}, true
	for n := range trees.nodes() {
		for _, h := range n.Chunks {
			if place, ok := s.catalog.Find(h); ok {
				live[place.Frame.Pack] += int64(place.Size)
			} else {
				whole = false
			}
		}
	}
	return live, whole
}

// collect forgets the packs that no waiting snapshot needs: the spooled ones at
// once, and the stored ones after a while. Only a read makes new use of a pack,
// so this runs at the end of one. It needs s.mu.
func (s *Saver) collect() {
	spooled, old := 0, 0
	for _, held := range s.packs {
		if held.spooled != nil {
			spooled++
		} else if s.commits-held.usedAt > keepUnusedFor {
			old++
		}
	}
	// While uploads keep up, the one spooled pack is this read's, and the agent
	// need not wait for a walk of the whole tree.
	if spooled <= 1 && old < keepUnusedFor {
		return
	}
	needed := map[*pack.Pack]bool{}
	for _, snap := range append([]*snapshot{s.uploading}, s.queue...) {
		if snap != nil {
			live, _ := s.usage(snap.trees)
			for p := range live {
				needed[p] = true
			}
		}
	}
	for _, held := range s.packs {
		if !needed[held.Pack] && held.sending == nil && (held.spooled != nil || s.commits-held.usedAt > keepUnusedFor) {
			s.forget(held)
		}
	}
}

// send uploads a pack, unless that is done. A read and an upload may both want to.
func (s *Saver) send(ctx context.Context, held *heldPack) error {
	s.mu.Lock()
	for held.sending != nil {
		other := held.sending
		s.mu.Unlock()
		select {
		case <-other:
		case <-ctx.Done():
			return ctx.Err()
		}
		s.mu.Lock()
	}
	spooled := held.spooled
	if spooled == nil || s.packs[held.ID] == nil {
		s.mu.Unlock()
		return nil
	}
	held.sending = make(chan struct{})
	s.mu.Unlock()

	// The wall clock, which goes on while a laptop sleeps.
	began := time.Now().Round(0)
	err := s.run.store.backend.Create(ctx, s.run.key(packsFolder, held.ID.String()), s.pacer.Reader(spooled.Body()))

	s.mu.Lock()
	defer s.mu.Unlock()
	close(held.sending)
	held.sending = nil
	switch {
	case err == nil:
		held.sentAt = began
	case !errors.Is(err, store.ErrExists):
		s.failedAt = time.Now()
		return err
	}
	// If it exists, an earlier try landed: nobody else can have this name.
	spooled.Discard()
	held.spooled, s.failedAt = nil, time.Time{}
	s.sent += held.Stored
	return nil
}

// A spooler takes the packs that one writer seals. They wait on the local disk
// while there is room. After that, or if it is eager, they go straight on to
// the store, and the writer waits for them.
type spooler struct {
	*Saver
	ctx      context.Context
	eager    bool
	overflow func()
	sends    *errgroup.Group
}

// write calls fill with a writer, and returns once its blobs are all spooled or stored.
func (s *Saver) write(ctx context.Context, sp spooler, known *pack.Catalog, fill func(context.Context, *pack.Writer) error) error {
	sp.Saver = s
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sp.sends, sp.ctx = errgroup.WithContext(ctx)
	sp.sends.SetLimit(parallelPacks)
	helpers := 0
	if !s.opts.Background {
		helpers = s.opts.workers() / 2
	}
	w := pack.NewWriter(string(s.state), known, helpers, sp.take)
	err := fill(sp.ctx, w)
	if err == nil {
		err = w.Flush()
	}
	if err != nil {
		cancel()
	}
	w.Close()
	// A failed upload cancels the rest, and is then the better explanation.
	if sendErr := sp.sends.Wait(); sendErr != nil && (err == nil || !errors.Is(sendErr, context.Canceled)) {
		return sendErr
	}
	return err
}

// take is never called concurrently.
func (sp *spooler) take(spooled *pack.Spooled) error {
	taken := &heldPack{Pack: spooled.Pack, spooled: spooled}
	waiting := []*heldPack{taken}
	sp.mu.Lock()
	if !sp.eager {
		size := spooled.Stored
		for _, held := range sp.packs {
			if held.spooled != nil {
				waiting, size = append(waiting, held), size+held.Stored
			}
		}
		if size <= sp.opts.SpoolSize && len(waiting) <= maxSpooled {
			waiting = nil
		} else if time.Since(sp.failedAt) < storeRest {
			sp.mu.Unlock()
			spooled.Discard()
			return fmt.Errorf("the spool in %s is full, and uploads are failing", sp.opts.StateDir)
		}
	}
	sp.hold(taken)
	sp.mu.Unlock()

	if waiting != nil && !sp.eager {
		if sp.eager = true; sp.overflow != nil {
			sp.overflow()
		}
	}
	for _, held := range waiting {
		sp.sends.Go(func() error { return sp.send(sp.ctx, held) })
	}
	return context.Cause(sp.ctx)
}

// classOf returns the class of a node's chunks.
func classOf(n *tree.Node) pack.Class {
	if n.Kind == tree.Dir {
		return pack.Listing
	}
	return pack.Content
}
