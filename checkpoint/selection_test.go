package checkpoint_test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
)

const cacheTagText = "Signature: 8a477f597d28d172789f06886806bc55\n# a cache\n"

func TestByDefaultOnlyCachesCredentialsAndSpecialFilesAreLeftOut(t *testing.T) {
	f := newFixture(t, files{
		".gitignore": "*\n", "node_modules/a.js": "a", ".env": "KEY=1", "Cargo.lock": "l", "my.netrc": "n",
		"target/CACHEDIR.TAG": cacheTagText, "target/app": "binary", "fake/CACHEDIR.TAG": "no signature",
		"home/.claude/.credentials.json": "s", "home/.claude/projects/log.jsonl": "t", "home/.codex/auth.json": "s",
		".ssh/deploy": "s", ".ssh/deploy.pub": "p", ".ssh/known_hosts": "h", ".aws/sso/cache/x.json": "s", ".aws/config": "c",
	})
	check(t, syscall.Mkfifo(f.path("pipe"), 0o644))
	t.Chdir(f.opts.Workspace) // A socket's path must be short.
	defer must(new(net.ListenConfig).Listen(t.Context(), "unix", "socket")).Close()

	read, _ := f.save()
	wantEqual(t, "left out", f.leftOut(), map[string]string{
		"target": "cache", "pipe": "special", "socket": "special",
		"home/.claude/.credentials.json": "credential", "home/.codex/auth.json": "credential",
		".ssh/deploy": "credential", ".aws/sso/cache/x.json": "credential",
	})
	wantEqual(t, "the count", read.LeftOut, 7)
	wantEqual(t, "restored", leafPaths(t, f.restore(0)), []string{
		".aws/config", ".env", ".gitignore", ".ssh/deploy.pub", ".ssh/known_hosts", "Cargo.lock",
		"fake/CACHEDIR.TAG", "home/.claude/projects/log.jsonl", "my.netrc", "node_modules/a.js",
	})
}

func TestIncludeAndExclude(t *testing.T) {
	tree := files{
		"a.log": "1", "src/b.log": "2", "src/b.go": "3", "build/out.bin": "4", "build/report/x.xml": "5",
		".git/logs/HEAD": "6", ".git/lfs/big": "7", "logs/x": "8", ".codex/auth.json": "9",
		"cache/CACHEDIR.TAG": cacheTagText, "cache/model": "10",
	}
	usual := []string{".git/lfs/big", ".git/logs/HEAD", "a.log", "build/out.bin", "build/report/x.xml", "logs/x", "src/b.go", "src/b.log"}
	for name, c := range map[string]struct{ include, exclude, less, more []string }{
		"a name at any depth":                  {exclude: []string{"*.log"}, less: []string{"a.log", "src/b.log"}},
		"anchored, as a shell completes it":    {exclude: []string{"./a.log", "/b.go"}, less: []string{"a.log"}},
		"negated":                              {exclude: []string{"*.log", "!a.log"}, less: []string{"src/b.log"}},
		"a repository is not holed by luck":    {exclude: []string{"logs"}, less: []string{"logs/x"}},
		"but it can be on purpose":             {exclude: []string{".git/lfs"}, less: []string{".git/lfs/big"}},
		"include below an excluded folder":     {exclude: []string{"build/"}, include: []string{"build/report"}, less: []string{"build/out.bin"}},
		"include by name below one":            {exclude: []string{"build/"}, include: []string{"*.xml"}, less: []string{"build/out.bin"}},
		"include a cache":                      {include: []string{"cache"}, more: []string{"cache/CACHEDIR.TAG", "cache/model"}},
		"include one file of a cache":          {include: []string{"cache/model"}, more: []string{"cache/model"}},
		"a wildcard takes no credential":       {include: []string{"*.json", ".codex"}},
		"a credential's own name does take it": {include: []string{".codex/auth.json"}, more: []string{".codex/auth.json"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, tree)
			f.opts.Include, f.opts.Exclude = c.include, c.exclude
			f.save()
			want := slices.DeleteFunc(slices.Concat(usual, c.more), func(path string) bool { return slices.Contains(c.less, path) })
			wantEqual(t, "restored", leafPaths(t, f.restore(0)), slices.Sorted(slices.Values(want)))
		})
	}
	for _, pattern := range []string{"", "[a", `a\`, "../x", "a//b"} {
		wantErrorOf(t, checkpoint.SaveOptions{Exclude: []string{pattern}}.Check(), checkpoint.ErrInvalid, "exclude pattern")
	}
}

func TestTheStoreAndTheStateDirectoryAreNeverSaved(t *testing.T) {
	dir := workDir(t)
	f := newFixtureAt(t, filepath.Join(dir, "store"), nil)
	f.opts.Workspace, f.opts.StateDir = dir, filepath.Join(dir, "state")
	f.write(files{"a": "a", "store/": ""})
	f.save()
	if _, uploaded := f.save(); !uploaded.Unchanged {
		t.Error("saving changed the workspace")
	}
	wantEqual(t, "left out", f.leftOut(), map[string]string{"store": "sidecar", "state": "sidecar"})

	f.opts.StateDir = dir
	_, _, err := f.trySave(checkpoint.ReadOptions{})
	wantErrorOf(t, err, checkpoint.ErrInvalid, "both the workspace and")
}

func TestAnOperatorCanKeepDeclaredCredentialsOut(t *testing.T) {
	f := newFixture(t, files{".ssh/deploy": "s", ".netrc": "s", ".codex/auth.json": "s", "notes": "n"})
	f.opts.NoDeclaredCredentials, f.opts.Include = true, []string{".netrc"}
	f.save(f.path(".ssh/deploy"), f.path(".codex"), f.path(".codex/auth.json"))
	wantEqual(t, "left out", f.leftOut(), map[string]string{".ssh/deploy": "credential", ".codex/auth.json": "credential"})
}

func TestDeclaredPaths(t *testing.T) {
	f := newFixture(t, files{"out/keep": "k", "out/drop": "d"})
	home, elsewhere := workDir(t), workDir(t)
	writeTree(t, home, files{"notes/a": "a", "notes/.netrc": "s", "deep/er/b": "b", "deep/other": "o", "door": "-> " + elsewhere})
	writeTree(t, elsewhere, files{"secret": "s"})
	f.opts.Exclude, f.opts.ExtraRoots = []string{"out"}, []string{home}
	f.save(f.path("out/keep"), home+"/notes", home+"/deep/er/b", home+"/absent", home+"/door/secret",
		elsewhere+"/secret", home+"/../"+filepath.Base(elsewhere), "relative")

	t.Run("an extra root is written only if it is allowed", func(t *testing.T) {
		check(t, os.RemoveAll(home))
		result := must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: workDir(t)}))
		wantEqual(t, "skipped", result.SkippedRoots, []string{home})
		if _, err := os.Lstat(home); err == nil {
			t.Error("the extra root was written")
		}
	})
	t.Run("they pass on to a new pod", func(t *testing.T) {
		next := f.otherPod(nil)
		next.opts.Exclude, next.opts.ExtraRoots = f.opts.Exclude, f.opts.ExtraRoots
		for range 2 {
			writeTree(t, home, files{"notes/a": "the image's own"})
			must(next.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: next.opts.Workspace, ExtraRoots: []string{home}, Overwrite: true}))
			wantEqual(t, "the workspace", leafPaths(t, next.opts.Workspace), []string{"out/keep"})
			wantEqual(t, "the extra root", leafPaths(t, home), []string{"deep/er/b", "notes/a"})
			wantEqual(t, "its file", string(must(os.ReadFile(home+"/notes/a"))), "a")
			next.save()
			check(t, os.RemoveAll(next.path("out")))
			check(t, os.RemoveAll(home))
		}
	})
}

func TestDeclaringAProjectDoesNotBringInWhatIsLeftOutWithinIt(t *testing.T) {
	f := newFixture(t, files{"a.log": "", "deps/repo/.git/HEAD": "", "deps/repo/b.log": "", "deps/repo/target/CACHEDIR.TAG": cacheTagText, "out/c.log": ""})
	f.opts.Exclude = []string{"*.log", "deps"}
	f.save(f.opts.Workspace, f.path("deps/repo"), f.path("out"))
	wantEqual(t, "restored", leafPaths(t, f.restore(0)), []string{"deps/repo/.git/HEAD", "out/c.log"})
}

func TestTheSizeCapNamesTheLargestPathsBeforeReadingAnything(t *testing.T) {
	f := newFixture(t, files{"data/models/weights.bin": noise(1, 30<<10), "data/note": "n", "deps/a": noise(2, 1<<10), "deps/b": noise(3, 1<<10), "holes": ""})
	check(t, os.Truncate(f.path("holes"), 1<<30))
	f.opts.MaxSize = 20 << 10
	_, _, err := f.trySave(checkpoint.ReadOptions{Progress: func(int64, int64) { t.Error("a file was read") }})
	wantErrorOf(t, err, checkpoint.ErrTooLarge, "holds 32 KiB", "cap is 20 KiB", `"data/models/weights.bin" (30 KiB), "deps" (2.0 KiB)`)
	wantEqual(t, "packs", len(f.names(repo.Packs)), 0)
}

func TestUnpushedWorkIsRestoredAndNoStaleLockJamsIt(t *testing.T) {
	f := newFixture(t, files{"repo/a": "1", "repo/nested/b": "1"})
	repo := f.path("repo")
	for _, dir := range []string{repo + "/nested", repo} {
		runGit(t, dir, "init", "-q")
		runGit(t, dir, "add", ".")
		runGit(t, dir, "commit", "-qm", "never pushed")
	}
	runGit(t, repo, "worktree", "add", "-q", "../tree")
	runGit(t, repo, "clone", "-q", "--bare", ".", "../bare")
	f.write(files{"repo/a": "stashed"})
	runGit(t, repo, "stash", "-q")
	f.write(files{"repo/staged": "s", "repo/nested/b": "edited", "tree/a": "in a worktree"})
	runGit(t, repo, "add", "staged")
	describe := func() (all string) {
		for _, dir := range []string{"repo", "repo/nested", "tree"} {
			all += runGit(t, f.path(dir), "status", "--porcelain") + runGit(t, f.path(dir), "log", "--all", "--oneline") + runGit(t, f.path(dir), "stash", "list")
		}
		return all
	}
	want := describe()
	f.write(files{
		"repo/.git/index.lock": "", "repo/.git/refs/heads/main.lock": "", "repo/.git/worktrees/tree/index.lock": "",
		"repo/nested/.git/HEAD.lock": "", "bare/config.lock": "", "repo/.git/gc.pid": "1 host",
	})
	f.save()
	wantEqual(t, "locks left out", len(f.leftOut()), 6)

	check(t, os.RemoveAll(f.opts.Workspace))
	must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: f.opts.Workspace}))
	wantEqual(t, "the repositories", describe(), want)
	for _, dir := range []string{"repo", "repo/nested", "tree"} {
		runGit(t, f.path(dir), "commit", "-qam", "carrying on")
		runGit(t, f.path(dir), "fsck", "--no-dangling")
	}
}

// wantWhatGitLists compares a save under GitIgnore with git's own idea of these work trees.
func wantWhatGitLists(f *fixture, repos ...string) {
	f.t.Helper()
	var want []string
	for _, repo := range repos {
		for path := range strings.SplitSeq(runGit(f.t, f.path(repo), "ls-files", "-z", "--cached", "--others", "--exclude-standard"), "\x00") {
			if info, err := os.Lstat(f.path(filepath.Join(repo, path))); err == nil && !info.IsDir() {
				want = append(want, filepath.Join(repo, path))
			}
		}
	}
	f.opts.GitIgnore = true
	f.save()
	var got []string
	for _, e := range must(f.run.Entries(f.t.Context(), 0)) {
		if e.Type != "dir" && e.Type != "left_out" && !slices.Contains(strings.Split(e.Path, "/"), ".git") {
			got = append(got, e.Path)
		}
	}
	wantEqual(f.t, "saved", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func TestGitIgnoreNeverDropsTrackedFiles(t *testing.T) {
	for name, c := range map[string]struct{ init, then []string }{
		"index version 2": {then: []string{"update-index", "--index-version", "2"}},
		"index version 3": {then: []string{"add", "-f", "--intent-to-add", "soon.log"}},
		"index version 4": {then: []string{"update-index", "--index-version", "4"}},
		"a split index":   {then: []string{"update-index", "--split-index"}},
		"ignoring case":   {then: []string{"config", "core.ignorecase", "true"}},
		"SHA-256":         {init: []string{"--object-format=sha256"}, then: []string{"gc", "-q"}},
	} {
		t.Run(name, func(t *testing.T) {
			long := "build/" + strings.Repeat("long", 50)
			f := newFixture(t, files{
				".gitignore": "\uFEFF*.log\r\n# comment\r\nbuild/\r\n!keep.log\r\n/top  \r\nspace\\ \n\\#hash\n", "src/.gitignore": "!b.log\ngen/**\n",
				"a.log": "", "A2.LOG": "", "keep.log": "", "tracked.log": "", "soon.log": "", "top": "", "space /x": "", "#hash": "", "local": "",
				"src/top": "", "src/b.log": "", "src/gen/x/y": "", "build/junk": "", "build/keep.log": "", "build/deep/tracked": "", long: "",
			})
			runGit(t, f.opts.Workspace, append([]string{"init", "-q"}, c.init...)...)
			f.write(files{".git/info/exclude": "local\n"})
			runGit(t, f.opts.Workspace, "add", "-f", "tracked.log", "build/deep/tracked", long)
			runGit(t, f.opts.Workspace, c.then...)
			wantWhatGitLists(f, "")
			wantEqual(t, "the reason", f.leftOut()["build/junk"], "git-ignored")
		})
	}
}

func TestGitIgnoreFollowsEachRepositorysOwnRules(t *testing.T) {
	f := newFixture(t, files{".gitignore": "*.log\ndeps/\n", "t.log": "", "deps/junk": "", "deps/lib/.gitignore": "*.o\n", "deps/lib/a.log": "", "deps/lib/a.o": ""})
	runGit(t, f.path("deps/lib"), "init", "-q")
	runGit(t, f.opts.Workspace, "init", "-q")
	runGit(t, f.opts.Workspace, "add", "-f", ".gitignore", "t.log")
	runGit(t, f.opts.Workspace, "commit", "-qm", "first")
	runGit(t, f.opts.Workspace, "worktree", "add", "-q", "tree")
	f.write(files{"tree/junk.log": "", "tree/new": ""})
	wantWhatGitLists(f, "", "deps/lib", "tree")

	t.Run("with an index that cannot be read, nothing is ignored", func(t *testing.T) {
		f.write(files{".git/index": "garbage"})
		f.save()
		wantEqual(t, "left out", f.leftOut(), map[string]string{"deps/lib/a.o": "git-ignored", "tree/junk.log": "git-ignored"})
	})
}

func TestRandomGitIgnoreRulesAgreeWithGit(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	tree, dirs := files{}, []string{"", "a/", "a/b/", "a/b/a/", "ab/", "b/", "b/a/", "b/B1/"}
	for _, dir := range dirs {
		for _, name := range []string{"x", "x.c", "ax", "1", "*", "é", "]"} {
			tree[dir+name] = ""
		}
	}
	f := newFixture(t, tree)
	runGit(t, f.opts.Workspace, "init", "-q")
	runGit(t, f.opts.Workspace, "add", "a/b/x", "b/B1/1")
	for range 40 {
		for _, dir := range []string{"", "a/", "b/a/"} {
			var rules string
			for range random.IntN(5) {
				var parts []string
				for range 1 + random.IntN(3) {
					parts = append(parts, pick("a", "b", "x", "*", "**", "**", "?", "??", "*.c", "a*", "*x*", "[ab]", "[!a]", "[a-c]*", "[]x]", "[[:digit:]]", "[[:upper:]]1", `\*`, "[x"))
				}
				rules += fmt.Sprintln(pick("", "", "!") + pick("", "", "/") + strings.Join(parts, "/") + pick("", "", "/", " "))
			}
			f.write(files{dir + ".gitignore": rules})
			t.Logf("%s.gitignore: %q", dir, rules)
		}
		wantWhatGitLists(f, "")
	}
}

func TestAWorkTreeInsideAGitDirectoryGetsTheUsualRules(t *testing.T) {
	f := newFixture(t, files{"repo/yarn.lock": "pinned"})
	runGit(t, f.path("repo"), "init", "-q")
	runGit(t, f.path("repo"), "add", ".")
	runGit(t, f.path("repo"), "commit", "-qm", "first")
	runGit(t, f.opts.Workspace, "clone", "-q", "--bare", "repo", "bare.git")
	runGit(t, f.path("bare.git"), "worktree", "add", "-q", "tree")
	runGit(t, f.path("repo"), "worktree", "add", "-q", ".git/trees/tree")
	want := map[string]string{
		"bare.git/tree/.netrc": "credential", "repo/.git/trees/tree/.ssh/key": "credential", "bare.git/.netrc": "credential",
		"bare.git/tree/logs": "excluded", "bare.git/worktrees/tree/index.lock": "git-lock",
	}
	for path := range want {
		f.write(files{path: ""})
	}
	f.write(files{"repo/.git/modules/.ssh/HEAD": "of a submodule at .ssh"})
	f.opts.Exclude = []string{"logs"}
	f.save()
	wantEqual(t, "left out", f.leftOut(), want)
}
