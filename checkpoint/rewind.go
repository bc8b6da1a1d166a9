package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"agent-sidecar/checkpoint/internal/gitfiles"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/checkpoint/internal/unpack"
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

// ReadTree returns the workspace as it is now. It needs no claim, and commits nothing.
func (r *Run) ReadTree(ctx context.Context, opts SaveOptions) (Tree, error) {
	s, err := r.NewSaver(ctx, opts)
	if err != nil {
		return Tree{}, err
	}
	defer s.Close()
	snap, err := s.Read(ctx, ReadOptions{})
	if err != nil {
		return Tree{}, err
	}
	s.Release(snap)
	return Tree{top: snap.trees.tree("")}, nil
}

// Unknown returns the paths whose content the tree cannot vouch for: left out, unreadable or unstable.
func (t Tree) Unknown() []string {
	var paths []string
	for path, n := range t.top.Paths("") {
		if n.Kind == tree.LeftOut || n.Flags&(tree.Unreadable|tree.Unstable) != 0 {
			paths = append(paths, path)
		}
	}
	return paths
}

// ChangesTo returns what would make t equal to another tree, times aside. It passes over the
// paths that spare picks, with all that is below them, and keeps the directories that hold those.
func (t Tree) ChangesTo(to Tree, spare func(path string) bool) []Change {
	var changes []Change
	spared := map[string]bool{}
	isSpared := func(p string) bool {
		for ; p != "."; p = path.Dir(p) {
			if spare(p) {
				return true
			}
		}
		return false
	}
	git := gitfiles.Find(t.top, nil)
	diffDirectory("", t.top, to.top, func(c Change) {
		if c.Change == "modified" && git[c.Path] != 0 && t.top.Find(c.Path).MTime == to.top.Find(c.Path).MTime {
			return // One was saved with its credentials, by an earlier release.
		}
		if c.Change == "time" || isSpared(c.Path) || c.Change == "added" && spared[c.Path] {
			return
		}
		if c.Change == "removed" && c.Type == "dir" {
			for inside := range t.top.Find(c.Path).Paths(c.Path) {
				if spare(inside) {
					spared[c.Path] = true
					return
				}
			}
		}
		changes = append(changes, c)
	})
	return changes
}

// Apply makes changes that [Tree.ChangesTo] gave for this tree, which must be a generation's.
// All content is checked to be in the store before anything is removed.
func (t Tree) Apply(ctx context.Context, workspace string, changes []Change) error {
	if t.from == nil {
		return errorOf(ErrInvalid, "the tree is not a generation's")
	}
	// The value is whether the path itself changes, or only leads to one that does.
	wanted := map[string]bool{}
	var removed []string
	for _, c := range changes {
		if c.Change == "removed" {
			removed = append(removed, c.Path)
		} else {
			wanted[c.Path] = true
			for dir := path.Dir(c.Path); dir != "."; dir = path.Dir(dir) {
				if _, ok := wanted[dir]; !ok {
					wanted[dir] = false
				}
			}
		}
	}
	part := partOf(t.top, "", wanted)
	if err := (rootTrees{{"", part}}).checkChunks(t.from.reader); err != nil {
		return t.from.explain(err)
	}
	local, err := gitfiles.Restore{Tree: t.top, Blobs: t.from.reader, Dir: workspace, Removed: removed}.Local(ctx)
	if err != nil {
		return t.from.explain(err)
	}
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range slices.Backward(removed) {
		if err := remove(root, name); err != nil {
			return fmt.Errorf("remove %q: %w", name, err)
		}
	}
	return t.from.explain(unpack.Directory(ctx, part, unpack.Options{Dir: workspace, Reader: t.from.reader, Credentials: local, Sync: true, Wrote: func(int64) {}}))
}

func partOf(n *tree.Node, dir string, wanted map[string]bool) *tree.Node {
	part := &tree.Node{Meta: n.Meta}
	if wanted[dir] {
		part.Chunks = n.Chunks
	}
	for _, child := range n.Children {
		path := tree.Join(dir, child.Name)
		if _, ok := wanted[path]; ok {
			part.Children = append(part.Children, partOf(child, path, wanted))
		}
	}
	return part
}

// remove opens a read-only directory for as long as it takes, as a restore does.
func remove(root *os.Root, name string) error {
	err := root.Remove(name)
	if dir := path.Dir(name); errors.Is(err, syscall.EACCES) {
		if info, statErr := root.Stat(dir); statErr == nil && root.Chmod(dir, info.Mode()|0o700) == nil {
			err = errors.Join(root.Remove(name), root.Chmod(dir, info.Mode()))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
