package checkpoint

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"

	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/checkpoint/internal/unpack"
)

// exportedRoots is the directory of an archive that holds the extra roots.
const exportedRoots = ".sidecar-extra-roots"

// An Entry is one path of a generation.
type Entry struct {
	// Path is from the workspace's top, or absolute under an extra root.
	Path string `json:"path"`
	// Type is "file", "dir", "symlink" or "left_out".
	Type string `json:"type"`
	// Mode holds Unix permission bits.
	Mode    uint32    `json:"mode"`
	Size    int64     `json:"size"`
	ModTime time.Time `json:"mtime,omitzero"`
	// Target is that of a symbolic link.
	Target string `json:"target,omitempty"`
	// Reason says why the path was left out.
	Reason     string `json:"reason,omitempty"`
	Unstable   bool   `json:"unstable,omitempty"`
	Unreadable bool   `json:"unreadable,omitempty"`
}

func entryOf(path string, n *tree.Node) Entry {
	e := Entry{
		Path: path, Type: n.Kind.String(), Mode: uint32(n.Mode), Size: n.Size, Target: n.Target,
		Unstable: n.Flags&tree.Unstable != 0, Unreadable: n.Flags&tree.Unreadable != 0,
	}
	if n.Kind == tree.LeftOut {
		e.Reason = n.Reason.String()
	} else if t := n.MTime.Time().UTC(); t.Year() >= 0 && t.Year() <= 9999 {
		e.ModTime = t // JSON has no other years.
	}
	return e
}

// Entries returns the paths of a generation, the newest for 0, including those
// that it left out. A directory comes before what it holds.
func (r *Run) Entries(ctx context.Context, generation uint64) ([]Entry, error) {
	o, err := r.reopen(ctx, generation)
	if err != nil {
		return nil, err
	}
	entries := []Entry{}
	for path, n := range o.trees.paths {
		entries = append(entries, entryOf(path, n))
	}
	return entries, nil
}

// A Change is a difference between two generations.
type Change struct {
	Path string `json:"path"`
	// Change is "added", "removed", "modified" (the content or a link's target),
	// "mode" or "time". A path that changed its type is removed and added.
	Change string `json:"change"`
	// Type is as in [Entry].
	Type string `json:"type"`
}

// Diff returns the changes that lead from one generation to another. For to, 0
// is the newest; for from, 0 is an empty workspace. The times of directories do
// not count, and a path that was left out counts as absent.
func (r *Run) Diff(ctx context.Context, from, to uint64) ([]Change, error) {
	var before rootTrees
	if from != 0 {
		o, err := r.open(ctx, from)
		if err != nil {
			return nil, err
		}
		before = o.trees
	}
	after, err := r.open(ctx, to)
	if err != nil {
		return nil, err
	}
	changes := []Change{}
	before.diff(after.trees, func(c Change) { changes = append(changes, c) })
	return changes, nil
}

// diff calls visit for each change that leads from f to after.
func (f rootTrees) diff(after rootTrees, visit func(Change)) {
	for _, path := range f.pathsWith(after) {
		tree.Compare(path, f.tree(path), after.tree(path), func(path string, old, now *tree.Node) bool {
			diffEntry(path, old, now, visit)
			return true
		})
	}
}

// diffEntry visits the changes of one path, without what is below it. Either side may be nil.
func diffEntry(path string, before, after *tree.Node, visit func(Change)) {
	saved := func(n *tree.Node) bool { return n != nil && n.Kind != tree.LeftOut }
	switch {
	case !saved(before) || !saved(after) || before.Kind != after.Kind:
		if saved(before) {
			visit(Change{path, "removed", before.Kind.String()})
		}
		if saved(after) {
			visit(Change{path, "added", after.Kind.String()})
		}
	case after.Kind != tree.Dir && (before.Target != after.Target || !slices.Equal(before.Chunks, after.Chunks)):
		visit(Change{path, "modified", after.Kind.String()})
	case before.Mode != after.Mode:
		visit(Change{path, "mode", after.Kind.String()})
	case after.Kind != tree.Dir && before.MTime != after.MTime:
		visit(Change{path, "time", after.Kind.String()})
	}
}

// Export writes a generation, the newest for 0, as a plain .tar.zst. The
// workspace is at the archive's top, and extra roots are under .sidecar-extra-roots/.
func (r *Run) Export(ctx context.Context, generation uint64, to io.Writer, progress Progress) (Generation, error) {
	o, err := r.open(ctx, generation)
	if err != nil {
		return Generation{}, err
	}
	if err := o.trees.checkChunks(o.reader); err != nil {
		return Generation{}, o.explain(err)
	}
	compressed, err := zstd.NewWriter(to, zstd.WithWindowSize(4<<20))
	if err != nil {
		return Generation{}, err
	}
	archive := tar.NewWriter(compressed)
	wrote := progress.Counter(o.trees.count().Bytes)
	for _, root := range o.trees {
		prefix := ""
		if root.path != "" {
			prefix = path.Join(exportedRoots, root.path)
		}
		if err := unpack.Tar(ctx, archive, prefix, root.Node, o.reader, wrote); err != nil {
			// Left without its ending, the archive cannot pass for a whole one.
			compressed.Reset(nil)
			return Generation{}, o.explain(err)
		}
	}
	return o.Generation, errors.Join(archive.Close(), compressed.Close())
}
