package scan

import (
	"sync"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

// Tick is longer than the steps in which the times of files advance, on a file
// system that has fractions of a second.
const Tick = 20 * time.Millisecond

const (
	readTries  = 3
	bufferSize = 2 * pack.MaxChunk
)

// A job is a file whose content has to be read.
type job struct {
	root *walker
	dir  string
	node *tree.Node
}

// collect appends the jobs below dir.
func (w *walker) collect(jobs []job, path string, dir *tree.Node) []job {
	for _, n := range dir.Children {
		if n.Unsealed() {
			jobs = w.collect(jobs, tree.Join(path, n.Name), n)
		} else if n.Kind == tree.File && n.Size > 0 && n.Chunks == nil {
			jobs = append(jobs, job{w, path, n})
		}
	}
	return jobs
}

// readAll fills in the nodes of jobs. They are taken in order, so that
// neighbours in the tree share frames.
func (s *scanner) readAll(jobs []job) {
	var largest int64
	for _, j := range jobs {
		s.toRead += j.node.Size
		largest = max(largest, j.node.Size)
	}
	chunker := pack.FileChunker()
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(s.Workers, len(jobs)) {
		workers.Go(func() {
			r := reader{scanner: s, chunker: chunker, buf: make([]byte, min(largest, bufferSize))}
			defer r.cursor.Close()
			for i := next.Add(1) - 1; i < int64(len(jobs)) && s.ctx.Err() == nil; i = next.Add(1) - 1 {
				r.do(jobs[i])
			}
		})
	}
	workers.Wait()
}

type reader struct {
	*scanner
	chunker *pack.Chunker
	cursor  dirfd.Cursor
	buf     []byte
}

func (r *reader) do(j job) {
	if r.cursor.Root != j.root.dir {
		r.cursor.Close()
		r.cursor.Root = j.root.dir
	}
	for range readTries {
		stable, err := r.read(j)
		if err != nil {
			standIn := j.root.failed(tree.Join(j.dir, j.node.Name), j.node.Name, err)
			if standIn == nil {
				standIn = new(tree.Node) // Sealing drops it.
			}
			*j.node = *standIn
			return
		}
		if stable {
			return
		}
	}
	j.node.Flags |= tree.Unstable
	r.report(tree.Join(j.root.prefix, tree.Join(j.dir, j.node.Name)), "it kept changing while it was read")
}

// read fills in the job's node, and reports whether the file held still meanwhile.
func (r *reader) read(j job) (stable bool, err error) {
	dir, err := r.cursor.At(j.dir)
	if err != nil {
		return false, err
	}
	began := time.Now()
	f, before, err := dir.OpenRead(j.node.Name)
	if err != nil {
		return false, err
	}
	defer func() { _ = f.Close() }()
	n := j.node
	if r.size.Add(before.Size-n.Size) > r.MaxSize {
		// It has outgrown the cap since the walk.
		n.Size = before.Size
		return false, errOverCap
	}
	n.Mode, n.MTime, n.Stamp = before.Mode, before.MTime, tree.Stamp{}
	if n.Chunks, n.Size, err = r.chunks(f, before.Size); err != nil {
		return false, err
	}
	after, err := f.Stat()
	stable = after == before && n.Size == before.Size
	if stable && settled(before.Stamp, began) {
		n.Stamp = before.Stamp
	}
	return stable, err
}

// settled reports whether a later write is sure to change a file's stamp. File
// times advance in ticks, and a write in the tick of the last one leaves no trace.
func settled(stamp tree.Stamp, now time.Time) bool {
	tick := Tick
	if stamp.CTime%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	return now.Sub(time.Unix(0, stamp.CTime)) > tick
}

// chunks stores up to size bytes of f: a file that keeps growing must still end.
func (r *reader) chunks(f dirfd.File, size int64) (hashes []pack.Hash, total int64, err error) {
	if need := min(size, bufferSize); need > int64(len(r.buf)) {
		r.buf = make([]byte, need)
	}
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
		r.Pacer.Rest()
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
