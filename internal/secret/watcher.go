package secret

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// maxWait is how long an agent waits for a look at a slow disk.
	maxWait = 2 * time.Second
	// A look lists this many directories, the nearest to the root, but none twice that has over
	// maxEntries. So its cost does not grow with the workspace. Sweeps search the rest.
	maxDirs, maxEntries = 2000, 5000
	// sweepPause is how many times its own length passes between two sweeps.
	sweepPause = 100
	// A file system's clock may tick this slowly, so a newer time does not show that nothing has changed since.
	coarseClock = 2 * time.Second
)

// A Watcher is a [Set] that follows a workspace's secret files, whether checkpoints save them or not.
// The zero value watches nothing. It is safe for concurrent use.
type Watcher struct {
	Set
	// Workspace is the directory to search. MarksFile is where another process may [WriteMarks].
	Workspace, MarksFile string

	turns sync.Mutex
	// looked is closed when the latest look is over. queued is set until that look begins.
	looked chan struct{}
	queued bool
	// swept holds the files that the last sweep found. No sweep begins before nextSweep.
	swept     []string
	sweeping  bool
	nextSweep time.Time

	// Only one look at a time uses these.
	dirs  map[string]listing
	files map[string]stamp
}

// A stamp tells that a file or directory has not changed. The zero value tells nothing.
type stamp struct{ size, modified int64 }

// A listing is what a directory holds that is worth a look.
type listing struct {
	stamp
	dirs, files []string
	large       bool
}

// Look begins to read the secret files that are new or changed. It does not block.
// Call it when a model request arrives: the answer can quote nothing newer.
func (w *Watcher) Look() {
	w.turns.Lock()
	defer w.turns.Unlock()
	if w.queued || w.Workspace == "" {
		return
	}
	previous, done := w.looked, make(chan struct{})
	w.looked, w.queued = done, true
	go func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		w.turns.Lock()
		w.queued = false
		w.turns.Unlock()
		w.look()
	}()
}

// Wait returns when the looks that have been asked for are over, or have taken too long.
func (w *Watcher) Wait(ctx context.Context) {
	w.turns.Lock()
	looked := w.looked
	w.turns.Unlock()
	if looked != nil {
		select {
		case <-looked:
		case <-ctx.Done():
		case <-time.After(maxWait):
		}
	}
}

func (w *Watcher) look() {
	dirs, files := make(map[string]listing, len(w.dirs)), make(map[string]stamp, len(w.files))
	read := func(file string, add func(content string)) {
		if files[file] = stampOf(file); files[file] != w.files[file] || files[file] == (stamp{}) {
			add(readSmall(file))
		}
	}
	read(w.MarksFile, w.takeMarks)
	var far []string
	for queue := []string{w.Workspace}; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		l := w.dirs[dir]
		if len(dirs) == maxDirs {
			far = append(far, queue...)
			break
		} else if l.large {
			far = append(far, dir)
		} else if now := stampOf(dir); now != l.stamp || now == (stamp{}) {
			l = w.list(dir)
			l.stamp = now
		}
		for _, file := range l.files {
			read(file, w.AddFile)
		}
		dirs[dir], queue = l, append(queue, l.dirs...)
	}
	for _, file := range w.sweepIfDue(far) {
		read(file, w.AddFile)
	}
	w.dirs, w.files = dirs, files
}

// sweepIfDue searches whole trees in the background, and returns the files that the last search found.
func (w *Watcher) sweepIfDue(dirs []string) []string {
	w.turns.Lock()
	defer w.turns.Unlock()
	if began := time.Now(); len(dirs) > 0 && !w.sweeping && !began.Before(w.nextSweep) {
		w.sweeping = true
		go func() {
			var found []string
			for len(dirs) > 0 {
				l := w.list(dirs[len(dirs)-1])
				dirs, found = append(dirs[:len(dirs)-1], l.dirs...), append(found, l.files...)
				for _, file := range l.files {
					w.AddFile(readSmall(file))
				}
			}
			w.turns.Lock()
			defer w.turns.Unlock()
			w.swept, w.sweeping, w.nextSweep = found, false, time.Now().Add(sweepPause*time.Since(began))
		}()
	}
	return w.swept
}

// list leaves out what was installed or built, whose keys are those of other people's tests.
func (w *Watcher) list(dir string) (l listing) {
	entries, _ := os.ReadDir(dir) // what cannot be read holds nothing that we can learn
	if dir != w.Workspace && slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "CACHEDIR.TAG" || e.Name() == "pyvenv.cfg" }) {
		return l
	}
	l.large = len(entries) > maxEntries
	within := strings.TrimPrefix(dir, w.Workspace)
	for _, e := range entries {
		switch name := e.Name(); {
		case e.IsDir() && name != ".git" && name != "node_modules" && name != "site-packages":
			l.dirs = append(l.dirs, filepath.Join(dir, name))
		case !e.IsDir() && HoldsSecrets(within+"/"+name):
			l.files = append(l.files, filepath.Join(dir, name))
		}
	}
	return l
}

func stampOf(file string) stamp {
	info, err := os.Stat(file)
	if err != nil || time.Since(info.ModTime()).Abs() < coarseClock {
		return stamp{}
	}
	return stamp{info.Size(), info.ModTime().UnixNano()}
}

// readSmall returns "" for all but a regular file that is not too large.
func readSmall(name string) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || info.Size() > MaxFile {
		return ""
	}
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // it may be a pipe by now
	if err != nil {
		return ""
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, MaxFile))
	return string(content)
}

// WriteMarks tells a [Watcher] in another process of the secrets in an environment and a command line.
func WriteMarks(file string, environ, argv []string) error {
	var s Set
	s.AddEnviron(environ)
	s.Command(argv)
	var lines []byte
	for _, mark := range s.NewMarks() {
		lines = append(append(lines, mark...), '\n')
	}
	return os.WriteFile(file, lines, 0o644) // the sidecar may be another user
}

func (s *Set) takeMarks(lines string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for line := range strings.FieldsSeq(lines) {
		if mark := Mark(strings.Clone(line)); s.insertMark(mark) {
			s.fresh = append(s.fresh, mark)
		}
	}
}
