package checkpoint_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"agent-sidecar/checkpoint"
)

func gitConfigWith(token string) string {
	return "[remote \"origin\"]\n\turl = https://ci:" + token + "@host/app\n[include]\n\tpath = ../auth\n"
}

func (f *fixture) stored(generation uint64, path string) string {
	_, content, err := f.run.NewFileReader().Read(f.t.Context(), generation, path, 1<<20)
	check(f.t, err)
	return string(content)
}

func TestAFileWithoutItsCredentialsDoesNotLookChanged(t *testing.T) {
	for _, hints := range []bool{false, true} {
		f := newFixture(t, files{".git/config": gitConfigWith("TOKEN"), ".git/logs/HEAD": "pull https://TOKEN@host/app\n", "auth": "", "sub/a": ""})
		f.opts.ChangeHints = hints
		letStampsSettle()
		s := f.saver()
		first, _ := f.step(s)
		read, uploaded := f.step(s)
		if !first.Clean || !read.Clean || read.FilesRead != 0 || uploaded.Generation.Number != 1 {
			t.Errorf("first %+v\nthen %+v\nwhich gave %+v", first, read, uploaded)
		}

		f.write(files{"auth": "[http]\n\textraHeader = A: TOKEN\n\tsslVerify\n", "sub/later": "[http]\n\textraHeader = A: TOKEN\n"})
		letStampsSettle()
		f.step(s)
		wantEqual(t, "an included file", f.stored(2, "auth"), "[http]\n\tsslVerify\n")
		f.write(files{".git/config": gitConfigWith("TOKEN") + "\tpath = ../sub/later\n"})
		letStampsSettle()
		f.step(s)
		wantEqual(t, "a file that is included later", f.stored(3, "sub/later"), "")
		read, uploaded = f.step(s)
		if !read.Clean || uploaded.Generation.Number != 3 {
			t.Errorf("%+v gave %+v", read, uploaded)
		}
		if read := must(s.Read(t.Context(), checkpoint.ReadOptions{})).Result; read.Hints.Missed != 0 {
			t.Errorf("a full scan reports %+v", read.Hints)
		}
	}
}

// testdata/git-token was written by 778fe32, from gitConfigWith("STALE") and an included header.
func TestACheckpointOfAnEarlierReleaseWithAStaleToken(t *testing.T) {
	old := func(tree files) *fixture {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS("testdata/git-token")))
		return newFixtureAt(t, dir, tree)
	}
	onDisk := func(f *fixture) string {
		return string(must(os.ReadFile(f.path(".git/config")))) + string(must(os.ReadFile(f.path("auth"))))
	}

	t.Run("gives way to the checkout's", func(t *testing.T) {
		f, checkout := old(nil), t.TempDir()
		writeTree(t, checkout, files{".git/config": "[remote \"origin\"]\n\turl = https://ci:FRESH@host/app\n"})
		must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: f.opts.Workspace, Checkouts: []string{checkout}}))
		wantEqual(t, "the configuration", onDisk(f), gitConfigWith("FRESH"))
	})
	t.Run("is whole with no checkout, and is not stored again", func(t *testing.T) {
		f := old(nil)
		must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: f.opts.Workspace, StateDir: f.opts.StateDir}))
		wantEqual(t, "tokens on disk", strings.Count(onDisk(f), "STALE"), 2)

		edits := checkpoint.Tree{}.EditsTo(must(f.run.Tree(t.Context(), 1)))
		rewind := must(f.run.NewRewind(t.Context(), f.opts, slices.DeleteFunc(edits, func(e checkpoint.Edit) bool { return e.Path == "auth" })))
		defer rewind.Close()
		wantEqual(t, "changes in .git", rewind.Changes, nil)
		f.save()
		wantEqual(t, "stored", f.stored(2, ".git/config")+f.stored(2, "auth"), strings.Replace(gitConfigWith(""), "ci:@", "", 1))
	})
}

func TestAConfigurationLosesItsCredentialsOnceItsDirectoryIsARepository(t *testing.T) {
	f := newFixture(t, files{"bare/config": "[http]\n\textraHeader = A: TOKEN\n"})
	letStampsSettle()
	s := f.saver()
	f.step(s)
	wantEqual(t, "an ordinary file", strings.Contains(f.stored(1, "bare/config"), "TOKEN"), true)
	f.write(files{"bare/HEAD": "", "bare/objects/": "", "bare/refs/": ""})
	f.step(s)
	wantEqual(t, "git's", f.stored(2, "bare/config"), "")
}
