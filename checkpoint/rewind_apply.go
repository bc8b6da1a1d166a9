package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"agent-sidecar/checkpoint/internal/gitfiles"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/checkpoint/internal/unpack"
)

var errChanged = errors.New("it has changed meanwhile")

// Commit stores the present and the planned state as two generations, and fills in u's numbers for them.
// The workspace is not touched. Of before and after, only the steps and their flags count.
func (w *Rewind) Commit(ctx context.Context, before, after Generation, u *Undo) error {
	c := w.saver.committer
	commit := func(g Generation, trees rootTrees, u *Undo) error {
		snap := &Snapshot{trees: trees, undo: u, Generation: Generation{
			Time: time.Now().UTC(), Trigger: TriggerUndo, Clean: g.Clean, NoRollback: u != nil, Steps: g.Steps,
			Source: w.present.Generation.Source, Contents: trees.count().Contents,
		}}
		_, err := c.store(ctx, snap)
		return err
	}
	if err := commit(before, w.present.trees, nil); err != nil {
		return err
	}
	u.Before, u.Time = c.head.Number, time.Now().UTC()
	// What is about to be overwritten, or written, must be readable.
	saved, err := w.run.open(ctx, u.Before)
	if err != nil {
		return err
	}
	top := w.planned()
	err = c.spooler.write(ctx, &c.packs.catalog, func(ctx context.Context, out *pack.Writer) error {
		sources := map[*openGeneration]bool{}
		for name := range w.wanted {
			for _, v := range []version{w.wanted[name], {w.onDisk(name).Node, saved}} {
				if !v.is(tree.File) {
					continue
				}
				if _, err := v.Places(v.from.reader); err != nil {
					return v.from.explain(fmt.Errorf("%q: %w", name, err))
				}
				for _, h := range v.Chunks {
					v.from.reader.Use(h, pack.Content, 1)
				}
				sources[v.from] = true
			}
		}
		for from := range sources {
			if err := out.Copy(ctx, from.reader.Used(from.packs), from.reader.Frame); err != nil {
				return from.explain(err)
			}
		}
		return tree.Seal(top, out)
	})
	if err != nil {
		return err
	}
	return commit(after, append(rootTrees{{"", top}}, w.present.trees[1:]...), u)
}

// planned returns the present tree with the changes made. What is written gets the present time, so
// that build tools see it, in the order of its old times, so that what was out of date still is.
func (w *Rewind) planned() *tree.Node {
	var written []*tree.Node
	top := w.top().Unseal()
	opened := map[string]*tree.Node{".": top}
	var open func(dir string) *tree.Node
	open = func(dir string) *tree.Node {
		if n, ok := opened[dir]; ok {
			return n
		}
		parent := open(path.Dir(dir))
		if n := parent.Child(path.Base(dir)); n != nil && n.Kind == tree.Dir {
			opened[dir] = n.Unseal()
			parent.SetChild(n.Name, opened[dir])
		}
		return opened[dir]
	}
	for _, name := range slices.Sorted(maps.Keys(w.wanted)) {
		var n *tree.Node
		parent := open(path.Dir(name))
		if v := w.wanted[name]; v.Node != nil {
			n = &tree.Node{Meta: v.Meta, Chunks: v.Chunks}
			if v.Kind == tree.Dir {
				n = tree.NewDir(v.Meta, slices.Clone(w.onDisk(name).Children()))
				opened[name] = n
			}
			written = append(written, n)
		}
		if parent != nil {
			parent.SetChild(path.Base(name), n)
		}
	}
	slices.SortFunc(written, func(a, b *tree.Node) int {
		return cmp.Or(cmp.Compare(a.MTime.Sec, b.MTime.Sec), cmp.Compare(a.MTime.Nsec, b.MTime.Nsec))
	})
	now, last := time.Now(), tree.Time{}
	for _, n := range written {
		if n.MTime != last {
			now, last = now.Add(time.Microsecond), n.MTime
		}
		n.MTime = tree.Time{Sec: now.Unix(), Nsec: int64(now.Nanosecond())}
	}
	return top
}

// Apply makes the changes that Commit stored as u. Each file is replaced whole, and removed only once
// the others are written. It stops at a path that has changed since it was read.
func (w *Rewind) Apply(ctx context.Context, u *Undo) error {
	after, err := w.run.open(ctx, u.After)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(w.workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	folded := map[string]bool{}
	var written, removed, inTheWay, last []string
	for _, c := range w.Changes {
		if c.Change == "removed" {
			removed = append(removed, c.Path)
		} else {
			written, folded[strings.ToLower(c.Path)] = append(written, c.Path), true
		}
	}
	for _, name := range slices.Backward(removed) {
		// Some file systems ignore case.
		dir := strings.ToLower(name)
		for dir != "." && !folded[dir] {
			dir = path.Dir(dir)
		}
		if dir != "." {
			inTheWay = append(inTheWay, name)
		} else {
			last = append(last, name)
		}
	}
	top := after.trees.tree("")
	local, err := gitfiles.Restore{Tree: top, Blobs: after.reader, Dir: w.workspace, Removed: removed}.Local(ctx)
	if err == nil {
		err = w.remove(ctx, root, inTheWay)
	}
	if err == nil {
		err = unpack.Directory(ctx, top.Select(written, false), unpack.Options{
			Dir: w.workspace, Reader: after.reader, Credentials: local, Sync: true, Wrote: func(int64) {},
			MayReplace: func(name string) error { return w.unchanged(root, name) },
		})
	}
	if err == nil {
		err = w.remove(ctx, root, last)
	}
	if err != nil {
		return after.explain(err)
	}
	return w.run.repo.Touch(ctx, repo.Pins, repo.NumberName(u.After)+appliedSuffix)
}

// unchanged returns nil if writing over a path loses nothing that was not saved.
func (w *Rewind) unchanged(root *os.Root, name string) error {
	info, err := root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() {
		return nil
	}
	if n := w.onDisk(name); err == nil && (n.Node == nil || !info.ModTime().Equal(n.MTime.Time())) {
		return errChanged
	}
	return err
}

// remove opens a read-only directory for as long as it takes, as a restore does.
func (w *Rewind) remove(ctx context.Context, root *os.Root, names []string) error {
	for _, name := range names {
		err := cmp.Or(ctx.Err(), w.unchanged(root, name))
		if err == nil {
			err = root.Remove(name)
		}
		if dir := path.Dir(name); errors.Is(err, syscall.EACCES) {
			if info, statErr := root.Stat(dir); statErr == nil && root.Chmod(dir, info.Mode()|0o700) == nil {
				err = errors.Join(root.Remove(name), root.Chmod(dir, info.Mode()))
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove %q: %w", name, err)
		}
	}
	return nil
}

// Sweep removes the temporary files that a killed rewind of these edits may have left.
func Sweep(workspace string, edits []Edit) error {
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	for _, e := range edits {
		_ = root.Remove(path.Join(path.Dir(e.Path), unpack.TemporaryName(path.Base(e.Path)))) // there is seldom one
	}
	return root.Close()
}
