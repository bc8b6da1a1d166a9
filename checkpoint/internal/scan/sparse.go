package scan

import (
	"sync"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

// maxHoles bounds the holes of all files together, since each MiB of them takes a hash in a listing.
const maxHoles = 4 << 40

// holeSizes remembers how much of each sparse file does not count against the size cap.
type holeSizes struct {
	mu sync.Mutex
	// sizes goes by paths, which are absolute under an extra root.
	sizes map[string]int64
	total int64
}

// set returns what was set for the path before.
func (h *holeSizes) set(path string, size int64) (before int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if before = h.sizes[path]; before != size {
		h.sizes[path], h.total = size, min(h.total+min(size-before, maxHoles+1), 1<<62)
	}
	return before
}

func (h *holeSizes) tooLarge() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.total > maxHoles
}

func maySkipHoles(info dirfd.Info) bool { return info.Size-info.Allocated >= pack.MaxChunk }

// holesIn returns about how many bytes of f are holes.
func holesIn(f dirfd.File, info dirfd.Info) int64 {
	// A file system that compresses also allocates less than the size.
	if !maySkipHoles(info) || f.NextHole(0, info.Size) == info.Size {
		return 0
	}
	return info.Size - info.Allocated
}

// noteHoles records the holes of a file that the walk has found.
func (w *walker) noteHoles(dir dirfd.Dir, path string, n *tree.Node) {
	if f, info, err := dir.OpenRead(n.Name); err == nil {
		w.holes.set(tree.Join(w.prefix, path), min(holesIn(f, info), n.Size))
		_ = f.Close()
	}
}

// sparseChunks is chunks, but does not read the holes that span whole chunks.
func (r *reader) sparseChunks(f dirfd.File, size int64) (hashes []pack.Hash, total int64, err error) {
	for total < size {
		if count := (f.NextData(total, size) - total) / pack.MaxChunk; count > 0 {
			zeros, err := r.zeros()
			if err != nil {
				r.abort(err)
				return nil, 0, err
			}
			for range count {
				hashes = append(hashes, zeros)
			}
			total += count * pack.MaxChunk
		}
		end := f.NextHole(f.NextData(total, size), size)
		for end < size && f.NextData(end, size)-end < pack.MaxChunk {
			end = f.NextHole(max(f.NextData(end, size), end+1), size)
		}
		var more []pack.Hash
		if more, total, err = r.chunks(f, total, end); err != nil {
			return nil, 0, err
		}
		if hashes = append(hashes, more...); total < end {
			break // It has shrunk.
		}
	}
	return hashes, total, nil
}
