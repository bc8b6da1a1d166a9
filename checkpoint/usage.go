package checkpoint

import (
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

// A usage keeps a catalog's uses those of one snapshot. Going from one to the
// next costs only what differs, however large the workspace is.
type usage struct {
	catalog *pack.Catalog
	counted rootTrees
	// broken is set if the catalog lacks some blob of counted.
	broken bool
}

// count reports whether all the blobs of trees were found.
func (u *usage) count(trees rootTrees) (found bool) {
	if u.broken {
		u.catalog.ClearUses()
		u.counted, u.broken = nil, false
	}
	for _, path := range u.counted.pathsWith(trees) {
		u.replace(u.counted.tree(path), trees.tree(path))
	}
	u.counted = trees
	return !u.broken
}

func (u *usage) replace(before, after *tree.Node) {
	u.add(before, -1)
	u.add(after, 1)
	for old, now := range tree.Differing(before, after) {
		u.replace(old, now)
	}
}

func (u *usage) add(n *tree.Node, times int) {
	if n == nil {
		return
	}
	for _, h := range n.Chunks {
		if !u.catalog.Use(h, n.Class(), times) {
			u.broken = true
		}
	}
}
