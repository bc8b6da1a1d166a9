// Package repo is the only way to a run's stored objects. It knows their names,
// and passes their content through one codec. docs/reference/checkpoint-format.md has both.
package repo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/store"
)

// A Folder holds a run's objects of one kind.
type Folder string

// The folders.
const (
	Generations Folder = "generations"
	Packs       Folder = "packs"
	Marks       Folder = "marks"
	Journal     Folder = "journal"
	Rotten      Folder = "rotten"
	Pins        Folder = "pins"
	Attachments Folder = "attachments"
	Bookmarks   Folder = "bookmarks"
	Beats       Folder = "beats"
	Keys        Folder = "keys"
	Claims      Folder = "claims"
)

// folders is in the order of deletion: no record outlasts its packs, not even one
// that a live sidecar adds meanwhile. That sidecar finds out from its claim, which goes last.
var folders = [...]Folder{Generations, Packs, Marks, Rotten, Pins, Journal, Attachments, Bookmarks, Beats, Generations, Keys, Claims}

const runsFolder = "runs"

// Runs returns the sorted names of a store's runs.
func Runs(ctx context.Context, backend store.Backend) ([]string, error) {
	return namesOf(backend.List(ctx, runsFolder, ""))
}

// A Repo holds the objects of one run. It is safe for concurrent use.
type Repo struct {
	backend store.Backend
	run     string
	// keyring is nil if there is none.
	keyring *Keyring
	// key is nil until the run is known to be encrypted or not.
	key       atomic.Pointer[keyState]
	bookmarks bookmarks
	recent    recentPacks
}

// New returns the Repo of a run, which need not exist. keyring may be nil.
func New(backend store.Backend, run string, keyring *Keyring) *Repo {
	return &Repo{backend: backend, run: run, keyring: keyring, bookmarks: bookmarks{tails: map[Folder][]string{}}}
}

// Path returns where a folder lies in the store.
func (r *Repo) Path(folder Folder) string { return runsFolder + "/" + r.run + "/" + string(folder) }

// Key returns where an object lies in the store.
func (r *Repo) Key(folder Folder, name string) string { return r.Path(folder) + "/" + name }

// Names returns the sorted names in a folder.
func (r *Repo) Names(ctx context.Context, folder Folder) ([]string, error) {
	return namesOf(r.List(ctx, folder))
}

// List is like Names, but describes each object.
func (r *Repo) List(ctx context.Context, folder Folder) ([]store.Object, error) {
	return r.backend.List(ctx, r.Path(folder), "")
}

func namesOf(objects []store.Object, err error) ([]string, error) {
	names := make([]string, len(objects))
	for i, o := range objects {
		names[i] = o.Name
	}
	return names, err
}

// NumberName names a numbered object, so that names sort as numbers do.
func NumberName(number uint64) string { return fmt.Sprintf("%012d", number) }

// ParseNumber undoes NumberName.
func ParseNumber(name string) (uint64, bool) {
	number, err := strconv.ParseUint(name, 10, 64)
	return number, err == nil && number > 0 && len(name) == 12
}

// Numbers returns the numbers in a folder, in ascending order.
func (r *Repo) Numbers(ctx context.Context, folder Folder) ([]uint64, error) {
	return numbersIn(r.Names(ctx, folder))
}

func numbersIn(names []string, err error) ([]uint64, error) {
	numbers := make([]uint64, 0, len(names))
	for _, name := range names {
		if number, ok := ParseNumber(name); ok {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

// Put creates an object, and reports whether the name now holds this content.
// So a writer knows its own object when only the reply was lost.
func (r *Repo) Put(ctx context.Context, folder Folder, name string, content []byte) (bool, error) {
	stored, err := r.encode(ctx, folder, name, content)
	if err != nil {
		return false, err
	}
	_, err = r.backend.Create(ctx, r.Key(folder, name), store.Bytes(stored))
	if err == nil && (folder == Generations || folder == Journal) {
		r.appended(ctx, folder, name)
	}
	if !errors.Is(err, store.ErrExists) {
		return err == nil, err
	}
	there, err := r.backend.Read(ctx, r.Key(folder, name), 0, int64(len(stored))+1)
	if errors.Is(err, store.ErrMissing) {
		return false, nil
	}
	return err == nil && bytes.Equal(there, stored), err
}

func (r *Repo) encode(ctx context.Context, folder Folder, name string, content []byte) ([]byte, error) {
	if !folder.holdsData() {
		return content, nil
	}
	codec, err := r.writeCodec(ctx)
	if err != nil {
		return nil, err
	}
	return codec.encode(folder, name, content), nil
}

// Touch creates an empty object, unless it exists.
func (r *Repo) Touch(ctx context.Context, folder Folder, name string) error {
	if _, err := r.backend.Create(ctx, r.Key(folder, name), store.Bytes(nil)); !errors.Is(err, store.ErrExists) {
		return err
	}
	return nil
}

// OverwritesClaim reports whether the store lets a claim that exists be created again.
func (r *Repo) OverwritesClaim(ctx context.Context, name string, content []byte) (bool, error) {
	_, err := r.backend.Create(ctx, r.Key(Claims, name), store.Bytes(content))
	if errors.Is(err, store.ErrExists) {
		return false, nil
	}
	return err == nil, err
}

// Get returns what Put stored, or store.ErrMissing, pack.ErrDamaged or ErrKey.
func (r *Repo) Get(ctx context.Context, folder Folder, name string) ([]byte, error) {
	stored, err := r.backend.Read(ctx, r.Key(folder, name), 0, maxStored)
	if err != nil || !folder.holdsData() {
		return stored, err
	}
	if r.keyring == nil && folder == Journal { // a list of runs is spared a look for each one's key
		if content, err := (codec{}).decode(folder, name, stored); err == nil {
			return content, nil
		}
	}
	codec, err := r.readCodec(ctx)
	if err != nil {
		return nil, err
	}
	return codec.decode(folder, name, stored)
}

// GetEach fetches objects side by side, and calls visit with the index and content of
// each. It goes on past pack.ErrDamaged, also from visit, and returns all those apart.
func (r *Repo) GetEach(ctx context.Context, folder Folder, names []string, visit func(i int, content []byte) error) (damage, err error) {
	damaged := make([]error, len(names))
	err = parallel.Each(ctx, parallel.Requests, names, func(ctx context.Context, i int, name string) error {
		content, err := r.Get(ctx, folder, name)
		if err == nil {
			err = visit(i, content)
		}
		if errors.Is(err, pack.ErrDamaged) {
			damaged[i], err = err, nil
		}
		return err
	})
	return errors.Join(damaged...), err
}

// Delete removes objects, the last of them only once the others are gone.
func (r *Repo) Delete(ctx context.Context, folder Folder, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	remove := func(ctx context.Context, _ int, name string) error { return r.backend.Delete(ctx, r.Key(folder, name)) }
	last := len(names) - 1
	if err := parallel.Each(ctx, parallel.Requests, names[:last], remove); err != nil {
		return err
	}
	return remove(ctx, last, names[last])
}

// DeleteAll removes the whole run. If it is interrupted, the generations that remain are whole.
func (r *Repo) DeleteAll(ctx context.Context) error {
	for _, folder := range folders {
		names, err := r.Names(ctx, folder)
		if err == nil {
			err = r.Delete(ctx, folder, names...)
		}
		if err != nil {
			return err
		}
	}
	return r.tidy(ctx, true)
}

// Tidy removes the temporary files of writers that were killed. It leaves empty folders, which a live writer may just have made.
func (r *Repo) Tidy(ctx context.Context) error { return r.tidy(ctx, false) }

func (r *Repo) tidy(ctx context.Context, andFolders bool) error {
	for _, folder := range append(folders[:], "") {
		if err := r.backend.Tidy(ctx, r.Path(folder), andFolders); err != nil {
			return err
		}
	}
	return nil
}
