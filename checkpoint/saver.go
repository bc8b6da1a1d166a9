package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/internal/scan"
)

const (
	// sparePacks is how many packs outside the newest generation a new Saver looks
	// into, for content that has come back.
	sparePacks = 16
	// After a read of this size, or the loading of so many files, the garbage is worth giving back at once.
	largeRead, largeTree = 16 << 20, 50_000
)

// A Saver saves one workspace again and again, in two stages: Read needs only
// the local disk, and Commit only the store. One Read may run beside one Commit.
type Saver struct {
	capturer  *capturer
	committer *committer
	packs     *packSet

	state runState
	// tempDir, if set, stands in for a state directory.
	tempDir    string
	background bool
}

// NewSaver returns a Saver that knows what the store holds already.
func (r *Run) NewSaver(ctx context.Context, opts SaveOptions) (_ *Saver, err error) {
	rules, err := opts.rules()
	if err != nil {
		return nil, err
	}
	if opts.Workspace, opts.ExtraRoots, err = absoluteRoots(opts.Workspace, opts.ExtraRoots); err != nil {
		return nil, err
	}
	if err := opts.checkApart(r.store.location.Dir); err != nil {
		return nil, err
	}
	s := &Saver{packs: newPackSet(r.repo, opts.pacer()), background: opts.Streaming != nil}
	if opts.StateDir == "" {
		if s.tempDir, err = os.MkdirTemp("", "agent-sidecar-"); err != nil {
			return nil, fmt.Errorf("no state directory is set: %w", err)
		}
		opts.StateDir = s.tempDir
		defer func() {
			if err != nil {
				_ = os.RemoveAll(s.tempDir)
			}
		}()
	}
	if s.state, err = r.openState(opts.StateDir); err != nil {
		return nil, err
	}
	pack.SweepSpool(string(s.state))
	if err := r.repo.Tidy(ctx); err != nil {
		return nil, err
	}
	if err := r.repo.CheckWritable(ctx); err != nil {
		return nil, err
	}
	if err := r.notePlace(ctx, opts.Workspace); err != nil {
		return nil, err
	}
	head, err := r.readHead(ctx)
	if err != nil {
		return nil, err
	}
	var parent savedState
	if !opts.Reupload {
		if parent, err = r.loadPacks(ctx, head, opts.Workspace, s.packs); err != nil {
			return nil, err
		}
	}
	r.restored.Store(nil)
	s.state.loadStamps(parent.trees)

	spooler := spooler{packs: s.packs, dir: string(s.state)}
	if !s.background {
		spooler.helpers = opts.workers()() / 2
	}
	s.committer = &committer{run: r, packs: s.packs, spooler: spooler, head: head, parent: parent, beforeDeletion: parent}
	spooler.room = cmp.Or(opts.SpoolSize, DefaultSpoolSize)
	s.capturer = &capturer{dirs: append([]string{opts.Workspace}, opts.ExtraRoots...), packs: s.packs, spooler: spooler, scan: scan.Options{
		Rules: rules, Own: []string{opts.StateDir, r.store.location.Dir}, MaxSize: cmp.Or(opts.MaxSize, DefaultMaxSize),
		Workers: opts.workers(), Pacer: s.packs.pacer, Known: &s.packs.catalog,
	}}
	s.capturer.conversation, s.capturer.beforeRead = opts.Conversation, opts.BeforeRead
	s.capturer.startFrom(parent.trees)
	if s.background && parent.files >= largeTree {
		debug.FreeOSMemory()
	}
	if opts.ChangeHints {
		s.capturer.scan.Hints = scan.NewHints()
	}
	return s, nil
}

// loadPacks enters the stored packs that are worth reusing, and returns the state
// that the workspace began with. Whatever is damaged is passed over, so that the next save heals it.
func (r *Run) loadPacks(ctx context.Context, head *Record, workspace string, set *packSet) (savedState, error) {
	parent, packs := head, []*pack.Pack(nil)
	if at := r.restored.Load(); at != nil && head != nil && at.workspace == workspace {
		// A pod that was rolled back goes on from there.
		parent, packs = at.record, slices.DeleteFunc(slices.Clone(at.packs), func(p *pack.Pack) bool { return p == nil })
	}
	wanted := PacksOf(head, parent)
	var ids []pack.ID
	// A sidecar that takes a run over must not list all that it has stored.
	if head == nil || r.ClaimNumber() == 0 {
		inventory, err := r.repo.Inventory(ctx)
		if err != nil {
			return savedState{}, err
		}
		ids = sparePacksOf(inventory, head, wanted)
	}
	for _, p := range packs {
		delete(wanted, p.ID)
	}
	// The packs in use come last, so that they win in the catalog.
	fetched, _, err := r.repo.Indexes(ctx, slices.AppendSeq(ids, maps.Keys(wanted)), true)
	if err != nil {
		return savedState{}, err
	}
	rotten, err := r.repo.RottenPacks(ctx)
	if err != nil {
		return savedState{}, err
	}
	ids = nil
	for _, p := range append(fetched, packs...) {
		if p != nil && !rotten[p.ID] {
			set.add(p, nil)
			ids = append(ids, p.ID)
		}
	}
	if head == nil {
		return savedState{}, nil
	}
	trees, err := loadTrees(ctx, parent, r.repo.NewReader(&set.catalog))
	if errors.Is(err, ErrDamaged) {
		// Which pack is at fault is not known, so none is trusted.
		set.lose(ids...)
		return savedState{}, nil
	}
	return savedState{parent.Number, parent.Files, trees}, err
}

// sparePacksOf returns the packs that failed attempts uploaded after the newest
// generation, and a few from before it.
func sparePacksOf(inv repo.Inventory, head *Record, used map[pack.ID]bool) []pack.ID {
	var ids []pack.ID
	for id := range inv.Packs {
		if !used[id] && inv.Marks[id] == nil {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b pack.ID) int { return inv.Packs[a].ModTime.Compare(inv.Packs[b].ModTime) })
	for head != nil && len(ids) > sparePacks && inv.Packs[ids[0]].ModTime.Before(head.Time) {
		ids = ids[1:]
	}
	return ids
}

// Save reads the workspace and commits it, uploading as it reads. No other call on s may be running.
func (s *Saver) Save(ctx context.Context, opts ReadOptions) (ReadResult, UploadResult, error) {
	opts.direct = true
	for try := 1; ; try++ {
		snap, err := s.Read(ctx, opts)
		if err != nil {
			return ReadResult{}, UploadResult{}, err
		}
		uploaded, err := s.Commit(ctx, snap)
		if s.Release(snap); try > 1 || !errors.Is(err, ErrStale) {
			return snap.Result, uploaded, err
		}
	}
}

// Read takes a snapshot of the workspace, whose data is kept until it is released.
// It does not use the network unless the spool fills up. If uploads are failing
// by then, it fails at once.
func (s *Saver) Read(ctx context.Context, opts ReadOptions) (*Snapshot, error) {
	return s.capturer.capture(ctx, opts)
}

// Commit stores a snapshot. It makes no generation if the newest has the same
// trees, unless the snapshot is cleaner or names other steps. It can be called
// again after any error but [ErrStale], and reuses what was uploaded.
func (s *Saver) Commit(ctx context.Context, snap *Snapshot) (UploadResult, error) {
	s.packs.retain(snap)
	defer s.packs.release(snap)
	result, err := s.committer.commit(ctx, snap)
	if err == nil && s.background && snap.Result.BytesRead >= largeRead {
		// Both are for the sidecar's sake: it may be killed, and it idles for hours.
		_ = s.state.saveStamps(snap.trees)
		debug.FreeOSMemory()
	}
	return result, err
}

// Changed reports whether the workspace may differ from the last read, in more than the paths
// that spare picks. The change hints tell at no cost. Without them it says yes if a read is quick.
func (s *Saver) Changed(spare func(path string) bool) bool { return s.capturer.changed(spare) }

// Release lets go of a snapshot. A commit of it that is under way goes on.
func (s *Saver) Release(snap *Snapshot) { s.packs.release(snap) }

// Confirm returns nil if the last commit is still the newest generation, and a new pod could restore it.
func (s *Saver) Confirm(ctx context.Context) error { return s.committer.confirm(ctx) }

// Hurry ends the pacing that [SaveOptions.Streaming] asks for, for good.
func (s *Saver) Hurry() { s.packs.pacer.Lift() }

// Close writes the stat cache, and drops whatever was not uploaded. It waits
// for a Read or a Commit in flight.
func (s *Saver) Close() error {
	s.capturer.mu.Lock()
	defer s.capturer.mu.Unlock()
	s.committer.mu.Lock()
	defer s.committer.mu.Unlock()
	s.packs.close()
	s.capturer.closeHints()
	switch {
	case s.tempDir != "":
		return os.RemoveAll(s.tempDir)
	case s.capturer.reads == 0:
		return nil
	}
	return s.state.saveStamps(s.capturer.previous)
}
