package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/checkpoint/maintain"
)

func (f *fixture) object(folder repo.Folder, index int) string {
	return filepath.Join(f.location, f.run.Repo().Key(folder, f.names(folder)[index]))
}

func TestNoChangedOrMissingByteGivesWrongFiles(t *testing.T) {
	f := newFixture(t, files{"a": "some text", "dir/b": "more", "link": "-> a"})
	f.save()
	want := f.tree()
	for _, path := range []string{f.object(repo.Generations, 0), f.object(repo.Packs, 0)} {
		good := must(os.ReadFile(path))
		file := must(os.OpenFile(path, os.O_WRONLY, 0))
		defer file.Close()
		for i := 0; i < len(good); i += 3 {
			bad := bytes.Clone(good)
			if bad[i] ^= 1 << (i % 8); i%2 == 0 {
				bad = good[:i]
			}
			must(file.WriteAt(bad, 0))
			check(t, file.Truncate(int64(len(bad))))

			_, verifyErr := maintain.Verify(t.Context(), f.run, 0, nil)
			if verifyErr == nil {
				// A few bits of a compressed frame mean nothing.
				f.wantGeneration(0, want)
				continue
			}
			wantErrorOf(t, verifyErr, checkpoint.ErrDamaged)
			_, err := f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: t.TempDir()})
			wantErrorOf(t, err, checkpoint.ErrDamaged)
		}
		must(file.WriteAt(good, 0))
	}
}

func TestADamagedPack(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"missing":   os.Remove,
		"cut short": func(path string) error { return os.Truncate(path, 1000) },
		"rotten": func(path string) error {
			data := must(os.ReadFile(path))
			data[1000]++
			return os.WriteFile(path, data, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, files{"lost": noise(1, 500_000)})
			f.save()
			path := f.object(repo.Packs, 0)
			f.write(files{"fine": "fine"})
			f.save()
			check(t, damage(path))

			result, err := maintain.Verify(t.Context(), f.run, 0, nil)
			wantErrorOf(t, err, checkpoint.ErrDamaged)
			wantEqual(t, "damaged", result.Damaged, []uint64{1, 2})
			if report := strings.Join(result.Problems, "\n"); !strings.Contains(report, filepath.Base(path)) || !strings.Contains(report, `generation 2: "lost"`) {
				t.Errorf("the report names neither the pack nor the file:\n%s", report)
			}
			_, err = f.run.Export(t.Context(), 0, io.Discard, nil)
			wantErrorOf(t, err, checkpoint.ErrDamaged, filepath.Base(path))

			target := f.otherPod(files{"lost": "my only copy"})
			before := target.tree()["lost"]
			_, err = f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: target.opts.Workspace, Overwrite: true})
			wantErrorOf(t, err, checkpoint.ErrDamaged, "generation 2", filepath.Base(path))
			must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: target.opts.Workspace, Overwrite: true, Paths: []string{"fine"}}))
			wantEqual(t, "the target", leafPaths(t, target.opts.Workspace), []string{"fine", "lost"})
			wantEqual(t, "its own file", target.tree()["lost"], before)

			// Only a full read finds rot, so only that needs asking for.
			f.opts.Reupload = name == "rotten"
			f.save()
			f.wantGeneration(3, f.tree())
		})
	}
}

func TestADamagedRecordIsNeitherPassedOverNorPrunedAround(t *testing.T) {
	f := newFixture(t, nil)
	twoGenerations(f)
	path := f.object(repo.Generations, 2)
	check(t, os.WriteFile(path, bytes.Replace(must(os.ReadFile(path)), []byte(`"files":1`), []byte(`"files":2`), 1), 0))

	_, err := f.run.StartingGeneration(t.Context())
	wantErrorOf(t, err, checkpoint.ErrDamaged, "generation 3", "checksum")
	_, err = maintain.Prune(t.Context(), f.run, maintain.PruneOptions{Now: true})
	wantErrorOf(t, err, checkpoint.ErrDamaged, "nothing is pruned")
	generations, err := f.run.Generations(t.Context())
	wantErrorOf(t, err, checkpoint.ErrDamaged)
	wantEqual(t, "generations listed", len(generations), 2)

	f.save()
	f.wantGeneration(4, f.tree())
}

// forge commits a hand-made tree as generation 1, with all its hashes right.
func forge(f *fixture, build func(w *pack.Writer) *tree.Node, edit func(*checkpoint.Record)) {
	ctx := f.t.Context()
	c := &checkpoint.Record{Version: 1, Generation: checkpoint.Generation{Number: 1, Contents: checkpoint.Contents{Files: 1000}}}
	w := must(f.run.Repo().NewWriter(ctx, f.t.TempDir(), new(pack.Catalog), 0, func(p *pack.Spooled) error {
		defer p.Discard()
		c.Packs = append(c.Packs, p.ID)
		return errorFrom(f.backend.Create(ctx, f.run.Repo().Key(repo.Packs, p.ID.String()), p.Body()))
	}))
	defer w.Close()
	root := build(w)
	check(f.t, errors.Join(tree.Seal(root, w), w.Flush()))
	c.Roots = []checkpoint.RecordRoot{{"", root.Chunks}}
	if edit != nil {
		edit(c)
	}
	must(f.run.Repo().Put(ctx, repo.Generations, repo.NumberName(1), append(must(json.Marshal(c)), '\n')))
}

func forgedDir(name string, children ...*tree.Node) *tree.Node {
	return tree.NewDir(tree.Meta{Name: name, Kind: tree.Dir, Mode: 0o755}, children)
}

func forgedFile(name string, size int64, chunks ...pack.Hash) *tree.Node {
	return &tree.Node{Meta: tree.Meta{Name: name, Kind: tree.File, Mode: 0o644, Size: size}, Chunks: chunks}
}

func TestAHandEditedStoreWritesNothing(t *testing.T) {
	outer := workDir(t)
	holding := func(children ...*tree.Node) func(*pack.Writer) *tree.Node {
		return func(*pack.Writer) *tree.Node { return forgedDir("", children...) }
	}
	nested := func(depth int, names ...string) func(*pack.Writer) *tree.Node {
		return func(w *pack.Writer) *tree.Node {
			level := forgedDir("")
			for range depth {
				next := forgedDir("")
				for _, name := range names {
					next.SetChild(name, &tree.Node{Meta: forgedDir(name).Meta, Chunks: level.Chunks})
				}
				check(t, tree.Seal(next, w))
				level = next
			}
			return level
		}
	}
	link := &tree.Node{Meta: tree.Meta{Name: "door", Kind: tree.Symlink, Target: outer}}
	for name, c := range map[string]struct {
		build func(*pack.Writer) *tree.Node
		edit  func(*checkpoint.Record)
		want  string
	}{
		"a way up":                  {build: holding(forgedDir("..", forgedFile("x", 0))), want: `".." cannot be a name`},
		"a path for a name":         {build: holding(forgedFile("../x", 0)), want: "cannot be a name"},
		"an absolute name":          {build: holding(forgedFile(outer+"/x", 0)), want: "cannot be a name"},
		"a link, then a directory":  {build: holding(link, forgedDir("door", forgedFile("x", 0))), want: "repeated"},
		"a file of a petabyte":      {build: holding(forgedFile("x", 1<<50)), want: "should have"},
		"a chunk that is not there": {build: holding(forgedFile("x", 1, pack.Hash{1})), want: "none of the generation's packs"},
		"a trillion directories":    {build: nested(40, "a", "b"), want: "more than the 1000 entries"},
		"an endless path":           {build: nested(100, strings.Repeat("n", 200)), want: "bytes long"},
		"a relative root": {build: holding(), want: "root", edit: func(c *checkpoint.Record) {
			c.Roots = append(c.Roots, checkpoint.RecordRoot{Path: "../x"})
		}},
		"another generation's record": {build: holding(), edit: func(c *checkpoint.Record) { c.Number = 9 }, want: "calls itself generation 9"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, nil)
			forge(f, c.build, c.edit)
			_, err := f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: outer + "/target"})
			wantErrorOf(t, err, checkpoint.ErrDamaged, c.want)
			wantEqual(t, "what was written", readTree(t, outer), files{})
		})
	}
}

func TestANewerFormatIsNeitherReadNorWrittenOver(t *testing.T) {
	f := newFixture(t, files{"a": "a"})
	forge(f, func(*pack.Writer) *tree.Node { return forgedDir("") }, func(c *checkpoint.Record) { c.Version = 3 })
	_, restoreErr := f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: workDir(t)})
	_, _, saveErr := f.trySave(checkpoint.ReadOptions{})
	_, pruneErr := maintain.Prune(t.Context(), f.run, maintain.PruneOptions{Now: true})
	for _, err := range []error{restoreErr, saveErr, pruneErr} {
		wantErrorOf(t, err, nil, "format version 3", "upgrade")
	}
}

// testdata/v1 was written by the first release. It must stay readable, so it is never regenerated.
func TestTheVersion1FixtureIsStillRead(t *testing.T) {
	location := filepath.Join(t.TempDir(), "store")
	check(t, os.CopyFS(location, os.DirFS("testdata/v1")))
	f := newFixtureAt(t, location, nil)
	f.wantWholeStore()

	describe := func(mode, content string) string {
		if mode[0] == '-' {
			content = fmt.Sprintf("%.16s", pack.Sum([]byte(content)))
		}
		return mode + " 2026-01-02 03:04:05.000000006 +0000 UTC " + content
	}
	first := files{
		"README": describe("-rw-r--r--", "first\n"), "bin": describe("drwxr-x---", ""), "bin/run": describe("-rwxr-xr-x", "#!/bin/sh\n"),
		"empty": describe("-rw-------", ""), "hollow": describe("drwxr-xr-x", ""), "link": describe("Lrwxrwxrwx", "bin/run"),
		"long": describe("-rw-r--r--", strings.Repeat("0123456789", 250_000)),
	}
	second := maps.Clone(first)
	second["README"] = describe("-rw-r--r--", "second\n")
	f.wantGeneration(1, first)
	f.wantGeneration(2, second)
	wantEqual(t, "left out", f.leftOut(), map[string]string{".netrc": "credential"})
	if g := must(f.run.Generation(t.Context(), 2)); g.Trigger != checkpoint.TriggerStep || !g.Forced || g.Clean || g.TraceID != "0af7651916cd43dd8448eb211c80319c" {
		t.Errorf("generation 2 is %+v", g)
	}

	check(t, f.run.Claim(t.Context(), f.opts.StateDir))
	wantEqual(t, "handed over", must(f.run.HandedOver(t.Context())), true)
	result := must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: f.opts.Workspace}))
	wantEqual(t, "extra roots", result.SkippedRoots, []string{"/home/agent"})
	f.save()
	f.wantGeneration(3, second)
}

func FuzzRecord(f *testing.F) {
	line, _, _ := bytes.Cut(must(os.ReadFile("testdata/v1/runs/run/generations/"+repo.NumberName(2))), []byte("\n"))
	f.Add(line)
	f.Add([]byte(`{"version":1,"generation":2,"roots":[{"path":""},{"path":"/a/../b"}]}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		c, err := checkpoint.DecodeRecord(line, 2)
		if err != nil {
			return
		}
		for i, root := range c.Roots {
			if (i == 0) != (root.Path == "") || strings.Contains(root.Path+"/", "/../") {
				t.Fatalf("root %d is %q", i, root.Path)
			}
		}
	})
}

func TestAPodCanStartFromTheNewestWholeGenerationAndNeverBuildsOnRot(t *testing.T) {
	ctx := t.Context()
	f := newFixture(t, files{"a": "whole"})
	f.save()
	want, first := f.tree(), f.names(repo.Packs)[0]
	work := files{"b": noise(1, 500_000)}
	f.write(work)
	f.save()
	path := f.object(repo.Packs, 1-slices.Index(f.names(repo.Packs), first))
	data := must(os.ReadFile(path))
	data[1000]++
	check(t, os.WriteFile(path, data, 0))
	f.write(files{"c": "c"})
	f.save()
	check(t, os.Truncate(f.object(repo.Generations, 2), 10))

	next := f.otherPod(nil)
	g, damaged, err := maintain.IntactStartingGeneration(ctx, next.run)
	check(t, err)
	wantEqual(t, "passed over", damaged, []uint64{2, 3})
	must(next.run.Restore(ctx, checkpoint.RestoreOptions{Workspace: next.opts.Workspace, Generation: g.Number}))
	wantEqual(t, "the workspace", next.tree(), want)
	_, uploaded := next.save()
	wantEqual(t, "the parent", uploaded.Changes.Parent, 1)

	// The work is done again, after one more restart.
	last := f.otherPod(work)
	last.save()
	last.wantGeneration(0, last.tree())

	check(t, os.RemoveAll(filepath.Dir(path)))
	_, _, err = maintain.IntactStartingGeneration(ctx, next.run)
	wantErrorOf(t, err, checkpoint.ErrDamaged, "no whole generation")
}
