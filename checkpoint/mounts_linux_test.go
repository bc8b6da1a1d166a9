//go:build interop

package checkpoint_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
)

// inOwnMounts reports whether the test has a mount namespace to itself. If not,
// it has just run the test in one.
func inOwnMounts(t *testing.T) bool {
	if len(childArgs()) > 0 {
		return true
	}
	child := inChild(t, "mounts")
	child.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		child.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		child.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		child.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if output, err := child.Output(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

// smallDisk returns a directory on a file system of its own, and a way to resize that.
func smallDisk(t *testing.T) (dir string, resize func(spare int64)) {
	dir = t.TempDir()
	check(t, syscall.Mount("none", dir, "tmpfs", 0, "size=64m"))
	t.Cleanup(func() { check(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir, func(spare int64) {
		var stat syscall.Statfs_t
		check(t, syscall.Statfs(dir, &stat))
		size := int64(stat.Blocks-stat.Bfree)*stat.Bsize + spare
		check(t, syscall.Mount("none", dir, "tmpfs", syscall.MS_REMOUNT, fmt.Sprint("size=", max(size, 1))))
	}
}

func TestAFullDisk(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	for _, full := range []string{"store", "target"} {
		t.Run(full, func(t *testing.T) {
			dirs := map[string]string{"store": t.TempDir(), "state": t.TempDir(), "target": workDir(t)}
			var resize func(int64)
			dirs[full], resize = smallDisk(t)
			f := newFixtureAt(t, dirs["store"], files{"a": "old"})
			f.opts.StateDir = dirs["state"]
			saver := f.saver()
			f.step(saver)
			old := f.tree()
			f.write(files{"a": "new", "big": noise(1, 300_000), "small": noise(2, 9000)})

			// The disk gains a page at a time, so it fills at every point on the way.
			failures := 0
			for spare := int64(0); ; spare += 4096 {
				resize(spare)
				_, _, err := saver.Save(t.Context(), checkpoint.ReadOptions{})
				if err != nil {
					f.wantGeneration(0, old)
				} else if _, err = f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: dirs["target"]}); err == nil {
					break
				}
				wantErrorOf(t, err, syscall.ENOSPC)
				f.wantWholeStore()
				failures++
			}
			if failures < 10 {
				t.Errorf("the disk was full only %d times", failures)
			}
			wantEqual(t, "the target", readTree(t, dirs["target"]), f.tree())
		})
	}
}

func TestAFullDiskForTheStateSendsWorkStraightToTheStore(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	for _, spare := range []int64{0, 2 << 20} {
		f := newFixture(t, nil)
		var resize func(int64)
		f.opts.StateDir, resize = smallDisk(t)
		writeTree(t, f.opts.StateDir, files{"filler": "x"})
		resize(spare)
		for range 2 {
			check(t, f.run.Claim(t.Context(), f.opts.StateDir))
		}
		wantEqual(t, "claims", len(f.names(repo.Claims)), 1)
		saver := f.saver()
		for step, size := range []int{10, 10 << 20, 10} {
			f.write(files{"data": noise(uint64(step), size)})
			letStampsSettle()
			f.step(saver)
			f.wantGeneration(0, f.tree())
		}
		check(t, saver.Close())
	}
}

func TestAWorkspaceThatIsMountedReadOnly(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	f := newFixture(t, nil)
	f.opts.Workspace, _ = smallDisk(t)
	f.opts.GitIgnore = true
	f.write(files{"a": "a", "sub/b": "b"})
	runGit(t, f.path("sub"), "init", "-q")
	runGit(t, f.opts.Workspace, "init", "-q")
	check(t, syscall.Mount("none", f.opts.Workspace, "tmpfs", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	f.save()
	f.wantGeneration(1, f.tree())
}

func TestMappedWritesOnOtherFileSystems(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	t.Run("tmpfs", func(t *testing.T) {
		dir, _ := smallDisk(t)
		testMappedWrites(t, dir)
	})
	t.Run("overlay", func(t *testing.T) {
		// Overlays do not stack, and the temporary directory may lie on one.
		layers, _ := smallDisk(t)
		dir := t.TempDir()
		writeTree(t, layers, files{"lower/": "", "upper/": "", "work/": ""})
		check(t, syscall.Mount("none", dir, "overlay", 0, fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", layers)))
		defer func() { check(t, syscall.Unmount(dir, syscall.MNT_DETACH)) }()
		testMappedWrites(t, dir)
	})
}

func TestHintsAndMounts(t *testing.T) {
	if !inOwnMounts(t) {
		return
	}
	mount := func(t *testing.T, source, target, kind string, flags uintptr) {
		check(t, syscall.Mount(source, target, kind, flags, ""))
		t.Cleanup(func() { check(t, syscall.Unmount(target, syscall.MNT_DETACH)) })
	}
	// Ramfs does send events, but stands in for those that are not known to.
	t.Run("an unknown file system", func(t *testing.T) {
		f := newFixture(t, nil)
		mount(t, "none", f.opts.Workspace, "ramfs", 0)
		f.opts.ChangeHints = true
		s := f.saver()
		wantErrorOf(t, f.wantStep(s, false).Stopped, nil, "file system")
		check(t, f.wantStep(s, false).Stopped)
	})
	t.Run("one that is mounted inside", func(t *testing.T) {
		f := newFixture(t, manyFiles())
		s := f.hintedSaver()
		mount(t, "none", f.path("d1/e5"), "ramfs", 0)
		f.write(files{"d1/e5/a": "a", "d1/e5/sub/b": "b"})
		f.wantStep(s, false)
		wantEqual(t, "paths examined", f.wantStep(s, true).Examined, 5)
	})
	t.Run("a directory under two paths", func(t *testing.T) {
		f := newFixture(t, manyFiles())
		mount(t, f.path("d0"), f.path("d1"), "", syscall.MS_BIND)
		s := f.hintedSaver()
		for i := range 4 {
			f.write(files{"d0/e1/f10": fmt.Sprint("edit ", i)})
			f.wantStep(s, true)
		}
	})
	for _, when := range []string{"before", "after"} {
		t.Run("a file that is mounted "+when+" the first read", func(t *testing.T) {
			const name = `a dir/mounted \ file`
			f, outside := newFixture(t, files{name: ""}), workDir(t)
			writeTree(t, outside, files{"source": "old"})
			var s *checkpoint.Saver
			if when == "after" {
				s = f.hintedSaver()
			}
			mount(t, outside+"/source", f.path(name), "", syscall.MS_BIND)
			if when == "after" {
				f.wantStep(s, false)
			} else {
				s = f.hintedSaver()
			}
			for _, path := range []string{f.path(name), outside + "/source"} {
				f.wantStep(s, true)
				check(t, os.WriteFile(path, []byte(path), 0o644))
				f.wantStep(s, true)
			}
		})
	}
	t.Run("a mapping that comes and goes on tmpfs", func(t *testing.T) {
		f := newFixture(t, nil)
		f.opts.Workspace, _ = smallDisk(t)
		f.write(files{"data": "some text"})
		s := f.hintedSaver()
		mapped, unmap := mapFile(t, f.path("data"))
		mapped[0] = mapped[1] // After a read, the write has no fault to change the file's time.
		unmap()
		f.wantStep(s, true)
	})
	t.Run("an overlay", func(t *testing.T) {
		layers, _ := smallDisk(t)
		writeTree(t, layers, files{"lower/sub/a": "a", "lower/sub/b": "b", "upper/": "", "work/": ""})
		f := newFixture(t, nil)
		check(t, syscall.Mount("none", f.opts.Workspace, "overlay", 0, fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", layers)))
		defer func() { check(t, syscall.Unmount(f.opts.Workspace, syscall.MNT_DETACH)) }()
		s := f.hintedSaver()
		for _, name := range []string{"sub/a", "sub/b"} {
			f.write(files{name: "copied up"})
			f.wantStep(s, true)
		}
	})
	t.Run("too few watches", func(t *testing.T) {
		// Only this process sees the lower limit.
		limit := t.TempDir()
		writeTree(t, limit, files{"max": "60\n"})
		mount(t, limit+"/max", "/proc/sys/fs/inotify/max_user_watches", "", syscall.MS_BIND)
		f := newFixture(t, manyFiles())
		s := f.hintedSaver()
		for i := range 10 {
			f.write(files{fmt.Sprintf("d0/new%d/a", i): "a"})
		}
		wantErrorOf(t, f.wantStep(s, true).Stopped, nil, "over 30 directories", "max_user_watches")
		f.write(files{"d3/e19/f199": "edited"})
		f.wantStep(s, false)
	})
}
