package checkpoint

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"agent-sidecar/checkpoint/internal/gitfiles"
	"agent-sidecar/checkpoint/internal/ignore"
	"agent-sidecar/checkpoint/internal/tree"
)

// A Rewind is the plan to make edits in a workspace. It reads, saves and changes only their paths.
type Rewind struct {
	// Changes are what it would do, by path, conflicts included.
	Changes []Change
	// Conflicts are the paths that are neither as an edit expects nor as it would make them.
	Conflicts []string
	// Lost are the paths that should come back, and whose content no checkpoint holds.
	Lost []MissingPath

	run       *Run
	workspace string
	saver     *Saver
	// present is the run's newest generation, with the edits' paths as they are on disk.
	present *Snapshot
	git     gitfiles.Files
	// wanted is what the paths are to hold, and conflicts has those in dispute.
	wanted    map[string]version
	conflicts map[string]bool
}

// readPaths reads the paths that only picks into the newest generation's trees. The Saver must be closed.
func (r *Run) readPaths(ctx context.Context, opts SaveOptions, only func(path string) (look, whole bool)) (*Saver, *Snapshot, error) {
	opts.StateDir, opts.ExtraRoots = "", nil
	s, err := r.NewSaver(ctx, opts)
	if err != nil {
		return nil, nil, err
	}
	newest := s.capturer.previous
	var snap *Snapshot
	if s.capturer.scan.Only = only; newest == nil {
		err = errorOf(ErrDamaged, "the newest generation of run %q cannot be read; see 'sidecar checkpoint verify'", r.id)
	} else if snap, err = s.Read(ctx, ReadOptions{}); err == nil {
		snap.trees = append(snap.trees[:1:1], newest[1:]...)
		return s, snap, nil
	}
	_ = s.Close()
	return nil, nil, err
}

// NewRewind plans edits, in their order. It changes nothing, and must be closed.
func (r *Run) NewRewind(ctx context.Context, opts SaveOptions, edits []Edit) (*Rewind, error) {
	// A directory that must give way to a file is read with all that it holds.
	edited, replaced := map[string]bool{}, map[string]bool{}
	for _, e := range edits {
		if e.to.is(tree.LeftOut) || e.from.is(tree.LeftOut) && e.to.Node == nil {
			continue // What the run left out stays out of the store.
		}
		edited[e.Path], replaced[e.Path] = true, replaced[e.Path] || e.to.is(tree.File) || e.to.is(tree.Symlink)
		for dir := path.Dir(e.Path); dir != "."; dir = path.Dir(dir) {
			edited[dir] = edited[dir] || false
		}
	}
	saver, present, err := r.readPaths(ctx, opts, func(name string) (look, whole bool) {
		whole, look = edited[name]
		for dir := path.Dir(name); !whole && dir != "."; dir = path.Dir(dir) {
			whole = replaced[dir]
		}
		return look || whole, whole
	})
	if err != nil {
		return nil, err
	}
	w := &Rewind{run: r, workspace: opts.Workspace, saver: saver, present: present, wanted: map[string]version{}, conflicts: map[string]bool{}}
	w.git = gitfiles.Find(w.top(), nil)
	for _, e := range edits {
		w.plan(ctx, e)
	}
	w.fitDirectories()
	for _, name := range slices.Sorted(maps.Keys(w.wanted)) {
		w.list(name)
	}
	return w, nil
}

// Close drops what was read.
func (w *Rewind) Close() { _ = w.saver.Close() }

func (w *Rewind) top() *tree.Node { return w.present.trees.tree("") }

func (w *Rewind) onDisk(name string) version { return version{Node: w.top().Find(name)} }

// at returns what a path holds after the edits so far.
func (w *Rewind) at(name string) version {
	if v, ok := w.wanted[name]; ok {
		return v
	}
	return w.onDisk(name)
}

func (w *Rewind) plan(ctx context.Context, e Edit) {
	now := w.at(e.Path)
	switch {
	case e.from.is(tree.LeftOut) && e.to.Node == nil, e.to.is(tree.LeftOut) && (e.to.Reason == tree.GitLock || e.to.Reason == tree.Own):
		// No checkpoint could bring it back, so it stays.
	case !e.to.known():
		if _, err := os.Lstat(filepath.Join(w.workspace, e.Path)); err != nil || e.to.Kind != tree.LeftOut {
			w.Lost = append(w.Lost, MissingPath{e.Path, missingReason(e.to.Node)})
		}
	case w.same(ctx, e.Path, now, e.to):
	case !now.known() || w.belowUnknown(e.Path):
		w.Lost = append(w.Lost, MissingPath{e.Path, cmp.Or(missingReason(now.Node), "other")})
	default:
		// A rewind that was killed leaves directories with another mode, and nothing where one kind was to replace another.
		halfway := now.is(tree.Dir) && (e.from.is(tree.Dir) || e.to.is(tree.Dir)) ||
			now.Node == nil && e.from.Node != nil && e.to.Node != nil && e.from.is(tree.Dir) != e.to.is(tree.Dir)
		if w.wanted[e.Path] = e.to; e.Disputed || !halfway && !w.same(ctx, e.Path, now, e.from) {
			w.conflicts[e.Path] = true
		}
	}
}

func (w *Rewind) belowUnknown(name string) bool {
	dir := path.Dir(name)
	return dir != "." && (!w.onDisk(dir).known() || w.belowUnknown(dir))
}

// same also knows two ways in which git's files differ for no reason of the user's.
func (w *Rewind) same(ctx context.Context, name string, a, b version) bool {
	switch {
	case a.equal(b):
		return true
	case !a.is(tree.File) || !b.is(tree.File):
		return false
	case w.git[name] != 0 && (a.from == nil) != (b.from == nil) && w.keptCredentials(ctx, name, a, b):
		return true
	case path.Base(name) != "index" || w.top().Find(path.Join(path.Dir(name), "HEAD")) == nil:
		return false
	}
	// Even 'git status' rewrites the index.
	staged := ignore.Staged(w.content(ctx, name, a))
	return staged != "" && staged == ignore.Staged(w.content(ctx, name, b))
}

// keptCredentials reports whether two versions differ only since an earlier release stored git's credentials.
func (w *Rewind) keptCredentials(ctx context.Context, name string, a, b version) bool {
	stripped := func(v version) string { return w.git[name].Strip(string(w.content(ctx, name, v))) }
	return a.Mode == b.Mode && stripped(a) != "" && stripped(a) == stripped(b)
}

// content returns nil if the file cannot be read.
func (w *Rewind) content(ctx context.Context, name string, v version) (data []byte) {
	if v.from == nil {
		data, _ = os.ReadFile(filepath.Join(w.workspace, name))
	} else {
		data, _ = v.Content(ctx, v.from.reader)
	}
	return data
}

// fitDirectories gives each wanted path its directories, and keeps those that others have put files in.
func (w *Rewind) fitDirectories() {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(w.wanted))) {
		v, now := w.wanted[name], w.onDisk(name)
		if now.is(tree.Dir) && !v.is(tree.Dir) && w.holdsMore(name) {
			if v.Node == nil {
				delete(w.wanted, name)
				continue
			}
			w.conflicts[name] = true
			for inside := range now.Paths(name) {
				w.wanted[inside] = version{}
			}
		}
		for dir := path.Dir(name); v.Node != nil && dir != "." && !w.at(dir).is(tree.Dir); dir = path.Dir(dir) {
			if w.at(dir).Node != nil {
				w.conflicts[dir] = true
			}
			w.wanted[dir] = version{v.from.trees.tree("").Find(dir), v.from}
		}
	}
}

// holdsMore reports whether a directory has an entry that is not to be removed.
func (w *Rewind) holdsMore(dir string) bool {
	entries, _ := os.ReadDir(filepath.Join(w.workspace, dir))
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		v, planned := w.wanted[dir+"/"+entry.Name()]
		return (!planned || v.Node != nil) && !strings.HasPrefix(entry.Name(), ".sidecar-")
	})
}

// list adds a path to the changes, or drops it from the plan if it is to stay as it is.
func (w *Rewind) list(name string) {
	v, now := w.wanted[name], w.onDisk(name)
	switch {
	case v.equal(now):
		delete(w.wanted, name)
		return
	case v.Node == nil || now.Node == nil || v.Kind != now.Kind:
		if now.Node != nil {
			w.Changes = append(w.Changes, Change{name, "removed", now.Kind.String()})
		}
		if v.Node != nil {
			w.Changes = append(w.Changes, Change{name, "added", v.Kind.String()})
		}
	case v.Kind == tree.Dir || v.Target == now.Target && slices.Equal(v.Chunks, now.Chunks):
		w.Changes = append(w.Changes, Change{name, "mode", v.Kind.String()})
	default:
		w.Changes = append(w.Changes, Change{name, "modified", v.Kind.String()})
	}
	if w.conflicts[name] {
		w.Conflicts = append(w.Conflicts, name)
	}
}
