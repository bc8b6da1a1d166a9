package scan

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

const (
	readTries  = 3
	bufferSize = 2 * pack.MaxChunk
	// pacedRead is the size from which a read rests although a step waits for it.
	pacedRead = 16 << 20
)

var errDatabase = errors.New("it is a database")

// A folder is an unsealed directory of a root.
type folder struct {
	root   *walker
	dir    string
	parent *tree.Node
}

// A job is a file whose content has to be read.
type job struct {
	*folder
	node *tree.Node
	// seen is the file's stamp when it was read, and zero if it was not.
	seen tree.Stamp
	// size is that on disk, which the node's is not if credentials were left out.
	size int64
}

// collect adds the jobs and the databases below dir. old is that directory in the previous tree.
func (w *walker) collect(path string, dir, old *tree.Node) {
	in, databases := &folder{w, path, dir}, changedDatabases(dir, old)
	for _, name := range databases {
		w.databases = append(w.databases, database{in, name})
	}
	for _, n := range dir.Children() {
		if n.Unsealed() {
			w.collect(tree.Join(path, n.Name), n, old.Child(n.Name))
		} else if n.Kind == tree.File && n.Size > 0 && n.Chunks == nil && !inDatabase(n.Name, databases) {
			w.jobs = append(w.jobs, &job{folder: in, node: n})
			w.toRead += n.Size - w.holes.sizes[tree.Join(w.prefix, tree.Join(path, n.Name))]
		}
	}
}

// readAll fills in the nodes of the jobs and the databases, and then looks whether the files have held still.
func (s *scanner) readAll() {
	if !s.Thorough && s.toRead < pacedRead {
		s.Pacer = nil
	}
	s.eachJob((*reader).readFile)
	if len(s.databases) > 0 {
		r := reader{scanner: s}
		defer r.cursor.Close()
		for _, d := range s.databases {
			r.readDatabase(d)
		}
	}
	s.eachJob((*reader).lookAgain)
}

// eachJob takes the jobs in order, so that neighbours in the tree share frames.
func (s *scanner) eachJob(do func(*reader, *job)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	var work func()
	work = func() {
		r := reader{scanner: s}
		defer r.cursor.Close()
		for i := int(next.Add(1)); i <= len(s.jobs) && s.ctx.Err() == nil; i = int(next.Add(1)) {
			if i < len(s.jobs) && s.crew.join() {
				workers.Go(func() {
					work()
					s.crew.leave()
				})
			}
			do(&r, s.jobs[i-1])
		}
	}
	work()
	s.crew.await(workers.Wait)
}

// throttle comes between small pieces of reading.
func (s *scanner) throttle() {
	s.crew.makeWay()
	s.Pacer.Throttle()
}

// A reader is one worker's means.
type reader struct {
	*scanner
	// root is the one that cursor is in.
	root   *walker
	cursor dirfd.Cursor
	buf    []byte
	// fileSystem is that of device, on which the last file lay.
	device     uint64
	fileSystem dirfd.FileSystem
}

func (r *reader) at(f *folder) (dirfd.Dir, error) {
	if r.root != f.root {
		r.cursor.Close()
		r.root, r.cursor.Root = f.root, f.root.dir
	}
	return r.cursor.At(f.dir)
}

func (r *reader) readFile(j *job) {
	stable, err := r.readOnce(j)
	for try := 1; try < readTries && err == nil && !stable; try++ {
		stable, err = r.readOnce(j)
	}
	switch {
	case errors.Is(err, errDatabase):
		r.mu.Lock()
		defer r.mu.Unlock()
		r.databases = append(r.databases, database{j.folder, j.node.Name})
		return
	case err != nil:
		// Sealing drops a node that has no kind.
		name := j.node.Name
		*j.node = *cmp.Or(j.root.failed(tree.Join(j.dir, name), name, err), &tree.Node{Meta: tree.Meta{Name: name}})
		j.seen = tree.Stamp{}
	case !stable:
		r.markUnstable(j.dir, j.node, "it kept changing while it was read")
	}
	if j.node.Stamp != j.seen {
		// No stamp vouches for it, and no event would.
		j.root.watched.LookAgain(tree.Join(j.dir, j.node.Name))
	}
	r.filesRead.Add(1)
}

func (r *reader) markUnstable(dir string, n *tree.Node, why string) {
	n.Flags, n.Stamp = n.Flags|tree.Unstable, tree.Stamp{}
	r.root.moved.Store(true)
	r.report(tree.Join(r.root.prefix, tree.Join(dir, n.Name)), why)
}

func (r *reader) readOnce(j *job) (stable bool, err error) {
	dir, err := r.at(j.folder)
	if err != nil {
		return false, err
	}
	f, info, err := dir.OpenRead(j.node.Name)
	if err != nil {
		return false, err
	}
	defer func() { _ = f.Close() }()
	if looksLikeDatabase(f, info) {
		return false, errDatabase
	}
	j.seen, j.size = info.Stamp, info.Size
	path := tree.Join(j.dir, j.node.Name)
	if kind := j.root.gitFiles[path]; kind != 0 {
		return r.readStripped(f, info, j.node, r.stampFor(dir, f, info), kind)
	}
	return r.readOpen(f, info, path, j.node, r.stampFor(dir, f, info))
}

// readOpen fills in n, and reports whether the file held still meanwhile. If so, n gets stamp.
func (r *reader) readOpen(f dirfd.File, before dirfd.Info, path string, n *tree.Node, stamp tree.Stamp) (stable bool, err error) {
	began, holes := time.Now(), holesIn(f, before)
	r.root.noteTime(before.Stamp)
	// It may have grown since the walk.
	grown := before.Size - holes - (n.Size - r.holes.set(tree.Join(r.root.prefix, path), holes))
	if n.Size = before.Size; r.size.Add(grown) > r.MaxSize {
		return false, errOverCap
	} else if holes > 0 && r.holes.tooLarge() {
		return false, errTooSparse
	}
	n.Mode, n.MTime, n.Stamp = before.Mode, before.MTime, tree.Stamp{}
	if holes > 0 {
		n.Chunks, n.Size, err = r.sparseChunks(f, before.Size)
	} else {
		n.Chunks, n.Size, err = r.chunks(f, 0, before.Size)
	}
	if err != nil {
		return false, err
	}
	return r.heldStill(f, before, n.Size, began, n, stamp)
}

// heldStill reports whether f is as it was before size bytes of it were read. If so, n gets stamp.
func (r *reader) heldStill(f dirfd.File, before dirfd.Info, size int64, began time.Time, n *tree.Node, stamp tree.Stamp) (stable bool, err error) {
	after, err := f.Stat()
	after.Allocated = before.Allocated
	if stable = after == before && size == before.Size; !stable {
		r.root.moved.Store(true)
	} else if settled(before.Stamp, began) {
		n.Stamp = stamp
	}
	return stable, err
}

// lookAgain finds out if a file has changed since it was read, and so may not fit those that were read later.
func (r *reader) lookAgain(j *job) {
	if j.seen == (tree.Stamp{}) || j.node.Kind != tree.File || j.root.moved.Load() {
		return
	}
	r.throttle()
	dir, err := r.at(j.folder)
	var info dirfd.Info
	if err == nil {
		info, err = dir.Stat(j.node.Name)
	}
	if err != nil || info.Stamp != j.seen || info.Size != j.size || info.MTime != j.node.MTime {
		r.root.moved.Store(true)
	}
}

// chunks stores f from offset up to size, since a file that keeps growing must
// still end. It returns how far it got.
func (r *reader) chunks(f io.ReaderAt, offset, size int64) (hashes []pack.Hash, total int64, err error) {
	if need := min(size-offset, bufferSize); need > int64(len(r.buf)) {
		r.buf = make([]byte, min(2*need, bufferSize))
	}
	total = offset
	var pending []byte
	for total < size || len(pending) > 0 {
		if total < size && len(pending) < pack.MaxChunk {
			kept := copy(r.buf, pending)
			want := int(min(int64(len(r.buf)-kept), size-total))
			n, err := f.ReadAt(r.buf[kept:kept+want], total)
			if err != nil {
				return nil, 0, err
			}
			pending, total = r.buf[:kept+n], total+int64(n)
			if n < want {
				size = total
			}
			if done := r.bytesRead.Add(int64(n)); r.Progress != nil {
				r.Progress(min(done, r.toRead), r.toRead)
			}
			continue
		}
		r.throttle()
		n := r.chunker.Cut(pending)
		hash, err := r.Writer.Add(pack.Content, pending[:n])
		if err != nil {
			r.abort(err)
		}
		if err := r.ctx.Err(); err != nil {
			return nil, 0, err
		}
		hashes, pending = append(hashes, hash), pending[n:]
	}
	return hashes, total, nil
}
