package watch

import (
	"strings"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/tree"
)

// A Dir is a watched directory at one path. A nil Dir is one that is not watched.
type Dir struct {
	// Rules and LeftOut are the reader's notes on how it last read the directory. They start as zero.
	Rules   uint64
	LeftOut tree.Reason

	// id is 0 once the watch has gone to another path.
	id int32
	// entered is the number of the last read that did.
	entered uint32
	watcher *Watcher
	parent  *Dir
	name    string
	subdirs map[string]*Dir
}

// Enter watches dir, which is the entry of d with this name, and must be called
// before dir is read. The result is new, unless the same directory was there before.
// It is nil where no events can be had, and the name is then hinted at every read.
func (d *Dir) Enter(name string, dir dirfd.Dir) *Dir {
	if d == nil {
		return nil
	}
	w, supported := d.watcher, sendsEvents(dir)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.source == nil {
		return nil
	}
	var id int32
	if supported {
		var err error
		if id, err = w.source.add(dir, len(w.byID)); err != nil {
			w.stop(err)
			return nil
		}
	}
	sub := d.subdirs[name]
	if sub != nil && (id == 0 || sub.id != id) {
		sub.drop(id)
		sub = nil
	}
	if id == 0 {
		w.next.asked.add(d, name)
		return nil
	}
	if sub == nil {
		if other := w.byID[id]; other != nil {
			// It was moved, or is mounted twice. The kernel has one watch for both paths.
			other.id = 0
			w.next.asked.add(other, "")
		}
		sub = &Dir{id: id, watcher: w, parent: d, name: w.keep(name)}
		if d.subdirs == nil {
			d.subdirs = map[string]*Dir{}
		}
		d.subdirs[sub.name], w.byID[id] = sub, sub
	}
	sub.entered = w.read
	return sub
}

// keep copies a directory's name away from those of files, whose pages it would keep from being freed.
func (w *Watcher) keep(name string) string {
	if w.names.Cap()-w.names.Len() < len(name) {
		w.names.Reset()
		w.names.Grow(256)
	}
	w.names.WriteString(name)
	return w.names.String()[w.names.Len()-len(name):]
}

// drop ends the watches of d and all below it, but for keep.
func (d *Dir) drop(keep int32) {
	for _, sub := range d.subdirs {
		sub.drop(keep)
	}
	if w := d.watcher; d.id != 0 && w.source != nil {
		if delete(w.byID, d.id); d.id != keep {
			w.source.remove(d.id)
		}
	}
	d.id = 0
	delete(d.parent.subdirs, d.name)
}

// Leave ends the watches of the subdirectories that this read has not entered: of
// all those if it looked at every name, and else of the hinted ones.
func (d *Dir) Leave(lookedAtAll bool) {
	if d == nil {
		return
	}
	d.watcher.mu.Lock()
	defer d.watcher.mu.Unlock()
	for name, sub := range d.subdirs {
		if sub.entered != d.watcher.read && (lookedAtAll || d.Hinted(name)) {
			sub.drop(0)
		}
	}
}

// Sub returns the watched subdirectory with this name, or nil.
func (d *Dir) Sub(name string) *Dir {
	d.watcher.mu.Lock()
	defer d.watcher.mu.Unlock()
	return d.subdirs[name]
}

// Hinted reports whether the read under way has to look at an entry.
func (d *Dir) Hinted(name string) bool {
	// These change only between reads.
	current := &d.watcher.current
	return current.events.has(d, name) || current.asked.has(d, name)
}

// Touched reports whether an entry has had an event since the last read began, or is open, as far as is known.
func (d *Dir) Touched(name string) bool {
	current := &d.watcher.current
	return current.lost || current.events.has(d, name)
}

// ChangedSince reports whether an entry may have had an event since the read began, as of the last Drain.
func (d *Dir) ChangedSince(name string) bool {
	w := d.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.next.lost || d.id == 0 || w.next.events.has(d, name)
}

// LookAgainAtMounts hints all that is mounted below d, which is open as dir, to
// the next read. The events of a mounted file go to the directory that it came from.
func (d *Dir) LookAgainAtMounts(dir dirfd.Dir) {
	if d == nil {
		return
	}
	var paths []string
	w := d.watcher
	w.mu.Lock()
	if w.source != nil {
		var err error
		paths, err = w.source.mountsBelow(dir)
		w.next.lost = w.next.lost || err != nil
	}
	w.mu.Unlock()
	for _, path := range paths {
		d.LookAgain(path)
	}
}

// LookAgain hints a path below d to the next read, whether or not it has an event.
func (d *Dir) LookAgain(path string) {
	if d == nil {
		return
	}
	d.watcher.mu.Lock()
	defer d.watcher.mu.Unlock()
	name, rest, more := strings.Cut(path, "/")
	for more && d.subdirs[name] != nil {
		d = d.subdirs[name]
		name, rest, more = strings.Cut(rest, "/")
	}
	d.watcher.next.asked.add(d, name)
}
