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
	(&usage{catalog: source.reader.Catalog}).count(source.trees)
	if err := r.linkFullPacks(ctx, from, source.reader.Usage(), packs); err != nil {
		return Generation{}, err
	}
	lacking := slices.DeleteFunc(source.packs, func(p *pack.Pack) bool { return p == nil || packs.holds(p.ID) })
	c := committer{run: r, packs: packs, spooler: spooler{packs: packs, helpers: SaveOptions{}.workers()() / 2}}
	err = c.spooler.write(ctx, &packs.catalog, func(ctx context.Context, w *pack.Writer) error {
		return w.Copy(ctx, source.reader.Used(lacking), source.reader.Frame)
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

// linkFullPacks adds to set the packs of another run of which all is used, where that needs no copy.
func (r *Run) linkFullPacks(ctx context.Context, from *Run, used map[*pack.Pack]int64, set *packSet) error {
	if !r.canLinkTo(from) {
		return nil
	}
	var full []pack.ID
	for p, size := range used {
		if size == p.Size {
			full = append(full, p.ID)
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
