// Package watch collects the names in a directory tree that change events have
// mentioned since the last read. They are hints: some writes send no event.
package watch

import (
	"path"
	"strings"
	"sync"
	"time"
)

const (
	// maxNames is how many of one directory's names are kept, before all of it counts as changed.
	maxNames = 1024
	// maxOpen bounds the files that count as open.
	maxOpen = 10_000
	// drainPause lets events gather, and the kernel merge the repeated ones. Its queue holds 16,384.
	drainPause = 10 * time.Millisecond
)

// A Watcher serves one read at a time. It is safe for concurrent use.
type Watcher struct {
	draining sync.WaitGroup

	mu sync.Mutex
	// source is nil once the Watcher has stopped, and err then says why.
	source *source
	err    error
	top    Dir
	byID   map[int32]*Dir
	names  strings.Builder
	// read numbers the reads. current is for the one under way, and next for the one after it.
	read          uint32
	current, next hints
	// open counts how often each file is open, in any process of any container.
	open map[entry]int
}

// An entry is a name in a watched directory.
type entry struct {
	id   int32
	name string
}

// An event is of an entry, or for the name "" of the directory itself.
type event struct {
	entry
	changed, opened, closed, removed bool
}

// hints are what one read has to look at.
type hints struct {
	// events come from the kernel and include the open files, and asked from [Dir.LookAgain].
	events, asked marks
	// lost is whether some event may be missing.
	lost bool
}

func newHints() hints { return hints{events: marks{}, asked: marks{}} }

// marks holds the names in each directory that changed, or lead to a change. nil stands for all.
type marks map[*Dir]map[string]struct{}

// add marks a name, or for "" all of d.
func (m marks) add(d *Dir, name string) {
	for ; d != nil; d, name = d.parent, d.name {
		names, known := m[d]
		switch {
		case name == "" || len(names) >= maxNames:
			m[d] = nil
		case !known:
			m[d] = map[string]struct{}{name: {}}
		case names != nil:
			names[name] = struct{}{}
		}
		if known {
			return
		}
	}
}

func (m marks) has(d *Dir, name string) bool {
	names, known := m[d]
	_, named := names[name]
	return named || (known && names == nil)
}

// New returns a Watcher of nothing yet. If the system refuses, it has stopped already.
func New() *Watcher {
	w := &Watcher{byID: map[int32]*Dir{}, next: newHints(), open: map[entry]int{}}
	w.top.watcher = w
	if w.source, w.err = openSource(); w.err != nil {
		return w
	}
	source := w.source
	w.draining.Go(func() {
		for source.wait() {
			time.Sleep(drainPause)
			w.Drain()
		}
	})
	return w
}

// Top returns the Dir under which the roots are entered, each by its path.
func (w *Watcher) Top() *Dir { return &w.top }

// Drain takes in the event of every change that has been made so far.
func (w *Watcher) Drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drain()
}

func (w *Watcher) drain() {
	if w.source == nil {
		w.next.lost = true
		return
	}
	complete := w.source.drain(func(e event) {
		switch {
		case e.opened:
			w.open[e.entry]++
		case e.closed && w.open[e.entry] > 1:
			w.open[e.entry]--
		case e.closed, e.removed:
			delete(w.open, e.entry)
		}
		if d := w.byID[e.id]; d != nil && e.changed {
			w.next.events.add(d, e.name)
		}
	})
	w.next.lost = w.next.lost || !complete
}

// Begin starts a read, and reports whether its hints cover all the time since the last one began.
func (w *Watcher) Begin() (complete bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drain()
	// A close that was lost would leave its file open for ever.
	if len(w.open) > maxOpen {
		clear(w.open)
		w.next.lost = true
	}
	for file := range w.open {
		if d := w.byID[file.id]; d != nil {
			w.next.events.add(d, file.name)
		}
	}
	w.read++
	w.current, w.next = w.next, newHints()
	return !w.current.lost
}

// Pending returns the paths below a root that have had an event since the last read began, and whether those are all.
func (w *Watcher) Pending(root string) (paths []string, complete bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drain()
	var visit func(d *Dir, dir string)
	visit = func(d *Dir, dir string) {
		names, marked := w.next.events[d]
		if marked && names == nil {
			paths = append(paths, path.Clean(dir))
		}
		for name := range names {
			if _, leads := w.next.events[d.subdirs[name]]; leads {
				visit(d.subdirs[name], path.Join(dir, name))
			} else {
				paths = append(paths, path.Join(dir, name))
			}
		}
	}
	visit(w.top.subdirs[root], "")
	return paths, !w.next.lost
}

// Stop gives back every watch, for good. From then on no read's hints are complete.
func (w *Watcher) Stop(why error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stop(why)
}

func (w *Watcher) stop(why error) {
	if w.source != nil {
		w.source.close()
		w.source, w.err, w.byID, w.top.subdirs, w.next.lost = nil, why, nil, nil, true
	}
}

// Err returns why the Watcher has stopped, or nil.
func (w *Watcher) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// Close stops the Watcher, and waits for its goroutine.
func (w *Watcher) Close() {
	w.Stop(nil)
	w.draining.Wait()
}
