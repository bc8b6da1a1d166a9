package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

// rootTrees are the trees of one generation: the workspace's, and then those of
// the extra roots, by path.
type rootTrees []rootTree

type rootTree struct {
	// path is empty for the workspace.
	path string
	*tree.Node
}

func (f rootTrees) tree(path string) *tree.Node {
	for _, root := range f {
		if root.path == path {
			return root.Node
		}
	}
	return nil
}

// pathsWith returns the sorted paths of the roots that either has.
func (f rootTrees) pathsWith(other rootTrees) (paths []string) {
	for _, root := range slices.Concat(f, other) {
		paths = append(paths, root.path)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// paths yields every entry, parents first. Those under an extra root have absolute paths.
func (f rootTrees) paths(yield func(string, *tree.Node) bool) {
	for _, root := range f {
		for path, n := range root.Paths(root.path) {
			if !yield(path, n) {
				return
			}
		}
	}
}

func (f rootTrees) count() (counts tree.Counts) {
	for _, root := range f {
		counts.Replace(nil, root.Node)
	}
	return counts
}

func (f rootTrees) recordRoots() []RecordRoot {
	roots := make([]RecordRoot, len(f))
	for i, root := range f {
		roots[i] = RecordRoot{root.path, append([]pack.Hash{}, root.Chunks...)}
	}
	return roots
}

func loadTrees(ctx context.Context, rec *Record, reader *pack.Reader) (rootTrees, error) {
	loader := tree.Loader{Blob: reader.Blob, Entries: rec.Files + rec.Dirs + rec.LeftOut}
	trees := make(rootTrees, len(rec.Roots))
	for i, root := range rec.Roots {
		node, err := loader.Load(ctx, root.Listing)
		if err != nil {
			return nil, err
		}
		trees[i] = rootTree{root.Path, node}
	}
	return trees, nil
}

// checkChunks returns ErrDamaged unless reader can place all of every file.
func (f rootTrees) checkChunks(reader *pack.Reader) error {
	for path, n := range f.paths {
		if n.Kind != tree.File {
			continue
		}
		if _, err := n.Places(reader); err != nil {
			return fmt.Errorf("%q: %w", path, err)
		}
	}
	return nil
}

// Check returns ErrDamaged unless reader can place all of the generation, and in no frame that is bad.
func (rec *Record) Check(ctx context.Context, reader *pack.Reader, bad map[*pack.Frame]bool) error {
	trees, err := loadTrees(ctx, rec, reader)
	if err == nil {
		err = trees.checkChunks(reader)
	}
	if err != nil || len(bad) == 0 {
		return err
	}
	var lost []string
	for path, n := range trees.paths {
		if slices.ContainsFunc(n.Chunks, func(h pack.Hash) bool {
			place, _ := reader.Find(h)
			return bad[place.Frame]
		}) {
			lost = append(lost, path)
		}
	}
	if len(lost) > 0 {
		return pack.Damaged("%q cannot be restored (%d such in all)", lost[0], len(lost))
	}
	return nil
}

// An openGeneration has its trees loaded, and can fetch its files.
type openGeneration struct {
	*Record
	trees rootTrees
	// packs has nil for those whose index could not be read.
	packs  []*pack.Pack
	reader *pack.Reader
	// lost is what is wrong with the first pack whose index could not be read.
	lost error
}

// open loads a generation's trees. A lost pack is an error only once something
// needs it, so the files in the other packs can still be had.
func (r *Run) open(ctx context.Context, number uint64) (*openGeneration, error) {
	rec, err := r.Record(ctx, number)
	if err != nil {
		return nil, err
	}
	packs, damage, err := r.repo.Indexes(ctx, rec.Packs, true)
	if err != nil {
		return nil, err
	}
	return r.load(ctx, rec, packs, damage)
}

// reopen is open, but does not fetch again what the last restore has.
func (r *Run) reopen(ctx context.Context, number uint64) (*openGeneration, error) {
	if at := r.restored.Load(); at != nil && at.record.Number == number && !slices.Contains(at.packs, nil) {
		return r.load(ctx, at.record, at.packs, nil)
	}
	return r.open(ctx, number)
}

func (r *Run) load(ctx context.Context, rec *Record, packs []*pack.Pack, damage []error) (_ *openGeneration, err error) {
	o := &openGeneration{Record: rec, packs: packs, reader: r.repo.NewReader(new(pack.Catalog))}
	for i, p := range packs {
		if p != nil {
			o.reader.Add(p)
		} else if o.lost == nil {
			o.lost = damage[i]
		}
	}
	o.trees, err = loadTrees(ctx, rec, o.reader)
	return o, o.explain(err)
}

// explain names the generation in an error, and the lost pack behind a missing blob.
func (o *openGeneration) explain(err error) error {
	if !errors.Is(err, ErrDamaged) {
		return err
	}
	if o.lost != nil {
		err = o.lost
	}
	return fmt.Errorf("generation %d: %w", o.Number, err)
}

// PacksOf returns the packs that these records list. It passes over nil.
func PacksOf(records ...*Record) map[pack.ID]bool {
	ids := map[pack.ID]bool{}
	for _, rec := range records {
		if rec == nil {
			continue
		}
		for _, id := range rec.Packs {
			ids[id] = true
		}
	}
	return ids
}
