package checkpoint

import (
	"context"
	"errors"
	"slices"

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
	lacking := source.trees.blobs(source.reader.Catalog)
	if err := r.linkFullPacks(ctx, from, lacking, packs); err != nil {
		return Generation{}, err
	}
	lacking = slices.DeleteFunc(lacking, func(b pack.UsedBlob) bool { return packs.holds(b.Frame.Pack.ID) })
	c := committer{run: r, packs: packs, spooler: spooler{packs: packs, helpers: SaveOptions{}.workers()() / 2}}
	err = c.spooler.write(ctx, &packs.catalog, func(ctx context.Context, w *pack.Writer) error {
		return copyBlobs(ctx, w, lacking, func(ctx context.Context, f *pack.Frame) ([]byte, error) {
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

func (r *Run) canLinkTo(other *Run) bool {
	return r.store.location.Dir != "" && r.store.location.Dir == other.store.location.Dir
}

// linkFullPacks adds to set the packs of another run that hold nothing but these blobs, where that needs no copy.
func (r *Run) linkFullPacks(ctx context.Context, from *Run, blobs []pack.UsedBlob, set *packSet) error {
	if !r.canLinkTo(from) {
		return nil
	}
	var full []pack.ID
	seen, used := map[pack.Place]bool{}, map[*pack.Pack]int64{}
	for _, b := range blobs {
		if p := b.Frame.Pack; !seen[b.Place] {
			if seen[b.Place], used[p] = true, used[p]+int64(b.Size); used[p] == p.Size {
				full = append(full, p.ID)
			}
		}
	}
	if err := r.repo.LinkPacks(ctx, from.repo, full); err != nil {
		return err
	}
	linked, _, err := r.repo.Indexes(ctx, full, true)
	for _, p := range linked {
		if p != nil {
			set.add(p, nil)
		}
	}
	return err
}

// ShareData lets r's first save reuse the data of another run's newest
// generation, at no cost in space. Each run can still be deleted alone. It does
// nothing unless both lie unencrypted in one directory store.
func (r *Run) ShareData(ctx context.Context, from *Run) error {
	if !r.canLinkTo(from) {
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
