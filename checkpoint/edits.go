package checkpoint

import (
	"context"
	"slices"
	"time"

	"agent-sidecar/checkpoint/internal/tree"
)

// A Tree is one state of a workspace, without the extra roots. Trees of different runs of a store can be compared.
type Tree struct {
	top *tree.Node
	// from is nil if the tree was only read.
	from *openGeneration
}

// Tree returns the workspace as a generation has it, the newest for 0.
func (r *Run) Tree(ctx context.Context, generation uint64) (Tree, error) {
	o, err := r.open(ctx, generation)
	if err != nil {
		return Tree{}, err
	}
	return Tree{o.trees.tree(""), o}, nil
}

// ReadTree returns the workspace as it is now, less what the newest generation's patterns left out. It commits nothing.
func (r *Run) ReadTree(ctx context.Context, opts SaveOptions) (Tree, error) {
	s, snap, err := r.readPaths(ctx, opts, func(string) (look, whole bool) { return true, true })
	if err != nil {
		return Tree{}, err
	}
	return Tree{top: snap.trees.tree("")}, s.Close()
}

// A version is what a tree has at one path. Its node is nil for nothing.
type version struct {
	*tree.Node
	from *openGeneration
}

func (v version) is(kind tree.Kind) bool { return v.Node != nil && v.Kind == kind }

// known is false where a checkpoint cannot vouch for the content.
func (v version) known() bool {
	return v.Node == nil || v.Kind != tree.LeftOut && v.Flags&(tree.Unreadable|tree.Unstable) == 0
}

// equal ignores times, and what is in a directory.
func (v version) equal(other version) bool {
	if v.Node == nil || other.Node == nil {
		return v.Node == other.Node
	}
	return v.Kind == other.Kind && v.Mode == other.Mode && v.Target == other.Target && (v.Kind == tree.Dir || slices.Equal(v.Chunks, other.Chunks))
}

// An Edit takes one path from what one tree has to what another has.
type Edit struct {
	Path string
	// Disputed makes it a conflict, whatever is at the path.
	Disputed bool
	from, to version
}

// Reversed returns the edit that takes e back.
func (e Edit) Reversed() Edit { return Edit{e.Path, e.Disputed, e.to, e.from} }

// Written returns the time of the file or link that e leads to, or zero.
func (e Edit) Written() time.Time {
	if !e.to.is(tree.File) && !e.to.is(tree.Symlink) {
		return time.Time{}
	}
	return e.to.MTime.Time()
}

// Removes reports whether e leaves nothing at its path.
func (e Edit) Removes() bool { return e.to.Node == nil }

// AddsDirectory reports whether e makes a directory where there was none.
func (e Edit) AddsDirectory() bool { return e.to.is(tree.Dir) && !e.from.is(tree.Dir) }

// MovesTo reports whether e takes away a directory that other makes: they have a file in common, with its time.
func (e Edit) MovesTo(other Edit) bool {
	return e.Reversed().AddsDirectory() && other.AddsDirectory() && slices.ContainsFunc(e.from.Children(), func(n *tree.Node) bool {
		twin := other.to.Child(n.Name)
		return n.Kind == tree.File && twin != nil && twin.Meta == n.Meta
	})
}

// EditsTo returns what makes another tree of t, times aside. A directory comes before what it holds.
func (t Tree) EditsTo(to Tree) (edits []Edit) {
	tree.Compare("", t.top, to.top, func(path string, old, now *tree.Node) bool {
		e := Edit{Path: path, from: version{old, t.from}, to: version{now, to.from}}
		if !e.from.equal(e.to) {
			edits = append(edits, e)
		}
		// Below a path that one side left out, nothing is known to have come or gone.
		return !e.from.is(tree.LeftOut) && !e.to.is(tree.LeftOut)
	})
	return edits
}
