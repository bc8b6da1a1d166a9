package unpack

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

// fetchers is how many frames are in flight. It hides a bucket's latency, at 2 MiB each.
const fetchers = 8

// A write puts one chunk into a file.
type write struct {
	file   *file
	offset int64
	place  pack.Place
}

func (u *unpacker) planFile(dir dirfd.Dir, f *file, there dirfd.Info) error {
	n := f.node
	if content, ok := u.Credentials.Merged[tree.Join(f.dir, n.Name)]; ok {
		err := u.createWhole(dir, f, []byte(content))
		n.Stamp = tree.Stamp{} // The file is not the node's.
		u.Wrote(n.Size)
		return err
	}
	places, err := n.Places(u.Reader)
	if err != nil {
		return err
	}
	// Another name of a linked file may lie outside, and must not get our mode and time.
	if there.Kind == tree.File && there.Size == n.Size && !there.Linked && u.keep(dir, n, places) || there.Kind == 0 && u.clone(dir, f, places) {
		u.Wrote(n.Size)
		return nil
	}
	switch len(places) {
	case 0:
		return u.createWhole(dir, f, nil)
	case 1:
	default:
		out, err := dir.Create(f.name, 0o600)
		if err != nil {
			return err
		}
		f.missing.Store(int64(len(places)))
		u.begun = append(u.begun, f)
		if err := errors.Join(out.Truncate(n.Size), out.Close()); err != nil {
			return err
		}
	}
	var offset int64
	for i, p := range places {
		if i > 0 && p.Size == pack.MaxChunk && n.Chunks[i] == pack.Zeros() {
			// It is a hole already. The first chunk is never skipped, so that one write is left to finish the file.
			f.missing.Add(-1)
			u.Wrote(pack.MaxChunk)
			offset += pack.MaxChunk
			continue
		}
		if u.writes[p.Frame] == nil {
			u.frames = append(u.frames, p.Frame)
		}
		u.writes[p.Frame] = append(u.writes[p.Frame], write{f, offset, p})
		offset += int64(p.Size)
	}
	return nil
}

// clone makes a file from the origin's, if that has the right content.
func (u *unpacker) clone(dir dirfd.Dir, f *file, places []pack.Place) bool {
	if u.origin == nil || f.node.Size == 0 {
		return false
	}
	parent, err := u.origin.At(f.dir)
	if err != nil {
		return false
	}
	from, info, err := parent.OpenRead(f.name)
	if err != nil {
		return false
	}
	defer func() { _ = from.Close() }()
	if info.Size != f.node.Size {
		return false
	}
	if dir.Clone(from, f.name) != nil {
		u.origin = nil
		return false
	}
	// The clone is checked, and not the origin, which may be in use.
	if made, err := dir.Stat(f.name); err == nil && made.Size == f.node.Size && u.keep(dir, f.node, places) {
		return true
	}
	_ = dir.Unlink(f.name)
	return false
}

// keep finishes the file that is there already, if it has the right content.
func (u *unpacker) keep(dir dirfd.Dir, n *tree.Node, places []pack.Place) bool {
	in, _, err := dir.OpenRead(n.Name)
	if err != nil {
		return false
	}
	defer func() { _ = in.Close() }()
	var offset int64
	for i, p := range places {
		if p.Size == pack.MaxChunk && n.Chunks[i] == pack.Zeros() && in.NextData(offset, n.Size) >= offset+pack.MaxChunk {
			offset += pack.MaxChunk
			continue
		}
		u.buf = slices.Grow(u.buf[:0], int(p.Size))[:p.Size]
		if got, err := in.ReadAt(u.buf, offset); err != nil || pack.Sum(u.buf[:got]) != n.Chunks[i] {
			return false
		}
		offset += int64(p.Size)
	}
	return u.finish(dir, in, "", n.Name, n) == nil
}

func (u *unpacker) fetch(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(fetchers, len(u.frames)) {
		group.Go(func() (err error) {
			cursor := dirfd.Cursor{Root: u.root}
			defer cursor.Close()
			var data []byte
			for i := next.Add(1) - 1; i < int64(len(u.frames)); i = next.Add(1) - 1 {
				if data, err = u.Reader.Frame(ctx, u.frames[i], data); err != nil {
					return err
				}
				for _, w := range u.writes[u.frames[i]] {
					if err := ctx.Err(); err != nil {
						return err
					}
					if err := u.write(w, &cursor, w.place.Of(data)); err != nil {
						return u.explain(w.file.dir, w.file.node.Name, err)
					}
					u.Wrote(int64(w.place.Size))
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (u *unpacker) write(w write, cursor *dirfd.Cursor, chunk []byte) error {
	f := w.file
	dir, err := cursor.At(f.dir)
	if err != nil {
		return err
	}
	if len(f.node.Chunks) == 1 {
		return u.createWhole(dir, f, chunk)
	}
	out, _, err := dir.OpenWrite(f.name)
	if err != nil {
		return err
	}
	err = writeSparse(out, chunk, w.offset)
	if err == nil && f.missing.Add(-1) == 0 {
		err = u.finish(dir, out, f.dir, f.name, f.node)
	}
	return errors.Join(err, out.Close())
}

// writeSparse leaves out blocks of zeros. The file starts as one hole, so a sparse one stays sparse.
func writeSparse(out dirfd.File, data []byte, offset int64) error {
	var zeros [4096]byte
	from := 0
	for at := 0; at < len(data); at += len(zeros) {
		if block := data[at:min(at+len(zeros), len(data))]; bytes.Equal(block, zeros[:len(block)]) {
			if err := out.WriteAt(data[from:at], offset+int64(from)); err != nil {
				return err
			}
			from = at + len(block)
		}
	}
	return out.WriteAt(data[from:], offset+int64(from))
}

func (u *unpacker) createWhole(dir dirfd.Dir, f *file, content []byte) error {
	out, err := dir.Create(f.name, f.node.Mode)
	if err != nil {
		return err
	}
	if err = out.WriteAt(content, 0); err == nil {
		err = u.finish(dir, out, f.dir, f.name, f.node)
	}
	if err = errors.Join(err, out.Close()); err != nil {
		_ = dir.Unlink(f.name)
	}
	return err
}

// finish gives a whole file its mode, time and name, and its node the stamp that results.
func (u *unpacker) finish(dir dirfd.Dir, f dirfd.File, path, name string, n *tree.Node) error {
	info, err := f.Stat()
	if err == nil && info.Mode != n.Mode {
		err = f.Chmod(n.Mode)
	}
	if err == nil {
		err = u.settle(dir, path, name, n)
	}
	if err == nil {
		info, err = f.Stat()
	}
	n.Stamp = info.Stamp
	return err
}
