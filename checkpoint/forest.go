package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/store"
	"agent-sidecar/checkpoint/internal/tree"
)

// A forest is the trees of one generation: the workspace's, and then those of
// the extra roots, by path.
type forest []rootTree

type rootTree struct {
	// path is empty for the workspace.
	path string
	*tree.Node
}

func (f forest) tree(path string) *tree.Node {
	for _, root := range f {
		if root.path == path {
			return root.Node
		}
	}
	return nil
}

func (f forest) nodes() iter.Seq[*tree.Node] {
	return func(yield func(*tree.Node) bool) {
		for _, root := range f {
			for n := range root.All() {
				if !yield(n) {
					return
				}
			}
		}
	}
}

func (f forest) count() (counts tree.Counts) {
	for _, root := range f {
		counts.Add(root.Node)
	}
	return counts
}

func (f forest) commitRoots() []commitRoot {
	roots := make([]commitRoot, len(f))
	for i, root := range f {
		roots[i] = commitRoot{root.path, append([]pack.Hash{}, root.Chunks...)}
	}
	return roots
}

// readPack is the run's pack.Source.
func (r *Run) readPack(ctx context.Context, id pack.ID, offset, n int64) ([]byte, error) {
	data, err := r.store.backend.Read(ctx, r.key(packsFolder, id.String()), offset, n)
	if errors.Is(err, store.ErrMissing) {
		return nil, pack.Damaged("pack %s is missing", id)
	}
	return data, err
}

// readIndexes returns the index of each pack, or else what is wrong with it.
func (r *Run) readIndexes(ctx context.Context, ids []pack.ID) (packs []*pack.Pack, damage []error, err error) {
	packs, damage = make([]*pack.Pack, len(ids)), make([]error, len(ids))
	err = inParallel(ctx, parallelRequests, ids, func(ctx context.Context, i int, id pack.ID) (err error) {
		if packs[i], err = pack.ReadIndex(ctx, r.readPack, id); errors.Is(err, ErrDamaged) {
			damage[i], err = err, nil
		}
		return err
	})
	return packs, damage, err
}

func loadForest(ctx context.Context, c *commit, reader *pack.Reader) (forest, error) {
	loader := tree.Loader{Blob: reader.Blob, Entries: c.Files + c.Dirs + c.LeftOut}
	trees := make(forest, len(c.Roots))
	for i, root := range c.Roots {
		node, err := loader.Load(ctx, root.Listing)
		if err != nil {
			return nil, err
		}
		trees[i] = rootTree{root.Path, node}
	}
	return trees, nil
}

// checkChunks returns ErrDamaged unless reader can place all of every file.
func (f forest) checkChunks(reader *pack.Reader) error {
	for _, root := range f {
		for path, n := range root.Paths(root.path) {
			if n.Kind != tree.File {
				continue
			}
			if _, err := n.Places(reader); err != nil {
				return fmt.Errorf("%q: %w", path, err)
			}
		}
	}
	return nil
}

// An opened generation is ready to be read.
type opened struct {
	*commit
	trees  forest
	reader *pack.Reader
	// lost is what is wrong with the first pack whose index could not be read.
	lost error
}

// open loads a generation's trees. A lost pack is an error only once something
// needs it, so the files in the other packs can still be had.
func (r *Run) open(ctx context.Context, number uint64) (*opened, error) {
	c, err := r.findCommit(ctx, number)
	if err != nil {
		return nil, err
	}
	packs, damage, err := r.readIndexes(ctx, c.Packs)
	if err != nil {
		return nil, err
	}
	o := &opened{commit: c, reader: pack.NewReader(r.readPack, new(pack.Catalog))}
	for i, p := range packs {
		if p != nil {
			o.reader.Add(p)
		} else if o.lost == nil {
			o.lost = damage[i]
		}
	}
	o.trees, err = loadForest(ctx, c, o.reader)
	return o, o.explain(err)
}

// explain names the generation in an error, and the lost pack behind a missing blob.
func (o *opened) explain(err error) error {
	if !errors.Is(err, ErrDamaged) {
		return err
	}
	if o.lost != nil {
		err = o.lost
	}
	return fmt.Errorf("generation %d: %w", o.Number, err)
}
