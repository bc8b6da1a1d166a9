package scan

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/gitfiles"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/checkpoint/internal/watch"
)

// A walker builds the tree of one root from stat calls alone. It takes over the
// nodes of the previous tree that still hold, and leaves changed files without
// chunks, to be read later.
type walker struct {
	*scanner
	root     Root
	previous *tree.Node
	dir      dirfd.Dir
	tree     *tree.Node
	// prefix is the path of an extra root, and empty for the workspace.
	prefix  string
	rules   Rules
	own     []dirfd.Identity
	gitRoot *os.Root

	declared, leadsToDeclared map[string]bool
	// gitFiles are read without their credentials. gitConfigs are all of the tree's configurations.
	gitFiles   gitfiles.Files
	gitConfigs []string
	// moved is whether some entry changed or vanished during the scan.
	moved atomic.Bool

	watched *watch.Dir
	// covered is whether the hints say all that is known to have changed, and hinted whether the walk goes by them.
	covered, hinted bool
	// unhinted is guarded by the scanner's lock.
	unhinted []unhinted
}

// vanished reports whether an entry was removed or replaced since it was listed.
func vanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) || errors.Is(err, dirfd.ErrNotRegular)
}

func leftOut(name string, reason tree.Reason) *tree.Node {
	if reason == undeclared {
		return nil
	}
	return &tree.Node{Meta: tree.Meta{Name: name, Kind: tree.LeftOut, Reason: reason}}
}

// directory returns the node of an open directory.
func (w *walker) directory(s scope, dir dirfd.Dir, meta tree.Meta, old *tree.Node) (*tree.Node, error) {
	if err := w.ctx.Err(); err != nil {
		return nil, err
	}
	names, err := dir.Names()
	if err != nil {
		return nil, err
	}
	s = w.enter(s, dir, names)
	covered := w.sameRules(s)
	if s.out != 0 && !w.worthSearching(s) {
		s.watched.Leave(true)
		return leftOut(meta.Name, s.out), nil
	}
	s.inMemory = dir.FileSystem() == dirfd.InMemory
	if w.entries.Add(int64(len(names))) > 2*tree.MaxEntries {
		w.abort(errTooMany)
	}
	hinted := covered && w.hinted
	before := old.Children()
	children := slices.DeleteFunc(w.children(s, dir, names, before, hinted), func(n *tree.Node) bool { return n == nil })
	s.watched.Leave(!hinted)
	node := tree.NewDir(meta, children)
	if w.Only != nil && old != nil {
		_, whole := w.Only(s.path)
		for _, n := range before {
			if look, _ := w.Only(tree.Join(s.path, n.Name)); !look && !whole {
				node.SetChild(n.Name, n)
			}
		}
		children = node.Children()
	}
	wasDir := old != nil && old.Kind == tree.Dir
	if covered && !hinted && wasDir {
		w.noteUnhinted(s, tree.NewDir(meta, before), node)
	}
	if s.out != 0 && !slices.ContainsFunc(children, func(n *tree.Node) bool { return n.Kind != tree.LeftOut }) {
		return leftOut(meta.Name, s.out), nil
	}
	if wasDir && slices.Equal(children, before) && w.stored(old) {
		if meta == old.Meta {
			return old, nil
		}
		*node = *old
		node.Meta = meta
	}
	return node, nil
}

// children returns a node, or nil, for each name. If hinted, it looks only at the names with a hint.
func (w *walker) children(s scope, dir dirfd.Dir, names []string, old []*tree.Node, hinted bool) []*tree.Node {
	nodes := make([]*tree.Node, len(names))
	var helpers *sync.WaitGroup
	var examined int64
	for i, name := range names {
		if s.path == "" && name == lostAndFound {
			continue
		}
		if s.out == undeclared && !w.leadsToDeclared[tree.Join(s.path, name)] && !w.declared[tree.Join(s.path, name)] {
			continue
		}
		var before *tree.Node
		for ; len(old) > 0 && old[0].Name <= name; old = old[1:] {
			if old[0].Name == name {
				before = old[0]
			}
		}
		if w.Only != nil {
			if look, _ := w.Only(tree.Join(s.path, name)); !look || byPattern(before) {
				nodes[i] = before
				continue
			}
		}
		if hinted {
			var ok bool
			if nodes[i], ok = s.unchanged(name, before); ok {
				continue
			}
		}
		if w.crew.makeWay(); w.Thorough {
			w.Pacer.Throttle()
		}
		examined++
		info, err := dir.Stat(name)
		if err != nil {
			nodes[i] = w.failed(tree.Join(s.path, name), name, err)
			continue
		}
		if info.Kind == tree.Dir && w.crew.join() {
			if helpers == nil {
				helpers = new(sync.WaitGroup)
			}
			helpers.Go(func() {
				nodes[i] = w.entry(s, dir, name, info, before)
				w.crew.leave()
			})
			continue
		}
		nodes[i] = w.entry(s, dir, name, info, before)
	}
	w.examined.Add(examined)
	if helpers != nil {
		w.crew.await(helpers.Wait)
	}
	return nodes
}

// entry returns the node of one entry, or nil if there is nothing to record.
func (w *walker) entry(parent scope, dir dirfd.Dir, name string, info dirfd.Info, old *tree.Node) *tree.Node {
	s := w.judge(parent, name, info)
	if w.Only != nil && old != nil && old.Kind == info.Kind && old.Kind != tree.LeftOut {
		s.out, s.wanted = 0, old.Child(cacheTag) != nil // The run's own rules took it in.
	}
	if s.out != 0 && (info.Kind != tree.Dir || !w.worthSearching(s)) {
		return reuse(leftOut(name, s.out), old)
	}
	if len(s.path) > tree.MaxPath {
		return w.failed(s.path, name, syscall.ENAMETOOLONG)
	}
	meta := tree.Meta{Name: name, Kind: info.Kind, Mode: info.Mode, MTime: info.MTime, Size: info.Size}
	if w.declared[s.path] {
		meta.Flags = tree.Declared
	}

	switch info.Kind {
	case tree.File:
		if s.inGit && old != nil && old.Stamp == info.Stamp {
			meta.Size = old.Size // It is less than the file's if credentials were left out.
		}
		node := old
		if old == nil || old.Meta != meta || (meta.Size > 0 && (!w.vouches(parent, name, old.Stamp, info) || !w.stored(old))) {
			meta.Size = info.Size
			node = &tree.Node{Meta: meta}
			w.noteTime(info.Stamp)
		}
		if maySkipHoles(info) {
			w.noteHoles(dir, s.path, node)
		}
		w.distrustEvents(parent, name, info, old, node)
		return node
	case tree.Symlink:
		var err error
		if meta.Target, err = dir.Readlink(name); errors.Is(err, syscall.EINVAL) {
			return w.failed(s.path, name, fs.ErrNotExist) // It is no longer a link.
		} else if err != nil {
			return w.failed(s.path, name, err)
		}
		node := reuse(&tree.Node{Meta: meta}, old)
		w.distrustEvents(parent, name, info, old, node)
		return node
	default:
		node, err := w.subdirectory(s, dir, meta, old)
		if node != nil && node != old && node.Kind == tree.Dir && s.out == 0 {
			w.noteTime(info.Stamp)
		}
		if err != nil && s.out != 0 && errors.Is(err, fs.ErrPermission) {
			return reuse(leftOut(name, s.out), old)
		} else if err != nil {
			return w.failed(s.path, name, err)
		}
		return reuse(node, old)
	}
}

func (w *walker) subdirectory(s scope, parent dirfd.Dir, meta tree.Meta, old *tree.Node) (*tree.Node, error) {
	dir, err := parent.Sub(meta.Name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	s.watched = s.watched.Enter(meta.Name, dir)
	node, err := w.directory(s, dir, meta, old)
	if err != nil && s.watched != nil {
		// The last tree will not say what is in it.
		s.watched.Rules, s.watched.LeftOut = 0, 0
		s.watched.Leave(true)
	}
	return node, err
}

// reuse prefers the previous tree's equal of a node without chunks, so that its
// parent is seen to be unchanged.
func reuse(node, old *tree.Node) *tree.Node {
	if node != nil && old != nil && node.Kind != tree.Dir && node.Meta == old.Meta {
		return old
	}
	return node
}

// failed returns what stands for a path that could not be read: its last good
// content if there is any, and nil if it is simply gone.
func (w *walker) failed(path, name string, err error) *tree.Node {
	w.watched.LookAgain(path)
	if vanished(err) {
		w.moved.Store(true)
		return nil
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok || errno == syscall.EMFILE || errno == syscall.ENFILE || errno == syscall.ENOMEM {
		// The trouble is ours and not the path's, so a poorer checkpoint must not come of it.
		w.abort(err)
		return nil
	}
	w.report(tree.Join(w.prefix, path), errno.Error())
	node := leftOut(name, tree.Failed)
	if old := w.previous.Find(path); old != nil && w.allStored(old) {
		*node = *old
		node.Stamp = tree.Stamp{}
	}
	node.Flags |= tree.Unreadable
	return node
}

// stored reports whether the chunks of a previous tree's node can be used again.
func (w *walker) stored(old *tree.Node) bool { return w.PreviousKnown || w.Known.Has(old.Chunks...) }

func (w *walker) allStored(old *tree.Node) bool {
	return w.PreviousKnown || w.stored(old) && !slices.ContainsFunc(old.Children(), func(n *tree.Node) bool { return !w.allStored(n) })
}
