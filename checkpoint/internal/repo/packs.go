package repo

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/store"
)

// NewWriter returns a writer of packs for this run. See [pack.NewWriter].
func (r *Repo) NewWriter(ctx context.Context, spool string, known *pack.Catalog, helpers int, sealed func(*pack.Spooled) error) (*pack.Writer, error) {
	codec, err := r.writeCodec(ctx)
	if err != nil {
		return nil, err
	}
	return pack.NewWriter(spool, codec.aead, known, helpers, sealed), nil
}

// PutPack stores a pack, and returns its version. After store.ErrExists an earlier
// try has landed: nobody else can have its name.
func (r *Repo) PutPack(ctx context.Context, id pack.ID, body store.Body) (version string, err error) {
	r.recent.keep(id, body)
	return r.backend.Create(ctx, r.Key(Packs, id.String()), body)
}

// CheckPack fetches a pack in one request, and returns pack.ErrDamaged unless all of it is sound.
func (r *Repo) CheckPack(ctx context.Context, id pack.ID) error {
	codec, err := r.readCodec(ctx)
	if err != nil {
		return err
	}
	data, err := r.readPack(ctx, id, 0, pack.MaxStored)
	if err != nil {
		return err
	}
	return pack.Check(ctx, id, data, codec.aead)
}

func (r *Repo) readPack(ctx context.Context, id pack.ID, offset, n int64) ([]byte, error) {
	data, err := r.backend.Read(ctx, r.Key(Packs, id.String()), offset, n)
	if errors.Is(err, store.ErrMissing) {
		return nil, pack.Damaged("pack %s is missing", id)
	}
	return data, err
}

// NewReader returns a reader of the blobs in catalog.
func (r *Repo) NewReader(catalog *pack.Catalog) *pack.Reader {
	return pack.NewReader(r.readPack, catalog)
}

// Indexes returns the index of each pack, or else what is wrong with it. keep is as in [pack.ReadIndex].
func (r *Repo) Indexes(ctx context.Context, ids []pack.ID, keep bool) (packs []*pack.Pack, damage []error, err error) {
	codec, err := r.readCodec(ctx)
	if err != nil {
		return nil, nil, err
	}
	packs, damage = make([]*pack.Pack, len(ids)), make([]error, len(ids))
	err = parallel.Each(ctx, parallel.Requests, ids, func(ctx context.Context, i int, id pack.ID) (err error) {
		if packs[i], err = pack.ReadIndex(ctx, r.readPack, codec.aead, id, keep); errors.Is(err, pack.ErrDamaged) {
			damage[i], err = err, nil
		}
		return err
	})
	return packs, damage, err
}

// An Inventory lists a run's packs, and the marks on them.
type Inventory struct {
	Packs map[pack.ID]store.Object
	// Marks holds times in Unix seconds. A mark may outlive its pack.
	Marks map[pack.ID][]int64
}

// MarkName names the mark that says when a pack was found unused.
func MarkName(id pack.ID, at int64) string { return fmt.Sprintf("%s.%d", id, at) }

// Inventory lists the marks first: a mark goes only after its pack, so a pack
// that is being deleted cannot appear unmarked.
func (r *Repo) Inventory(ctx context.Context) (Inventory, error) {
	inv := Inventory{Marks: map[pack.ID][]int64{}}
	marks, err := r.Names(ctx, Marks)
	if err != nil {
		return inv, err
	}
	var id pack.ID
	for _, mark := range marks {
		name, suffix, _ := strings.Cut(mark, ".")
		if at, err := strconv.ParseInt(suffix, 10, 64); err == nil && id.UnmarshalText([]byte(name)) == nil {
			inv.Marks[id] = append(inv.Marks[id], at)
		}
	}
	inv.Packs, err = r.Packs(ctx)
	return inv, err
}

// Packs lists a run's packs.
func (r *Repo) Packs(ctx context.Context) (map[pack.ID]store.Object, error) {
	objects, err := r.List(ctx, Packs)
	packs := make(map[pack.ID]store.Object, len(objects))
	for _, o := range objects {
		var id pack.ID
		if id.UnmarshalText([]byte(o.Name)) == nil {
			packs[id] = o
		}
	}
	return packs, err
}

// RottenPacks returns the packs whose content is known to be damaged.
func (r *Repo) RottenPacks(ctx context.Context) (map[pack.ID]bool, error) {
	names, err := r.Names(ctx, Rotten)
	rotten := map[pack.ID]bool{}
	for _, name := range names {
		var id pack.ID
		if id.UnmarshalText([]byte(name)) == nil {
			rotten[id] = true
		}
	}
	return rotten, err
}

// LinkPacks gives r those of another run's packs that are sound, where the store can do that without a copy.
func (r *Repo) LinkPacks(ctx context.Context, from *Repo, ids []pack.ID) error {
	if numbers, err := from.Numbers(ctx, Keys); err != nil || len(numbers) > 0 || r.keyring != nil {
		return err // Each encrypted run has its own data key.
	}
	rotten, err := from.RottenPacks(ctx)
	if err != nil {
		return err
	}
	return parallel.Each(ctx, parallel.Requests, ids, func(ctx context.Context, _ int, id pack.ID) error {
		if rotten[id] {
			return nil
		}
		return r.backend.Link(ctx, from.Key(Packs, id.String()), r.Key(Packs, id.String()))
	})
}
