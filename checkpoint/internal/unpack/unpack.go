// Package unpack writes a tree out: into a directory, or into a tar archive.
package unpack

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/gitfiles"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

// Options describes the writing of one tree into a directory.
type Options struct {
	Dir    string
	Reader *pack.Reader
	// Credentials are git's on this machine, which must stay.
	Credentials gitfiles.Local
	// MayReplace, if set, is asked just before a file or a link gets its name, which it then gets only once it is whole.
	MayReplace func(path string) error
	// CloneFrom, if set, is a directory whose files are cloned where they are right, and the file system can.
	CloneFrom string
	// Sync makes all that was written durable.
	Sync bool
	// Wrote is called from several goroutines with each further amount of content that is in place.
	Wrote func(bytes int64)
}

// A file is a regular file that has to be written.
type file struct {
	dir  string
	node *tree.Node
	// name is where the content goes. It is a temporary name if something is
	// there already, which must survive until its replacement is whole.
	name string
	// missing counts the chunks that are not written yet.
	missing atomic.Int64
}

type unpacker struct {
	Options
	root dirfd.Dir

	// The frames to fetch, in the order of first use, and what to do with each.
	frames []*pack.Frame
	writes map[*pack.Frame][]write
	// begun are the files of several chunks, which exist before they are whole.
	begun []*file
	// dirs come after all that is in them.
	dirs []directory
	buf  []byte
	// origin walks CloneFrom, for as long as cloning works.
	origin *dirfd.Cursor
}

type directory struct {
	parent string
	node   *tree.Node
	// existed is whether it was there before.
	existed bool
}

// Directory writes root into an existing directory, over whatever has the same
// paths. It removes nothing else. It gives each file's node a fresh Stamp.
//
// It plans first and then goes frame by frame, so each frame is fetched once,
// however the files share them.
func Directory(ctx context.Context, root *tree.Node, opts Options) (err error) {
	u := &unpacker{Options: opts, writes: map[*pack.Frame][]write{}}
	if u.root, err = dirfd.Open(opts.Dir); err != nil {
		return err
	}
	defer u.root.Close()
	if origin, err := dirfd.Open(opts.CloneFrom); err == nil {
		u.origin = &dirfd.Cursor{Root: origin}
		defer origin.Close()
		defer u.origin.Close()
	}
	if err = u.plan(ctx, u.root, "", root, true); err == nil {
		err = u.fetch(ctx)
	}
	if err == nil {
		err = opts.Credentials.WriteNamed(opts.Dir)
	}
	if err != nil {
		u.removeUnfinished()
		return err
	}
	if err := u.finishDirectories(); err != nil || !opts.Sync {
		return err
	}
	return u.explain("", "", u.root.SyncAll())
}

// explain adds the path to a bare errno.
func (u *unpacker) explain(dir, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("write %q: %w", filepath.Join(u.Dir, dir, name), err)
}

// plan makes the directories and links below dir, and notes what the files need.
func (u *unpacker) plan(ctx context.Context, dir dirfd.Dir, path string, node *tree.Node, existed bool) error {
	for _, n := range node.Children() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if n.Kind == tree.LeftOut {
			continue
		}
		var there dirfd.Info
		if existed {
			if info, err := dir.Stat(n.Name); err == nil {
				there = info
			} else if !errors.Is(err, fs.ErrNotExist) {
				return u.explain(path, n.Name, err)
			}
		}
		var err error
		if n.Kind == tree.Dir {
			err = u.planDirectory(ctx, dir, path, n, there)
		} else {
			err = u.explain(path, n.Name, u.planLeaf(dir, path, n, there))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) planDirectory(ctx context.Context, parent dirfd.Dir, path string, n *tree.Node, there dirfd.Info) error {
	existed := there.Kind == tree.Dir
	if !existed {
		var err error
		if there.Kind != 0 {
			err = parent.Unlink(n.Name)
		}
		if err == nil {
			err = parent.Mkdir(n.Name)
		}
		if err != nil {
			return u.explain(path, n.Name, err)
		}
	}
	dir, err := parent.Sub(n.Name)
	if err != nil {
		return u.explain(path, n.Name, err)
	}
	defer dir.Close()
	readOnly := existed && there.Mode&0o700 != 0o700
	if readOnly {
		// If this fails, so will the first write that needs it.
		_ = dir.Chmod(there.Mode | 0o700)
	}
	if err := u.plan(ctx, dir, tree.Join(path, n.Name), n, existed); err != nil {
		return err
	}
	// A directory that only leads to the selected paths stays as it is.
	if !existed || readOnly || !n.Unsealed() {
		u.dirs = append(u.dirs, directory{path, n, existed})
	}
	return nil
}

func (u *unpacker) planLeaf(dir dirfd.Dir, path string, n *tree.Node, there dirfd.Info) error {
	if there.Kind == tree.Dir {
		if err := dir.Rmdir(n.Name); errors.Is(err, syscall.ENOTEMPTY) {
			return errors.New("a directory with files is in the way; move it aside, and restore again")
		} else if err != nil {
			return err
		}
		there.Kind = 0
	}
	name := n.Name
	if there.Kind != 0 || u.MayReplace != nil {
		name = TemporaryName(n.Name)
		_ = dir.Unlink(name)
	}
	if n.Kind == tree.File {
		return u.planFile(dir, &file{dir: path, node: n, name: name}, there)
	}
	if err := dir.Symlink(n.Target, name); err != nil {
		return err
	}
	return u.settle(dir, path, name, n)
}

// TemporaryName is the same each time, so that the next try finds what a killed one left.
func TemporaryName(name string) string { return fmt.Sprintf(".sidecar-%.16s", pack.Sum([]byte(name))) }

// settle gives an entry its time and its own name.
func (u *unpacker) settle(dir dirfd.Dir, path, name string, n *tree.Node) error {
	if err := dir.SetTime(name, n.MTime); err != nil || name == n.Name {
		return err
	}
	if u.MayReplace != nil {
		if err := u.MayReplace(tree.Join(path, n.Name)); err != nil {
			return errors.Join(err, dir.Unlink(name))
		}
	}
	return dir.Rename(name, n.Name)
}

func (u *unpacker) finishDirectories() error {
	cursor := dirfd.Cursor{Root: u.root}
	defer cursor.Close()
	for _, d := range u.dirs {
		err := finishDirectory(&cursor, d)
		// A mount point, or a directory of another user's, is good enough as it is.
		if err != nil && (!d.existed || !errors.Is(err, syscall.EPERM)) {
			return u.explain(d.parent, d.node.Name, err)
		}
	}
	return nil
}

func finishDirectory(cursor *dirfd.Cursor, d directory) error {
	dir, err := cursor.At(tree.Join(d.parent, d.node.Name))
	if err != nil {
		return err
	}
	if err := dir.Chmod(d.node.Mode); err != nil {
		return err
	}
	parent, err := cursor.At(d.parent)
	if err != nil {
		return err
	}
	return parent.SetTime(d.node.Name, d.node.MTime)
}

func (u *unpacker) removeUnfinished() {
	cursor := dirfd.Cursor{Root: u.root}
	defer cursor.Close()
	for _, f := range u.begun {
		if f.missing.Load() == 0 {
			continue
		}
		if dir, err := cursor.At(f.dir); err == nil {
			_ = dir.Unlink(f.name)
		}
	}
}
