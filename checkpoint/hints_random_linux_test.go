package checkpoint_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-sidecar/checkpoint"
)

func TestHintedAndFullReadsGiveTheSameTree(t *testing.T) {
	seeds := uint64(6)
	if testing.Short() {
		seeds = 2
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			testRandomChanges(t, seed)
		})
	}
}

func testRandomChanges(t *testing.T, seed uint64) {
	const steps = 120
	f := newFixture(t, manyFiles())
	m := &meddler{t: t, Rand: rand.New(rand.NewPCG(seed, 1)), workspace: f.opts.Workspace, home: workDir(t), outside: workDir(t)}
	runGit(t, m.workspace, "init", "-q")
	f.write(files{".git/info/exclude": ""})
	f.opts.ExtraRoots, f.opts.GitIgnore = []string{m.home}, seed%2 == 0
	f.opts.Exclude, f.opts.Include = []string{"*.tmp", "build/"}, []string{"d0/**/keep"}
	other := newFixture(t, nil)
	other.opts, other.opts.StateDir = f.opts, t.TempDir()
	full, hinted := other.saver(), f.hintedSaver()

	shortened := 0
	for step := range steps {
		opts := checkpoint.ReadOptions{Trigger: checkpoint.TriggerStep}
		for range 1 + m.IntN(5) {
			m.change()
		}
		switch m.IntN(16) {
		case 0:
			opts.Trigger = checkpoint.TriggerTimer
		case 1, 2:
			opts.Declared = []string{m.newPath(), m.existing(true), m.existing(false)}[m.IntN(3):][:1]
		case 3:
			// Last in its step: a name that comes and goes between two reads leaves no trace.
			_ = os.Link(m.existing(false), f.path(fmt.Sprint("link", step)))
		}
		if m.IntN(4) > 0 {
			letStampsSettle() // or else the next read looks again, whatever the events say
		}
		got, want := must(hinted.Read(t.Context(), opts)), must(full.Read(t.Context(), opts))
		wantEqual(t, fmt.Sprint("the differences at step ", step), got.ChangesTo(want), nil)
		wantEqual(t, "the contents", got.Result.Contents, want.Counted())
		wantEqual(t, "missed", got.Result.Hints.FirstMissed, nil)
		if got.Result.Hints.Examined < want.Result.Hints.Examined/4 {
			shortened++
		}
		if full.Release(want); m.IntN(2) == 0 {
			f.commit(hinted, got)
		} else {
			hinted.Release(got)
		}
	}
	// Timers, links and changed rules rightly make many reads full ones, which prove nothing here.
	if shortened < steps/3 {
		t.Errorf("only %d of %d reads passed over most of the tree", shortened, steps)
	}
	f.wantWholeStore()
}

// A meddler changes a workspace and an extra root at random. Many a change
// cannot be made, such as moving a directory into itself, and is passed over.
type meddler struct {
	*rand.Rand
	t                        *testing.T
	workspace, home, outside string
}

// existing returns a directory or a regular file.
func (m *meddler) existing(dir bool) string {
	var paths []string
	for _, root := range []string{m.workspace, m.home} {
		check(m.t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == ".git" {
				return fs.SkipDir
			} else if err == nil && (dir && entry.IsDir() || !dir && entry.Type().IsRegular()) {
				paths = append(paths, path)
			}
			return err
		}))
	}
	return paths[m.IntN(len(paths))]
}

// movable returns anything but a root.
func (m *meddler) movable() string {
	if path := m.existing(m.IntN(2) == 0); path != m.workspace && path != m.home {
		return path
	}
	return m.existing(false)
}

func (m *meddler) pick(words ...string) string { return words[m.IntN(len(words))] }

func (m *meddler) newPath() string {
	return m.existing(true) + "/" + m.pick("a", "b", "c", "x.log", "x.tmp", "build", "keep", "out", ".netrc", "db", "db-wal")
}

// write never follows a link, nor opens a pipe.
func (m *meddler) write(path string, flags int, text string) {
	if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW|syscall.O_NONBLOCK|flags, 0o644); err == nil {
		_, _ = file.WriteString(text)
		// Some stay open, so that the write is their only event.
		if m.t.Cleanup(func() { _ = file.Close() }); m.IntN(8) > 0 {
			_ = file.Close()
		}
	}
}

func (m *meddler) change() {
	text, file, dir := noise(m.Uint64(), 512*m.IntN(3)+m.IntN(2)), m.existing(false), m.existing(true)
	info := must(os.Stat(file))
	switch m.IntN(20) {
	case 0, 1:
		m.write(m.newPath(), os.O_TRUNC, text)
	case 2:
		m.write(file, os.O_APPEND, text)
	case 3: // with the size and the time that it had
		m.write(file, 0, noise(m.Uint64(), int(min(info.Size(), 100))))
		check(m.t, os.Chtimes(file, time.Time{}, info.ModTime()))
	case 4:
		check(m.t, os.Truncate(file, []int64{0, 7, 3 << 20}[m.IntN(3)]))
	case 5:
		check(m.t, os.Chmod(m.pick(file, dir), 0o700|fs.FileMode(m.IntN(0o100))))
	case 6:
		check(m.t, os.Chtimes(m.pick(file, dir), time.Time{}, time.Unix(m.Int64N(1e9), 0)))
	case 7:
		if path := m.newPath(); os.Mkdir(path, 0o755) == nil {
			writeTree(m.t, path, files{"a/b/keep": text, "x.log": text})
		}
	case 8, 9:
		_ = os.Rename(m.movable(), m.pick(m.newPath(), file))
	case 10:
		_ = unix.Renameat2(unix.AT_FDCWD, m.movable(), unix.AT_FDCWD, m.movable(), unix.RENAME_EXCHANGE)
	case 11: // out of sight, where it changes, and perhaps back
		path, away := m.movable(), m.outside+"/"+m.pick("1", "2")
		if os.Rename(away, m.newPath()) != nil && os.Rename(path, away) == nil {
			m.write(away+"/made-outside", os.O_APPEND, text)
			if m.IntN(2) == 0 {
				check(m.t, os.Rename(away, path))
			}
		}
	case 12: // and perhaps another in its place
		if path := m.movable(); strings.Count(path[len(m.workspace):], "/") > 1 && os.RemoveAll(path) == nil && m.IntN(2) == 0 {
			writeTree(m.t, path, files{"a": text})
		}
	case 13:
		_ = os.Symlink(m.pick("nowhere", "elsewhere"), m.newPath())
	case 14:
		_ = syscall.Mkfifo(m.newPath(), 0o644)
	case 15:
		if info.Size() > 0 {
			mapped, unmap := mapFile(m.t, file)
			mapped[0]++
			unmap()
		}
	case 16:
		if os.Remove(dir+"/CACHEDIR.TAG") != nil {
			m.write(dir+"/CACHEDIR.TAG", 0, "Signature: 8a477f597d28d172789f06886806bc55")
		}
	case 17, 18:
		m.write(m.pick(dir+"/.gitignore", m.workspace+"/.gitignore", m.workspace+"/.git/info/exclude"), os.O_TRUNC,
			m.pick("", "*.log\n", "a/\n", "!*.log\n", "e1*/\nout\n", "d2\n*-wal\n"))
	case 19:
		m.git(file, dir)
	}
}

func (m *meddler) git(file, dir string) {
	top := filepath.Dir(file)
	for strings.HasPrefix(top, m.workspace+"/") {
		if _, err := os.Stat(top + "/.git"); err == nil {
			break
		}
		top = filepath.Dir(top)
	}
	switch {
	case m.IntN(3) == 0:
		runGit(m.t, dir, "init", "-q")
	case strings.HasPrefix(top, m.workspace):
		runGit(m.t, top, "update-index", "--add", "--replace", "--info-only", file[len(top)+1:])
	}
}
