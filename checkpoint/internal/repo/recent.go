package repo

import (
	"context"
	"io"
	"slices"
	"sync"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/store"
)

const maxRecentPacks, maxRecentSize = 16, 64 << 10

// recentPacks holds the last small packs that were stored. They are soon merged, which would cost two requests for each.
type recentPacks struct {
	mu    sync.Mutex
	packs []recentPack
}

type recentPack struct {
	id   pack.ID
	data []byte
}

func (r *recentPacks) keep(id pack.ID, body store.Body) {
	if body.Size() > maxRecentSize {
		return
	}
	data := make([]byte, body.Size())
	if _, err := io.ReadFull(io.NewSectionReader(body, 0, body.Size()), data); err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.packs = append(slices.Delete(r.packs, 0, max(len(r.packs)+1-maxRecentPacks, 0)), recentPack{id, data})
	}
}

func (r *recentPacks) find(id pack.ID) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.packs, func(p recentPack) bool { return p.id == id }); i >= 0 {
		return r.packs[i].data
	}
	return nil
}

// NewCopier is like [Repo.NewReader], but may answer from memory, and so does not show that the store has a pack.
func (r *Repo) NewCopier(catalog *pack.Catalog) *pack.Reader {
	return pack.NewReader(func(ctx context.Context, id pack.ID, offset, n int64) ([]byte, error) {
		if data := r.recent.find(id); offset+n <= int64(len(data)) {
			return slices.Clone(data[offset : offset+n]), nil
		}
		return r.readPack(ctx, id, offset, n)
	}, catalog)
}
