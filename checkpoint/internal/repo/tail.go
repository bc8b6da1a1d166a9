package repo

import (
	"context"
	"slices"
	"strings"
	"sync"

	"agent-sidecar/checkpoint/store"
)

const (
	// MinTail is how many of a folder's newest objects [Repo.Tail] returns at least, unless some were deleted.
	MinTail = 128
	// maxTail keeps a tail within one page of a listing.
	maxTail = 512
)

// bookmarks say from which name on a growing folder has to be listed to find its
// newest objects. One that is lost, or out of date, only makes the listing longer.
type bookmarks struct {
	mu sync.Mutex
	// after holds each folder's bookmark, and is nil until they are listed.
	after map[Folder]string
	// tails holds the names that are known to follow it.
	tails map[Folder][]string
}

// Tail returns the last of the sorted objects in Generations or Journal, at a cost that does not grow with them.
func (r *Repo) Tail(ctx context.Context, folder Folder) ([]store.Object, error) {
	after, err := r.bookmark(ctx, folder)
	if err != nil {
		return nil, err
	}
	objects, err := r.backend.List(ctx, r.Path(folder), after)
	if err == nil && len(objects) == 0 && after != "" {
		objects, err = r.List(ctx, folder)
	}
	r.bookmarks.mu.Lock()
	defer r.bookmarks.mu.Unlock()
	r.bookmarks.tails[folder], _ = namesOf(objects, nil)
	return objects, err
}

// NewestGenerations is [Repo.Tail] for the numbers of generations.
func (r *Repo) NewestGenerations(ctx context.Context) ([]uint64, error) {
	return numbersIn(namesOf(r.Tail(ctx, Generations)))
}

func (r *Repo) bookmark(ctx context.Context, folder Folder) (string, error) {
	b := &r.bookmarks
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.after == nil {
		b.mu.Unlock()
		names, err := r.Names(ctx, Bookmarks)
		if b.mu.Lock(); err != nil {
			return "", err
		}
		b.after = map[Folder]string{}
		for _, name := range names {
			of, after, _ := strings.Cut(name, ".")
			b.after[Folder(of)] = after
		}
	}
	return b.after[folder], nil
}

// appended moves a folder's bookmark on, once its tail has grown long.
func (r *Repo) appended(ctx context.Context, folder Folder, name string) {
	b := &r.bookmarks
	b.mu.Lock()
	b.tails[folder] = append(b.tails[folder], name)
	tail := b.tails[folder]
	if len(tail) <= maxTail {
		b.mu.Unlock()
		return
	}
	slices.Sort(tail)
	after := tail[len(tail)-MinTail-1]
	b.tails[folder] = slices.Clone(tail[len(tail)-MinTail:])
	b.mu.Unlock()

	old, err := r.bookmark(ctx, folder)
	if err != nil || old == after || r.Touch(ctx, Bookmarks, string(folder)+"."+after) != nil {
		return
	}
	b.mu.Lock()
	b.after[folder] = after
	b.mu.Unlock()
	if old != "" {
		_ = r.Delete(ctx, Bookmarks, string(folder)+"."+old)
	}
}
