package tree

import (
	"cmp"
	"iter"
	"slices"
)

// Same reports whether two trees share an entry. Either may be nil.
func Same(a, b *Node) bool {
	return a == b || a != nil && b != nil && a.Kind != Dir && a.Meta == b.Meta && a.Stamp == b.Stamp && slices.Equal(a.Chunks, b.Chunks)
}

// Differing yields, in order, the entries of the same name that two directories
// do not share. Either directory may be nil, and so may one of each pair.
func Differing(before, after *Node) iter.Seq2[*Node, *Node] {
	return func(yield func(*Node, *Node) bool) {
		for i, j := 0, 0; before != after && (i < before.Len() || j < after.Len()); i, j = i+1, j+1 {
			if record := before.record(i); record != "" && record == after.record(j) {
				continue
			}
			old, now := before.at(i), after.at(j)
			switch {
			case now == nil || old != nil && old.Name < now.Name:
				now, j = nil, j-1
			case old == nil || old.Name != now.Name:
				old, i = nil, i-1
			}
			if !Same(old, now) && !yield(old, now) {
				return
			}
		}
	}
}

// Compare visits what [Differing] yields, at any depth and parents first, given the directories' own
// path. It goes below a pair if visit says so, unless they have the same listing. So both trees must be sealed.
func Compare(dir string, before, after *Node, visit func(path string, old, now *Node) (deeper bool)) {
	if before != nil && after != nil && before.Kind == after.Kind && slices.Equal(before.Chunks, after.Chunks) {
		return
	}
	for old, now := range Differing(before, after) {
		if path := Join(dir, cmp.Or(old, now).Name); visit(path, old, now) {
			Compare(path, old, now, visit)
		}
	}
}
