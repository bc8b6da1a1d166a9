package scan

import (
	"time"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/tree"
)

// Tick is longer than the steps in which the times of files advance, on a file
// system that has fractions of a second.
const Tick = 20 * time.Millisecond

// A write through a memory mapping changes a file's times only if the page was
// clean. Linux cleans pages in about 35 s, so it is a file that changed lately
// whose stamp may miss the next write.
const (
	// Up to this age, a file is asked whether it has a writer.
	askUntil = time.Hour
	// Where that cannot be known, a file up to this age is taken to have one.
	doubtUntil = 2 * time.Minute
	// A file with a writer is read at every step, up to this size.
	cheapToRead = 4 << 20
	// Without events, a step reads this much of the files that may have a writer. Each weighs at least minWeight.
	maxRechecked, minWeight = 64 << 20, 32 << 10
)

// settled reports whether a later write is sure to change a file's stamp. File
// times advance in ticks, and a write in the tick of the last one leaves no trace.
func settled(stamp tree.Stamp, now time.Time) bool {
	tick := Tick
	if stamp.CTime%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	return now.Sub(time.Unix(0, stamp.CTime)) > tick
}

// stampFor returns the stamp that can vouch for what is read from f from now on.
func (r *reader) stampFor(dir dirfd.Dir, f dirfd.File, info dirfd.Info) tree.Stamp {
	age := r.began.Sub(time.Unix(0, info.Stamp.CTime))
	if age > askUntil {
		return info.Stamp
	}
	has, known := f.HasWriter()
	if device := info.Identity().Device; device != r.device {
		r.device, r.fileSystem = device, dir.FileSystem()
	}
	mapped := has && r.fileSystem == dirfd.InMemory
	if r.fileSystem == dirfd.Overlay {
		mapped = r.mappings()[info.Stamp.Inode]
		has, known = has || mapped, known && age > 0
	}
	switch {
	case !has && (known || age >= doubtUntil):
		return info.Stamp
	case mapped, has && info.Size <= cheapToRead:
		return tree.Stamp{}
	case info.Size > cheapToRead && f.Sync() != nil: // That cleans its pages.
		return tree.Stamp{}
	}
	return info.Stamp.Doubted()
}

// vouches reports whether a file in s, which was read under the old stamp, need not be read again.
func (w *walker) vouches(s scope, name string, old tree.Stamp, now dirfd.Info) bool {
	doubted := old == now.Stamp.Doubted()
	switch {
	case !doubted && old != now.Stamp:
		return false
	case !doubted && !s.inMemory:
		return true
	case w.Thorough:
		return false
	case now.Size > cheapToRead && !s.inMemory:
		return true // Its pages were cleaned.
	case s.watched != nil:
		return !s.watched.Touched(name)
	}
	return w.rechecked.Add(max(now.Size, minWeight)) > maxRechecked
}

// noteTime records that the root has moved, if this entry changed after the scan began.
func (w *walker) noteTime(stamp tree.Stamp) {
	// A time in the future comes from a file server's clock, and says nothing.
	if stamp.CTime > w.began.UnixNano() && stamp.CTime <= time.Now().UnixNano() {
		w.moved.Store(true)
	}
}
