package checkpoint

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/store"
)

// A Store is a directory or a bucket that holds runs. It is safe for concurrent use.
type Store struct {
	location store.Location
	backend  store.Backend
	// keyring is nil without keys.
	keyring *repo.Keyring
}

// Open opens a directory, or a file://, s3://, gs:// or azblob:// URL; the last
// two need the build tag "cloud". It neither reads nor creates anything there.
func Open(ctx context.Context, location string) (*Store, error) {
	parsed, err := store.Parse(location)
	if err != nil {
		return nil, kindError{err, ErrInvalid}
	}
	backend, err := parsed.Open(ctx)
	if err != nil {
		return nil, errorOf(ErrInvalid, "open %s: %w", parsed, err)
	}
	return &Store{location: parsed, backend: backend}, nil
}

// String returns the store's location, without anything that could be secret.
func (s *Store) String() string { return s.location.String() }

// Close releases the store's connections.
func (s *Store) Close() error { return s.backend.Close() }

var runIDPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

// CheckRunID returns ErrInvalid if id cannot name a run.
func CheckRunID(id string) error {
	if !runIDPattern.MatchString(id) {
		return errorOf(ErrInvalid, "%.140q cannot be a run id: use 1 to 128 letters, digits, dots, dashes and underscores, starting with a letter or a digit", id)
	}
	return nil
}

// Run returns the run with this id, which need not exist yet.
func (s *Store) Run(id string) (*Run, error) {
	if err := CheckRunID(id); err != nil {
		return nil, err
	}
	return s.run(id), nil
}

func (s *Store) run(id string) *Run {
	return &Run{store: s, id: id, repo: repo.New(s.backend, id, s.keyring)}
}

// RunInfo sums up a run.
type RunInfo struct {
	ID          string `json:"run_id"`
	Generations int    `json:"generations"`
	// Newest is the number of the newest generation, or 0.
	Newest uint64 `json:"newest_generation"`
	// LastActive is when a sidecar last claimed the run or stored data in it, by the store's clock.
	LastActive  time.Time `json:"last_active"`
	StoredBytes int64     `json:"stored_bytes"`
	// Claimed is whether a sidecar has ever owned the run.
	Claimed bool `json:"claimed"`
	// Claim is the number of the newest claim, and Released whether its sidecar stopped with all its work saved.
	Claim     uint64 `json:"claim,omitempty"`
	Released  bool   `json:"released"`
	Encrypted bool   `json:"encrypted"`
	// Live is whether the run's owner has been heard from in the last three minutes, and has not stopped.
	Live bool `json:"live"`
	// LastBeat is when that owner was last heard from. It is zero once it has stopped in order.
	LastBeat time.Time `json:"last_beat,omitzero"`
}

// RunIDs returns the sorted ids of the store's runs, at the cost of one listing.
func (s *Store) RunIDs(ctx context.Context) ([]string, error) {
	ids, err := repo.Runs(ctx, s.backend)
	return slices.DeleteFunc(ids, func(id string) bool { return CheckRunID(id) != nil }), err
}

// Runs describes every run in the store, sorted by id.
func (s *Store) Runs(ctx context.Context) ([]RunInfo, error) {
	ids, err := s.RunIDs(ctx)
	if err != nil {
		return nil, err
	}
	infos := make([]RunInfo, len(ids))
	err = parallel.Each(ctx, parallel.Requests, ids, func(ctx context.Context, i int, id string) (err error) {
		if infos[i], err = s.run(id).Info(ctx); errors.Is(err, ErrNotFound) {
			return nil
		}
		return err
	})
	return slices.DeleteFunc(infos, func(info RunInfo) bool { return info.ID == "" }), err
}

// A Run is the history of one workspace. It is safe for concurrent use.
type Run struct {
	store *Store
	id    string
	repo  *repo.Repo
	claim atomic.Pointer[claim]

	// restored is the last restore of a whole generation, on which the next Saver builds.
	restored atomic.Pointer[restoredAt]
}

type restoredAt struct {
	workspace string
	record    *Record
	packs     []*pack.Pack
}

// ID returns the run's id.
func (r *Run) ID() string { return r.id }

// Store returns the store that the run lies in.
func (r *Run) Store() *Store { return r.store }

// Repo returns the run's objects, for package maintain.
func (r *Run) Repo() *repo.Repo { return r.repo }

func (r *Run) notFound() error {
	return errorOf(ErrNotFound, "run %q has no checkpoint in %s", r.id, r.store)
}

// Info sums up the run. It returns ErrNotFound if the store holds nothing of it.
func (r *Run) Info(ctx context.Context) (RunInfo, error) {
	info := RunInfo{ID: r.id}
	for _, folder := range []repo.Folder{repo.Generations, repo.Packs, repo.Journal, repo.Attachments, repo.Keys, repo.Claims} {
		objects, err := r.repo.List(ctx, folder)
		if err != nil {
			return RunInfo{}, err
		}
		for _, o := range objects {
			info.StoredBytes += o.Size
			info.Claimed, info.Encrypted = folder == repo.Claims, info.Encrypted || folder == repo.Keys
			if folder == repo.Keys && !info.LastActive.IsZero() {
				continue // A change of keys does not keep a run from being idle.
			}
			if o.ModTime.After(info.LastActive) {
				info.LastActive = o.ModTime.UTC()
			}
			if number, ok := repo.ParseNumber(o.Name); ok && folder == repo.Generations {
				info.Generations, info.Newest = info.Generations+1, number
			} else if ok && folder == repo.Claims {
				info.Claim, info.Released = number, false
			} else if folder == repo.Claims && o.Name == repo.NumberName(info.Claim)+releasedSuffix {
				info.Released = true
			}
		}
	}
	if info.LastActive.IsZero() {
		return RunInfo{}, r.notFound()
	}
	beats, err := r.Heartbeats(ctx)
	info.LastBeat, info.Live = beats[info.Claim], time.Since(beats[info.Claim]) < deadAfter
	return info, err
}
