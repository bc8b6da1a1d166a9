package checkpoint

import (
	"agent-sidecar/checkpoint/internal/scan"
	"agent-sidecar/checkpoint/store"
)

const (
	MaxSmallPacks = maxSmall
	KeepUnusedFor = keepUnusedFor
	MaxReadBack   = maxReadBack
	DeadAfter     = deadAfter
	StatCacheFile = statCacheFile
	StatEntrySize = statEntrySize
	RestoreMarker = restoreMarker
)

var DecodeRecord = decodeRecord

func (s *Store) Backend() *store.Backend { return &s.backend }

func (s *Saver) Hints() *scan.Hints { return s.capturer.scan.Hints }

func (s *Saver) HeldPacks() int { return len(s.packs.packs) }

func (s *Snapshot) Counted() Contents { return s.trees.count().Contents }

func (s *Snapshot) ChangesTo(other *Snapshot) (changes []Change) {
	if s.trees.diff(other.trees, func(c Change) { changes = append(changes, c) }); changes == nil && !sameRoots(s.trees.recordRoots(), other.trees.recordRoots()) {
		return []Change{{Change: "flags"}}
	}
	return changes
}

// PassForABucket makes a directory store save requests as a bucket does.
func (s *Store) PassForABucket() { s.location.Dir = "" }
