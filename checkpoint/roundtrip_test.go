package checkpoint_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
)

func awkwardWorkspace(t *testing.T) *fixture {
	f := newFixture(t, files{
		"main.go": "package main\n", "copy.go": "package main\n", "empty": "", "hollow/dir/": "",
		"big.bin": noise(1, 3<<20), "zeros": strings.Repeat("\x00", 2<<20+1), "run.sh": "#!/bin/sh\n",
		"sealed/secret": "s", "shared/": "", "old": "1969", "future": "2300",
		"link": "-> main.go", "dangling": "-> /no/such/place", "loop": "-> loop", "up": "-> ..",
		"new\nline": "n", "sub/ -x /y": "s", "\x1b[31m": "e", "é": "composed", `back\slash`: "b", strings.Repeat("n", 255): "long",
	})
	// Some file systems take only UTF-8.
	_ = os.WriteFile(f.path("caf\xe9\xff"), []byte("latin"), 0o644)
	for name, mode := range map[string]fs.FileMode{
		"run.sh": 0o751, "sealed/secret": 0o400, "sealed": 0o500, "big.bin": 0o444, "shared": 0o777 | fs.ModeSticky, "empty": 0o666,
	} {
		check(t, os.Chmod(f.path(name), mode))
	}
	check(t, os.Chtimes(f.path("old"), time.Time{}, time.Unix(-86400, 123456789)))
	check(t, os.Chtimes(f.path("future"), time.Time{}, time.Date(2200, 1, 1, 0, 0, 0, 1, time.UTC)))
	return f
}

func TestAWorkspaceThatIsNoRepositoryComesBackExactly(t *testing.T) {
	f := awkwardWorkspace(t)
	read, uploaded := f.save()
	f.wantGeneration(1, f.tree())
	wantEqual(t, "files", read.Files, int64(len(leafPaths(t, f.opts.Workspace))))
	wantEqual(t, "the generation", must(f.run.Generation(t.Context(), 0)), uploaded.Generation)
	f.wantWholeStore()
}

func TestWriteSaveRestoreThreeTimesOver(t *testing.T) {
	f := newFixture(t, nil)
	var trees []files
	for round := range 3 {
		f.write(files{"log": strings.Repeat("line\n", round+1), fmt.Sprint("dir/file", round): noise(uint64(round), 5000)})
		letStampsSettle()
		f.save()
		trees = append(trees, f.tree())

		f = f.otherPod(nil)
		_, err := f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: f.opts.Workspace, StateDir: f.opts.StateDir, Sync: round == 0})
		check(t, err)
		if read, uploaded := f.save(); read.FilesRead != 0 || !uploaded.Unchanged {
			t.Errorf("the first save after a restore read %d files, and gave %+v", read.FilesRead, uploaded)
		}
	}
	for i, tree := range trees {
		f.wantGeneration(uint64(i+1), tree)
	}
}

func TestAnEmptyWorkspaceIsAGenerationToo(t *testing.T) {
	f := newFixture(t, files{"lost+found/": ""})
	f.save()
	f.wantGeneration(1, files{})
	f.wantWholeStore()
}

func TestExportHoldsTheSameTree(t *testing.T) {
	f := awkwardWorkspace(t)
	f.save()
	var out bytes.Buffer
	must(f.run.Export(t.Context(), 0, &out, nil))

	decompressed := must(zstd.NewReader(&out))
	defer decompressed.Close()
	got := files{}
	for archive := tar.NewReader(decompressed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		content := header.Linkname
		if header.Typeflag == tar.TypeReg {
			content = fmt.Sprintf("%.8x", sha256.Sum256(must(io.ReadAll(archive))))
		}
		got[strings.TrimSuffix(header.Name, "/")] = fmt.Sprint(header.FileInfo().Mode(), " ", header.ModTime.UTC(), " ", content)
	}
	wantEqual(t, "the archive", got, f.tree())
}

func TestDiff(t *testing.T) {
	f := newFixture(t, files{"same/a": "a", "edit": "1", "gone/a": "a", "mode": "m", "time": "t", "turns": "f", "link": "-> a"})
	f.save()
	for _, name := range []string{"gone", "turns", "link"} {
		check(t, os.RemoveAll(f.path(name)))
	}
	f.write(files{"edit": "2", "turns/b": "b", "link": "-> b", ".netrc": "secret"})
	check(t, os.Chmod(f.path("mode"), 0o700))
	check(t, os.Chtimes(f.path("time"), time.Time{}, time.Unix(5, 0)))
	f.save()
	wantEqual(t, "changes", must(f.run.Diff(t.Context(), 1, 2)), []checkpoint.Change{
		{"edit", "modified", "file"}, {"gone", "removed", "dir"}, {"gone/a", "removed", "file"},
		{"link", "modified", "symlink"}, {"mode", "mode", "file"}, {"time", "time", "file"},
		{"turns", "removed", "file"}, {"turns", "added", "dir"}, {"turns/b", "added", "file"},
	})
}

// editAtRandom makes one change of the kinds that an agent's tools make.
func editAtRandom(f *fixture, random *rand.Rand) {
	paths := slices.Sorted(maps.Keys(f.tree()))
	old, oldInfo, dir := "", fs.FileInfo(nil), f.opts.Workspace
	if len(paths) > 0 {
		old = f.path(paths[random.IntN(len(paths))])
		if oldInfo, dir = must(os.Lstat(old)), filepath.Dir(old); oldInfo.IsDir() {
			dir = old
		}
	}
	fresh := filepath.Join(dir, []string{"a", "b", "a.b", "a b", "a-", "Z", "ü", "\n", ".x"}[random.IntN(9)])
	// Few seeds and sizes, so that old content comes back.
	content := []byte(noise(random.Uint64N(6), []int{0, 1, 100, 100, 5000, 5000, 70_000, 500_000}[random.IntN(8)]))
	isFile := oldInfo != nil && oldInfo.Mode().IsRegular()
	_, err := os.Lstat(fresh)
	isFree := err != nil

	// An edit that the tree does not allow fails, and changes nothing.
	switch choice := random.IntN(12); {
	case choice == 0 && old != "":
		_ = os.RemoveAll(old)
	case choice == 1 && old != "":
		_ = os.Rename(old, filepath.Join(f.opts.Workspace, filepath.Base(fresh)))
	case choice == 2:
		_ = os.Symlink([]string{"a", "../b", "/nowhere"}[random.IntN(3)], fresh)
	case choice <= 4:
		_ = os.Mkdir(fresh, 0o700|fs.FileMode(random.IntN(0o100)))
	case choice == 5 && isFile:
		_ = os.Chmod(old, 0o600|fs.FileMode(random.IntN(0o200)))
	case choice == 6 && isFile:
		data := must(os.ReadFile(old))
		_ = os.WriteFile(old, slices.Insert(data, random.IntN(len(data)+1), content[:min(len(content), 100)]...), 0)
	case choice == 7 && isFile:
		// The same size and the same mtime: only the ctime tells.
		_ = os.WriteFile(old, []byte(noise(random.Uint64(), int(oldInfo.Size()))), 0)
		_ = os.Chtimes(old, time.Time{}, oldInfo.ModTime())
	case choice == 8 && isFile:
		_ = os.Link(old, fresh)
	case isFree:
		_ = os.WriteFile(fresh, content, 0o644)
	case isFile:
		_ = os.WriteFile(old, content, 0)
	}
}

// checkRandomHistory edits, saves, restarts, moves to new pods and prunes at
// random. Every generation that remains must hold the tree that was read.
func checkRandomHistory(f *fixture, seed uint64, steps int) {
	t, ctx, random := f.t, f.t.Context(), rand.New(rand.NewPCG(seed, 0))
	generations, reads := map[uint64]files{}, map[*checkpoint.Snapshot]files{}
	var waiting []*checkpoint.Snapshot
	saver := f.saver()
	upload := func() {
		for _, snap := range waiting {
			uploaded, err := saver.Commit(ctx, snap)
			if saver.Release(snap); errors.Is(err, checkpoint.ErrStale) {
				continue
			}
			check(t, err)
			if number := uploaded.Generation.Number; uploaded.Unchanged {
				wantEqual(t, "an unchanged tree", reads[snap], generations[number])
			} else {
				generations[number] = reads[snap]
			}
		}
		waiting = nil
	}
	for range steps {
		for range random.IntN(6) {
			editAtRandom(f, random)
		}
		if random.IntN(4) == 0 {
			letStampsSettle()
		}
		read, err := saver.Read(ctx, checkpoint.ReadOptions{Quiet: func() bool { return random.IntN(4) > 0 }})
		check(t, err)
		if len(waiting) > 0 && random.IntN(2) == 0 {
			saver.Release(waiting[0])
			waiting = waiting[1:]
		}
		waiting, reads[read] = append(waiting, read), f.tree()
		if random.IntN(4) > 0 {
			upload()
		}
		switch choice := random.IntN(24); {
		case len(generations) == 0:
		case choice == 0:
			check(t, saver.Close())
			saver, waiting = f.saver(), nil
		case choice == 1:
			f = f.otherPod(nil)
			start := must(f.run.StartingGeneration(ctx)).Number
			must(f.run.Restore(ctx, checkpoint.RestoreOptions{Workspace: f.opts.Workspace, StateDir: f.opts.StateDir, Generation: start}))
			wantEqual(t, "the new pod's workspace", f.tree(), generations[start])
			saver, waiting = f.saver(), nil
		case choice < 6:
			f.ageMarks()
			f.prune(maintain.PruneOptions{Retention: maintain.Retention{KeepLast: 1 + random.IntN(12)}})
			f.wantWholeStore()
		}
	}
	upload()
	for _, g := range must(f.run.Generations(ctx)) {
		f.wantGeneration(g.Number, generations[g.Number])
	}
}

func TestRandomTreesAndEditsOverManyGenerations(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			checkRandomHistory(newFixture(t, nil), seed, 50)
		})
	}
}
