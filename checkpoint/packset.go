package checkpoint

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"agent-sidecar/checkpoint/internal/pace"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/store"
)

const (
	// maxSpooled bounds the spool's open files.
	maxSpooled = 512
	// storeCooldown is how long after a failure a read does not wait for the store.
	storeCooldown = 30 * time.Second
	// keepUnusedFor is for how many commits a pack that is no longer needed stays known.
	keepUnusedFor = 16
)

// A packSet is the packs that a Saver can build on: those in the store, and
// those that wait in the spool. Reads and uploads share it.
type packSet struct {
	repo  *repo.Repo
	pacer *pace.Pacer
	// catalog places every blob of packs.
	catalog pack.Catalog
	tools   pack.Tools

	mu    sync.Mutex
	packs map[pack.ID]*heldPack
	usage usage
	// losses counts the packs that turned out to be damaged or missing.
	losses int
	// inUse counts the releases that each snapshot waits for. The next read builds on latest.
	inUse  map[*Snapshot]int
	latest *Snapshot
	// A read may make new use of any pack, so none is collected until it ends.
	reading, collectLater bool

	commits int
	// sent counts the bytes uploaded since takeSent.
	sent int64
	// failedAt is when the store last failed, unless it has worked since.
	failedAt time.Time
}

type heldPack struct {
	*pack.Pack
	// spooled is nil once the pack is in the store.
	spooled *pack.Spooled
	// sending is closed when the upload under way ends, and nil without one.
	sending chan struct{}
	// sentAt is when the upload began, until the pack's first commit.
	sentAt time.Time
	// usedAt is packSet.commits when the pack was last needed.
	usedAt int
	// version is the store's, or "" if that is not known.
	version string
	// loadedAt is when the index was read from the store, or zero for a pack of this process.
	loadedAt time.Time
}

func newPackSet(r *repo.Repo, pacer *pace.Pacer) *packSet {
	s := &packSet{repo: r, pacer: pacer, packs: map[pack.ID]*heldPack{}, inUse: map[*Snapshot]int{}}
	s.usage.catalog = &s.catalog
	return s
}

// add enters a pack that is in the store if spooled is nil.
func (s *packSet) add(p *pack.Pack, spooled *pack.Spooled) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.packs[p.ID] = &heldPack{Pack: p, spooled: spooled, usedAt: s.commits}
	if s.catalog.Add(p); spooled == nil {
		s.packs[p.ID].loadedAt = time.Now()
	}
}

// forget needs s.mu.
func (s *packSet) forget(held *heldPack) {
	delete(s.packs, held.ID)
	if s.catalog.Remove(held.Pack) {
		s.usage.broken = true
	}
	if held.spooled != nil {
		held.spooled.Discard()
	}
}

// lose records that stored packs are damaged or missing.
func (s *packSet) lose(ids ...pack.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if held := s.packs[id]; held != nil {
			s.forget(held)
		}
		s.losses++
	}
}

// holds reports whether all of these packs can be built on.
func (s *packSet) holds(ids ...pack.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !slices.ContainsFunc(ids, func(id pack.ID) bool { return s.packs[id] == nil })
}

// beginRead returns how often data has been lost so far.
func (s *packSet) beginRead() (losses int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reading = true
	return s.losses
}

// endRead keeps what snap needs until it is released. snap is nil if the read failed.
func (s *packSet) endRead(snap *Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reading = false
	if snap != nil {
		s.inUse[snap], s.latest = 1, snap
	}
	if snap == nil || s.collectLater {
		s.collect()
	}
}

// retain makes snap need one more release.
func (s *packSet) retain(snap *Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inUse[snap]++
}

func (s *packSet) release(snap *Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inUse[snap]--; s.inUse[snap] <= 0 {
		delete(s.inUse, snap)
		s.collect()
	}
}

// collect forgets the packs that no snapshot needs: the spooled ones at once,
// and the stored ones after a while. It needs s.mu.
func (s *packSet) collect() {
	if s.collectLater = s.reading; s.reading {
		return
	}
	spooled, old := 0, 0
	for _, held := range s.packs {
		if held.spooled != nil {
			spooled++
		} else if s.commits-held.usedAt > keepUnusedFor {
			old++
		}
	}
	// While uploads keep up, there is nothing to gain.
	if spooled <= 1 && old < keepUnusedFor {
		return
	}
	needed := map[*pack.Pack]int64{}
	for _, snap := range append(slices.Collect(maps.Keys(s.inUse)), s.latest) {
		if snap != nil {
			s.usage.count(snap.trees)
			maps.Copy(needed, s.catalog.Usage())
		}
	}
	for _, held := range s.packs {
		if needed[held.Pack] == 0 && held.sending == nil && (held.spooled != nil || s.commits-held.usedAt > keepUnusedFor) {
			s.forget(held)
		}
	}
}

// needs returns how many bytes trees need of each pack, or ErrStale.
func (s *packSet) needs(trees rootTrees) (map[*pack.Pack]int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.usage.count(trees) {
		s.losses++
		return nil, ErrStale
	}
	return s.catalog.Usage(), nil
}

// neededIn returns the blobs that trees need of these packs.
func (s *packSet) neededIn(trees rootTrees, packs []*pack.Pack) []pack.UsedFrame {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.usage.count(trees)
	return s.catalog.Used(packs)
}

// spool describes the packs that wait for the store, and says whether that is failing.
func (s *packSet) spool() (ids []pack.ID, size int64, failing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, held := range s.packs {
		if held.spooled != nil {
			ids, size = append(ids, id), size+held.Stored
		}
	}
	return ids, size, time.Since(s.failedAt) < storeCooldown
}

// stored returns copies of the entries of the packs that are in the store.
func (s *packSet) stored() (packs []heldPack) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, held := range s.packs {
		if held.spooled == nil {
			packs = append(packs, *held)
		}
	}
	return packs
}

// saw notes the version that a pack has in the store.
func (s *packSet) saw(id pack.ID, version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held := s.packs[id]; held != nil {
		held.version = version
	}
}

// send uploads a pack, unless that is done. A read and an upload may both want to.
func (s *packSet) send(ctx context.Context, id pack.ID) error {
	s.mu.Lock()
	held := s.packs[id]
	for held != nil && held.sending != nil {
		other := held.sending
		s.mu.Unlock()
		select {
		case <-other:
		case <-ctx.Done():
			return ctx.Err()
		}
		s.mu.Lock()
		held = s.packs[id]
	}
	if held == nil || held.spooled == nil {
		s.mu.Unlock()
		return nil
	}
	held.sending = make(chan struct{})
	body := held.spooled.Body()
	s.mu.Unlock()

	// The wall clock, which goes on while a laptop sleeps.
	began := time.Now().Round(0)
	version, err := s.repo.PutPack(ctx, id, s.pacer.Reader(body))

	s.mu.Lock()
	defer s.mu.Unlock()
	close(held.sending)
	held.sending = nil
	if err == nil {
		held.sentAt, held.version = began, version
	} else if !errors.Is(err, store.ErrExists) {
		s.failedAt = time.Now()
		return err
	}
	held.spooled.Discard()
	held.spooled, s.failedAt = nil, time.Time{}
	s.sent += held.Stored
	return nil
}

// justSent reports whether a pack's upload is so recent that no pruning can have touched it.
func (s *packSet) justSent(id pack.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.packs[id] != nil && time.Since(s.packs[id].sentAt) < commitWindow
}

// committed notes a stored record of this size, which lists these packs.
func (s *packSet) committed(ids []pack.ID, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commits++
	s.sent += int64(size)
	for _, id := range ids {
		if held := s.packs[id]; held != nil {
			held.usedAt, held.sentAt = s.commits, time.Time{}
		}
	}
}

func (s *packSet) takeSent() (bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	bytes, s.sent = s.sent, 0
	return bytes
}

// close empties the spool. No read or upload may be running.
func (s *packSet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, held := range s.packs {
		if held.spooled != nil {
			s.forget(held)
		}
	}
}
