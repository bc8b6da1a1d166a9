package watch

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"agent-sidecar/checkpoint/internal/dirfd"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func enter(t *testing.T, parent *Dir, name, path string) *Dir {
	dir, err := dirfd.Open(path)
	check(t, err)
	defer dir.Close()
	return parent.Enter(name, dir)
}

func newWatcher(t *testing.T) (w *Watcher, root *Dir, path string) {
	w, path = New(), t.TempDir()
	t.Cleanup(w.Close)
	check(t, w.Err())
	w.Begin()
	return w, enter(t, w.Top(), path, path), path
}

func TestAnOverflowOfTheQueueLeavesOneReadWithoutHints(t *testing.T) {
	w, _, path := newWatcher(t)
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	check(t, err)
	var queue int
	_, err = fmt.Sscan(string(text), &queue)
	check(t, err)
	check(t, os.WriteFile(path+"/0", nil, 0o644))
	check(t, os.WriteFile(path+"/1", nil, 0o644))

	w.mu.Lock() // as if the process were frozen
	for i := 0; i <= queue && err == nil; i++ {
		err = os.Chmod(fmt.Sprint(path, "/", i%2), 0o600) // The kernel would merge one file's events.
	}
	w.mu.Unlock()
	check(t, err)
	if first, second := w.Begin(), w.Begin(); first || !second {
		t.Errorf("the next reads' hints are complete: %v and %v, want false and true", first, second)
	}
}

func TestManyNamesCountAsTheWholeDirectory(t *testing.T) {
	w, root, path := newWatcher(t)
	for i := range maxNames + 1 {
		check(t, os.WriteFile(fmt.Sprint(path, "/", i), nil, 0o644))
	}
	if !w.Begin() || !root.Hinted("any other") {
		t.Error("not all of the directory is hinted")
	}
}

func TestADirectoryThatIsMovedAwayGivesItsWatchesBack(t *testing.T) {
	w, root, path := newWatcher(t)
	wantWatches := func(want int) {
		t.Helper()
		info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", w.source.fd))
		check(t, err)
		if got := strings.Count(string(info), "inotify wd:"); got != want {
			t.Errorf("the kernel has %d watches, want %d", got, want)
		}
	}
	check(t, os.MkdirAll(path+"/a/b", 0o755))
	enter(t, enter(t, root, "a", path+"/a"), "b", path+"/a/b")
	wantWatches(3)
	check(t, os.Rename(path+"/a", t.TempDir()+"/a"))
	w.Begin()
	root.Leave(false)
	wantWatches(1)
}
