package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"agent-sidecar/checkpoint"
)

func TestRestoreRefusesATargetThatHoldsFiles(t *testing.T) {
	f := newFixture(t, files{"a": "saved"})
	f.save()
	target := f.otherPod(files{"a": "mine"})
	before := target.tree()
	_, err := f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: target.opts.Workspace})
	wantErrorOf(t, err, checkpoint.ErrNotEmpty, target.opts.Workspace)
	wantEqual(t, "the target", target.tree(), before)

	volume := f.otherPod(files{"lost+found/": ""}).opts.Workspace
	for _, dir := range []string{volume, filepath.Join(workDir(t), "not/there/yet")} {
		wantEqual(t, "the state", must(checkpoint.InspectWorkspace(dir)), checkpoint.WorkspaceEmpty)
		must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: dir}))
		wantEqual(t, "the state", must(checkpoint.InspectWorkspace(dir)), checkpoint.WorkspaceFilled)
	}
}

func TestOverwriteReplacesSavedPathsAndDeletesNothingElse(t *testing.T) {
	asOrdinaryUser(t)
	f := newFixture(t, files{
		"same": "same", "differs": "saved", "big": noise(1, 2<<20), "dir/a": "a", "linked": "saved", "via": "saved",
		"hollow": "saved", "link": "-> same", "sealed/a": "saved",
	})
	check(t, os.Chmod(f.path("sealed"), 0o555))
	f.save()

	outside := workDir(t)
	writeTree(t, outside, files{"file": "saved"})
	target := f.otherPod(files{
		"same": "same", "differs": "other", "big": noise(2, 2<<20), "mine": "mine", "sealed/mine": "mine",
		"dir": "-> " + outside, "via": "-> " + outside + "/file", "hollow/": "", "link": "was a file",
	})
	check(t, os.Link(outside+"/file", target.path("linked")))
	check(t, os.Chmod(target.path("sealed"), 0o500))
	want, before := f.tree(), readTree(t, outside)
	want["mine"], want["sealed/mine"] = target.tree()["mine"], target.tree()["sealed/mine"]

	must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: target.opts.Workspace, Overwrite: true}))
	wantEqual(t, "the target", target.tree(), want)
	wantEqual(t, "what is outside", readTree(t, outside), before)

	blocked := f.otherPod(files{"differs/mine": "mine"})
	_, err := f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: blocked.opts.Workspace, Overwrite: true})
	wantErrorOf(t, err, nil, "differs", "in the way")
	wantEqual(t, "the target's files", leafPaths(t, blocked.opts.Workspace), []string{"differs/mine"})
}

func TestRestoreSomePaths(t *testing.T) {
	f := newFixture(t, files{"a/b/c": "c", "a/b/d": "d", "a/e": "e", "f/g": "g", "f/h": "h", ".netrc": "s"})
	f.save()
	dir := workDir(t)
	result := must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: dir, Paths: []string{"./a/b/", "a/b/c", dir + "/f/g"}}))
	wantEqual(t, "restored", leafPaths(t, dir), []string{"a/b/c", "a/b/d", "f/g"})
	wantEqual(t, "files", result.Files, 3)

	for path, why := range map[string]string{"a/x": "has no path", "../a": "has no path", "a/e/x": "has no path", ".netrc": "credential"} {
		_, err := f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: workDir(t), Paths: []string{path}})
		wantErrorOf(t, err, checkpoint.ErrNotFound, path, why)
	}
}

func TestWhatIsNotThereIsToldFromWhatCannotBeRead(t *testing.T) {
	f := newFixture(t, files{"a": "a"})
	_, err := f.run.StartingGeneration(t.Context())
	wantErrorOf(t, err, checkpoint.ErrNotFound, `run "run" has no checkpoint`)
	f.save()
	_, err = f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: workDir(t), Generation: 7})
	wantErrorOf(t, err, checkpoint.ErrNotFound, "no generation 7", "newest 1")

	f.backend.intercept(storeIsDown)
	if _, err = f.run.StartingGeneration(t.Context()); err == nil || errors.Is(err, checkpoint.ErrNotFound) {
		t.Errorf("with the store down: %v", err)
	}
}

func TestAnInterruptedRestoreIsFinishedAndNeverSaved(t *testing.T) {
	tree := files{"z/big": noise(99, 12<<20)}
	for i := range 20 {
		tree[fmt.Sprint("dir/", i)] = noise(uint64(i), 100_000)
	}
	f := newFixture(t, tree)
	f.save()
	want := f.tree()
	pod := f.otherPod(nil)
	opts := checkpoint.RestoreOptions{Workspace: pod.opts.Workspace}

	ctx, cancel := context.WithCancel(t.Context())
	_, err := pod.run.Restore(ctx, checkpoint.RestoreOptions{Workspace: opts.Workspace, Progress: func(done, total int64) {
		if done > total/2 {
			cancel()
		}
	}})
	wantErrorOf(t, err, context.Canceled)
	wantEqual(t, "the state", must(checkpoint.InspectWorkspace(opts.Workspace)), checkpoint.WorkspaceInterrupted)
	_, _, err = pod.trySave(checkpoint.ReadOptions{})
	wantErrorOf(t, err, nil, "half restored")

	// What a SIGKILL leaves: a file of the right size, with holes.
	pod.write(files{"z/big": strings.Repeat("\x00", 12<<20)})
	f.write(files{"later": "l"})
	f.save()
	_, err = pod.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: opts.Workspace, Generation: 2})
	wantErrorOf(t, err, checkpoint.ErrNotEmpty, "part of generation 1")

	if result := must(pod.run.Restore(t.Context(), opts)); !result.Resumed || result.Generation.Number != 1 {
		t.Errorf("got %+v", result)
	}
	wantEqual(t, "the workspace", pod.tree(), want)
}

func TestFilesThatAreRightAreNotFetchedAgain(t *testing.T) {
	f := newFixture(t, files{"big": noise(1, 6<<20)})
	f.save()
	ops := f.backend.record()
	must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: f.opts.Workspace, Overwrite: true}))
	wantEqual(t, "reads of packs, for the index and the listing", countOps(ops(), "read runs/run/packs"), 2)
}

func TestASparseFileStaysSparseAndNoFileBecomesSetuid(t *testing.T) {
	f := newFixture(t, files{"disk": "header", "tool": "t"})
	check(t, os.Truncate(f.path("disk"), 32<<20))
	check(t, os.Chmod(f.path("tool"), 0o755|os.ModeSetuid))
	f.save()
	dir := f.restore(0)
	var stat syscall.Stat_t
	check(t, syscall.Stat(dir+"/disk", &stat))
	if stat.Size != 32<<20 || stat.Blocks*512 > 4<<20 {
		t.Errorf("the file has %d bytes, in %d blocks", stat.Size, stat.Blocks)
	}
	wantEqual(t, "the mode", must(os.Stat(dir+"/tool")).Mode(), 0o755)
}
