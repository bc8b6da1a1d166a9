package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"agent-sidecar/checkpoint/internal/pace"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/scan"
	"agent-sidecar/checkpoint/internal/tree"
)

// Defaults of [SaveOptions].
const (
	DefaultMaxSize   = 20 << 30
	DefaultSpoolSize = 512 << 20
)

// sparePacks is how many packs outside the newest generation a new Saver looks
// into, for content that has come back.
const sparePacks = 16

// SaveOptions says what a Saver saves, and with what means.
type SaveOptions struct {
	Workspace string
	// StateDir holds the stat cache and the spool, under checkpoint/.
	StateDir string
	// ExtraRoots are the directories outside the workspace under which paths may be declared.
	ExtraRoots []string
	// Include and Exclude are gitignore-style patterns. Include wins.
	Include, Exclude []string
	// GitIgnore leaves out what git ignores, though never a tracked file.
	GitIgnore bool
	// MaxSize caps the sum of the files' sizes, and SpoolSize the compressed data
	// that waits on the local disk. Zero means the default.
	MaxSize, SpoolSize int64
	// Background leaves one processor, and part of a container's CPU limit, to the
	// rest of the program.
	Background bool
	// Reupload trusts nothing that the store holds, which heals a damaged run.
	Reupload bool
}

// Check returns ErrInvalid if a pattern or a limit is wrong. It does no I/O.
func (o SaveOptions) Check() error {
	_, err := o.rules()
	return err
}

func (o SaveOptions) rules() (scan.Rules, error) {
	rules, err := scan.NewRules(o.Include, o.Exclude, o.GitIgnore)
	if o.MaxSize < 0 || o.SpoolSize < 0 {
		err = errors.New("a size limit is negative")
	}
	for _, root := range o.ExtraRoots {
		if root == "" || !utf8.ValidString(root) {
			err = fmt.Errorf("%q cannot be an extra root", root)
		}
	}
	if err != nil {
		return rules, kindError{err, ErrInvalid}
	}
	return rules, nil
}

// A Saver saves one workspace again and again, in two stages: Read needs only
// the local disk, and Upload only the store. One Read may run beside one Upload.
type Saver struct {
	run   *Run
	opts  SaveOptions
	rules scan.Rules
	state runState
	pacer *pace.Pacer
	// catalog places every blob that need not be read again: spooled or stored.
	catalog pack.Catalog

	readMu sync.Mutex
	// previous is the last tree read, or at first the newest generation's. It is
	// the stat cache, and has the last good content of unreadable files.
	previous forest
	// declared holds the absolute paths that were ever declared.
	declared map[string]bool
	reads    uint64
	// knownAt is what losses was when previous was found to be all in the catalog, or -1.
	knownAt int

	uploadMu sync.Mutex
	// head is the newest generation that an upload has seen, or nil.
	head *commit

	mu    sync.Mutex
	packs map[pack.ID]*heldPack
	// broken are the packs that turned out to be damaged or missing.
	broken map[pack.ID]bool
	losses int
	// queue holds at most a clean snapshot and a newer unclean one.
	queue     []*snapshot
	uploading *snapshot
	commits   int
	// sent counts the bytes uploaded that no UploadResult has reported yet.
	sent int64
	// failedAt is when the store last failed, unless it has worked since.
	failedAt time.Time
}

// NewSaver returns a Saver that knows what the store holds already.
func (r *Run) NewSaver(ctx context.Context, opts SaveOptions) (*Saver, error) {
	return r.newSaver(ctx, opts, opts.pacer())
}

func (r *Run) newSaver(ctx context.Context, opts SaveOptions, pacer *pace.Pacer) (*Saver, error) {
	s := &Saver{run: r, pacer: pacer, knownAt: -1, declared: map[string]bool{}, packs: map[pack.ID]*heldPack{}, broken: map[pack.ID]bool{}}
	var err error
	if s.rules, err = opts.rules(); err != nil {
		return nil, err
	}
	if opts.Workspace, opts.ExtraRoots, err = absoluteRoots(opts.Workspace, opts.ExtraRoots); err != nil {
		return nil, err
	}
	opts.MaxSize, opts.SpoolSize = cmp.Or(opts.MaxSize, DefaultMaxSize), cmp.Or(opts.SpoolSize, DefaultSpoolSize)
	s.opts = opts
	if err := s.checkApart(); err != nil {
		return nil, err
	}
	if s.state, err = r.openState(opts.StateDir); err != nil {
		return nil, err
	}
	pack.SweepSpool(string(s.state))
	if err := r.tidy(ctx); err != nil {
		return nil, err
	}
	if err := s.learn(ctx); err != nil {
		return nil, err
	}
	s.state.loadStamps(s.previous)
	for _, root := range s.previous {
		for path, n := range root.Paths(cmp.Or(root.path, opts.Workspace)) {
			if n.Flags&tree.Declared != 0 {
				s.declared[path] = true
			}
		}
	}
	return s, nil
}

// absoluteRoots also sorts the extra roots, so that an outer one comes before those within it.
func absoluteRoots(workspace string, extra []string) (string, []string, error) {
	if workspace == "" {
		return "", nil, errorOf(ErrInvalid, "no workspace is set")
	}
	all := append([]string{workspace}, extra...)
	for i := range all {
		var err error
		if all[i], err = filepath.Abs(all[i]); err != nil {
			return "", nil, err
		}
	}
	slices.Sort(all[1:])
	return all[0], slices.Compact(all[1:]), nil
}

// checkApart refuses a workspace that would save its own checkpoints. Deeper
// down, the store and the state directory are simply left out.
func (s *Saver) checkApart() error {
	workspace, err := os.Stat(s.opts.Workspace)
	if err != nil {
		return nil //nolint:nilerr // Read reports it, and by then it may exist
	}
	for _, dir := range []string{s.run.store.location.Dir, s.opts.StateDir} {
		if info, err := os.Stat(dir); err == nil && os.SameFile(info, workspace) {
			return errorOf(ErrInvalid, "%s cannot be both the workspace and the store or the state directory", dir)
		}
	}
	return nil
}

// learn reads the newest generation, and the indexes of the packs that are worth
// reusing. Whatever is damaged is passed over, so that the next save heals it.
func (s *Saver) learn(ctx context.Context) (err error) {
	if s.head, err = s.readHead(ctx); err != nil {
		return err
	}
	var used []pack.ID
	if s.head != nil {
		used = s.head.Packs
	}
	for _, id := range used {
		s.broken[id] = true
	}
	if s.opts.Reupload {
		return nil
	}
	inventory, err := s.run.inventory(ctx)
	if err != nil {
		return err
	}
	// The newest generation's packs come last, so that they win in the catalog.
	packs, _, err := s.run.readIndexes(ctx, append(s.spares(inventory), used...))
	if err != nil {
		return err
	}
	for _, p := range packs {
		if p != nil && inventory.packs[p.ID].Size == p.Stored {
			delete(s.broken, p.ID)
			s.hold(&heldPack{Pack: p})
		}
	}
	if s.head == nil {
		return nil
	}
	s.previous, err = loadForest(ctx, s.head, pack.NewReader(s.run.readPack, &s.catalog))
	if errors.Is(err, ErrDamaged) {
		// Which pack is at fault is not known, so none is trusted.
		for _, held := range s.packs {
			s.lose(held)
		}
		return nil
	}
	return err
}

// spares returns the packs that failed attempts uploaded after the newest
// generation, and a few from before it.
func (s *Saver) spares(inv inventory) []pack.ID {
	var ids []pack.ID
	for id := range inv.packs {
		if !s.broken[id] && inv.marks[id] == nil {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b pack.ID) int { return inv.packs[a].ModTime.Compare(inv.packs[b].ModTime) })
	for s.head != nil && len(ids) > sparePacks && inv.packs[ids[0]].ModTime.Before(s.head.Time) {
		ids = ids[1:]
	}
	return ids
}

// readHead returns the newest record, or nil. A damaged one gives only its number.
func (s *Saver) readHead(ctx context.Context) (*commit, error) {
	return relisting(ctx, s.run, func(numbers []uint64) (*commit, error) {
		if len(numbers) == 0 {
			return nil, nil
		}
		c, err := s.run.readCommit(ctx, lastOf(numbers))
		if errors.Is(err, ErrDamaged) {
			return &commit{Generation: Generation{Number: lastOf(numbers)}}, nil
		}
		return c, err
	})
}

// Save reads the workspace and commits it, uploading as it reads. It is for a
// program that saves once; no other call on s may be running.
func (s *Saver) Save(ctx context.Context, opts ReadOptions) (read ReadResult, uploaded UploadResult, err error) {
	// Data that vanishes from the store meanwhile is read again, once.
	for try := 0; try == 0 || (try == 1 && errors.Is(err, errStale)); try++ {
		if read, err = s.read(ctx, opts, true); err != nil {
			break
		}
		for err == nil && s.Pending() {
			uploaded, err = s.Upload(ctx)
		}
	}
	return read, uploaded, err
}

// Close writes the stat cache, and drops whatever was not uploaded. It waits
// for a Read or an Upload in flight.
func (s *Saver) Close() error {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	s.uploadMu.Lock()
	defer s.uploadMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = nil
	for _, held := range s.packs {
		if held.spooled != nil {
			s.forget(held)
		}
	}
	if s.reads == 0 {
		return nil
	}
	return s.state.saveStamps(s.previous)
}
