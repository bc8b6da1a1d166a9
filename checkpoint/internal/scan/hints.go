package scan

import (
	"cmp"
	"errors"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/ignore"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/checkpoint/internal/watch"
)

var (
	// errLinked ends a hinted scan: the file's other names have changed too, and had no event.
	errLinked   = errors.New("a file with several links has changed")
	errNoEvents = errors.New("the workspace's file system is not known to send an event for every change")
	errMissed   = errors.New("a full scan found a change that had no event")
)

// Hints let a scan look only at what change events have named, and at what they
// are known to miss. They serve one scan at a time.
type Hints struct {
	*watch.Watcher
	// An entry that changed within Recent before one scan is looked at by the next, event or not.
	Recent time.Duration
	// Trees of fewer than MinEntries are looked at in full all the same. That takes
	// less time than a model does, and finds what no event can tell of.
	MinEntries int64

	seed maphash.Seed
	// last has each root as the last scan left it, by its directory.
	last map[string]lastScan
	// gitConfigs has the paths of git's configurations in those trees.
	gitConfigs map[string][]string

	mu sync.Mutex
	// repos saves reading every repository's index at every scan.
	repos map[string]*ignore.Scope
}

type lastScan struct {
	tree     *tree.Node
	watched  *watch.Dir
	declared map[string]bool
}

// NewHints returns Hints that the first scan will fill. They must be closed.
func NewHints() *Hints {
	return &Hints{Watcher: watch.New(), Recent: 2 * time.Second, MinEntries: 10_000, seed: maphash.MakeSeed()}
}

// begin returns the previous trees that differ from their roots in nothing but the hints. h may be nil.
func (h *Hints) begin(roots []Root, thorough bool) (covered []*tree.Node) {
	if h == nil {
		return nil
	}
	for _, root := range roots {
		last := h.last[root.Dir]
		// If the last scan failed, or its result was not used, its hints are lost.
		if root.Previous == nil || root.Previous != last.tree {
			continue
		}
		covered = append(covered, root.Previous)
		for path := range root.Declared {
			if !last.declared[path] {
				lookAgainAtDatabase(last.watched, path)
			}
		}
	}
	if h.last = nil; thorough || h.repos == nil {
		h.repos = map[string]*ignore.Scope{}
	}
	if !h.Begin() {
		return nil
	}
	return covered
}

// enter returns nil if the root is not watched.
func (h *Hints) enter(root Root, dir dirfd.Dir) *watch.Dir {
	if h == nil {
		return nil
	}
	watched := h.Top().Enter(root.Dir, dir)
	if watched == nil && !root.Extra {
		h.Stop(errNoEvents)
	}
	return watched
}

func lookAgainAtDatabase(root *watch.Dir, path string) {
	for _, suffix := range databaseSuffixes {
		root.LookAgain(path + suffix)
	}
}

// end returns the paths whose change only a full scan could find. After one of those, no hint is trusted again.
func (h *Hints) end(walkers []*walker) (missed []string) {
	h.last, h.gitConfigs = map[string]lastScan{}, map[string][]string{}
	for _, w := range walkers {
		h.gitConfigs[w.root.Dir] = w.gitConfigs
		h.last[w.root.Dir] = lastScan{w.tree, w.watched, w.root.Declared}
		w.watched.LookAgainAtMounts(w.dir)
	}
	// The kernel sends an event after the change shows, and a writer can be held up in between.
	const patience, pause = time.Second, 10 * time.Millisecond
	for began := time.Now(); ; time.Sleep(pause) {
		if missed = h.withoutEvent(walkers); len(missed) == 0 {
			return nil
		} else if time.Since(began) > patience {
			h.Stop(errMissed)
			return missed
		}
	}
}

// withoutEvent returns the sorted paths of the changes that have had no event so far.
func (h *Hints) withoutEvent(walkers []*walker) (missed []string) {
	h.Drain()
	for _, w := range walkers {
		for _, u := range w.unhinted {
			if u.changed() && !u.dir.ChangedSince(u.name) {
				missed = append(missed, tree.Join(w.prefix, u.path))
			}
		}
	}
	slices.Sort(missed)
	return missed
}

// An unhinted entry has another node than before, although it had no hint.
type unhinted struct {
	dir        *watch.Dir
	name, path string
	// Either may be nil. now is complete only when the files have been read.
	old, now *tree.Node
}

// changed reports whether a step's full scan would have seen a change.
func (u unhinted) changed() bool {
	switch old, now := u.old, u.now; {
	case old == nil || now == nil:
		return true
	case now.Flags&tree.Unreadable != 0, old.Kind == tree.Dir && now.Kind == tree.Dir:
		return false // A directory's entries speak for themselves.
	case old.Meta != now.Meta:
		return true
	default:
		return now.Stamp != old.Stamp && now.Stamp != tree.Stamp{} && !slices.Equal(old.Chunks, now.Chunks)
	}
}

// noteUnhinted records how a directory that was looked at in full differs from what its hints said.
func (w *walker) noteUnhinted(s scope, before, after *tree.Node) {
	for old, now := range tree.Differing(before, after) {
		if either := cmp.Or(old, now); !s.watched.Hinted(either.Name) {
			w.mu.Lock()
			w.unhinted = append(w.unhinted, unhinted{s.watched, either.Name, tree.Join(s.path, either.Name), old, now})
			w.mu.Unlock()
		}
	}
}

// sameRules notes the rules that a directory's entries come under, and reports
// whether its hints are all that can have changed since the last scan.
func (w *walker) sameRules(s scope) bool {
	if s.watched == nil {
		return false
	}
	type rules struct {
		out           tree.Reason
		wanted, inGit bool
		git           uint64
		secrets       string
	}
	before := s.watched.Rules
	s.watched.Rules = 1 | maphash.Comparable(w.Hints.seed, rules{s.out, s.wanted, s.inGit, s.git.Sum(), strings.Join(s.secrets, "/")})
	s.watched.LeftOut = s.out
	return w.covered && s.watched.Rules == before
}

// unchanged returns the node of an entry that need not be looked at.
func (s scope) unchanged(name string, old *tree.Node) (node *tree.Node, ok bool) {
	if s.watched.Hinted(name) {
		return nil, false
	}
	if old != nil {
		return old, true
	}
	// Below a directory that was searched and then left out, the last tree has no nodes.
	if sub := s.watched.Sub(name); sub != nil && sub.LeftOut != 0 {
		return leftOut(name, sub.LeftOut), true
	}
	return nil, false
}

// distrustEvents has the next scan look at an entry that may change without an event.
func (w *walker) distrustEvents(s scope, name string, info dirfd.Info, old, node *tree.Node) {
	if s.watched == nil {
		return
	}
	age := w.began.Sub(time.Unix(0, info.Stamp.CTime))
	// A sparse file is among them only so that its holes are counted, and a large one in case it was mapped before it was watched.
	if info.Linked || age < w.Hints.Recent || maySkipHoles(info) || info.Size > cheapToRead || (node == old && old.Stamp == info.Stamp.Doubted()) {
		s.watched.LookAgain(name)
	}
	if info.Linked && w.hinted && (old == nil || old.Meta != node.Meta || (node != old && old.Stamp != tree.Stamp{})) {
		w.abort(errLinked)
	}
}

// openRepo is [ignore.OpenRepo]. A repository's files may lie anywhere, so every scan looks at them.
func (w *walker) openRepo(s scope) *ignore.Scope {
	if s.watched == nil {
		return ignore.OpenRepo(w.gitRoot, s.path)
	}
	s.watched.LookAgain(".git")
	h := w.Hints
	h.mu.Lock()
	repo := h.repos[s.path]
	h.mu.Unlock()
	if !repo.Current(w.gitRoot) {
		repo = ignore.OpenRepo(w.gitRoot, s.path)
		h.mu.Lock()
		h.repos[s.path] = repo
		h.mu.Unlock()
	}
	return repo
}
