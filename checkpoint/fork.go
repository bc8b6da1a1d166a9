package checkpoint

import (
	"context"
	"errors"

	"agent-sidecar/checkpoint/internal/pack"
)

// Fork makes the first generation of r from one of another run, the newest for 0.
// That run is only read, may lie in another store, and can be deleted afterwards.
// edit, if set, may change what the new record says. Fork returns ErrInvalid if
// r has a history.
func (r *Run) Fork(ctx context.Context, from *Run, generation uint64, edit func(*Generation)) (Generation, error) {
	if head, err := r.readHead(ctx); err != nil {
		return Generation{}, err
	} else if head != nil {
		return Generation{}, errorOf(ErrInvalid, "run %q has checkpoints already; a fork needs a new run id", r.id)
	}
	source, err := from.open(ctx, generation)
	if err != nil {
		return Generation{}, err
	}
	if err := source.trees.checkChunks(source.reader); err != nil {
		return Generation{}, source.explain(err)
	}
	snap := &Snapshot{trees: source.trees, Generation: source.Generation}
	if edit != nil {
		edit(&snap.Generation)
	}

	// Copying blob by blob checks each, and leaves behind what the source's packs hold of deleted files.
	packs := newPackSet(r.repo, nil)
	defer packs.close()
	c := committer{run: r, packs: packs, spooler: spooler{packs: packs, helpers: SaveOptions{}.workers() / 2}}
	err = c.spooler.write(ctx, &packs.catalog, func(ctx context.Context, w *pack.Writer) error {
		return copyBlobs(ctx, w, source.trees.blobs(source.reader.Catalog), func(ctx context.Context, f *pack.Frame) ([]byte, error) {
			return source.reader.Frame(ctx, f, nil)
		})
	})
	if err == nil {
		err = r.copyAttachments(ctx, from)
	}
	if err == nil {
		_, err = c.store(ctx, snap)
	}
	if err != nil {
		return Generation{}, source.explain(err)
	}
	return c.head.Generation, nil
}

// ShareData lets r's first save reuse the data of another run's newest
// generation, at no cost in space. Each run can still be deleted alone. It does
// nothing unless both lie unencrypted in one directory store.
func (r *Run) ShareData(ctx context.Context, from *Run) error {
	if dir := r.store.location.Dir; dir == "" || dir != from.store.location.Dir {
		return nil
	}
	rec, err := from.Record(ctx, 0)
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged) {
		return nil
	} else if err != nil {
		return err
	}
	return r.repo.LinkPacks(ctx, from.repo, rec.Packs)
}
