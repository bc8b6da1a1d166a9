package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-sidecar/checkpoint/internal/repo"
)

var errInjected = errors.New("injected failure")

func storeIsDown(string, func() error) error { return errInjected }

func unclean() bool { return false }

func TestAStepCostsAboutWhatChanged(t *testing.T) {
	tree := files{"big": noise(1, 4<<20)}
	for i := range 1500 {
		tree[fmt.Sprintf("wide/%d-%x", i, noise(uint64(i), 40))] = ""
	}
	f := newFixture(t, tree)
	letStampsSettle()
	saver := f.saver()
	f.step(saver)

	if read, uploaded := f.step(saver); read.FilesRead != 0 || !uploaded.Unchanged || uploaded.BytesUploaded != 0 {
		t.Errorf("with no change: %+v, %+v", read, uploaded)
	}
	f.write(files{"wide/750": "new"})
	letStampsSettle()
	if read, uploaded := f.step(saver); read.FilesRead != 1 || uploaded.BytesUploaded > 30<<10 {
		t.Errorf("with a new file in a wide directory: %+v, %+v", read, uploaded)
	}
	f.write(files{"big": tree["big"][:1000] + "inserted" + tree["big"][1000:]})
	if _, uploaded := f.step(saver); uploaded.BytesUploaded > 1<<20 {
		t.Errorf("with an insertion in a big file: %+v", uploaded)
	}
	check(t, os.Rename(f.path("big"), f.path("moved")))
	if _, uploaded := f.step(saver); uploaded.BytesUploaded > 4<<10 {
		t.Errorf("with a big file renamed: %+v", uploaded)
	}
	f.wantGeneration(0, f.tree())
}

func TestTheWorkOfAStepDoesNotGrowWithTheHistory(t *testing.T) {
	f := newFixture(t, nil)
	saver := f.saver()
	var early, late int
	for step := range 160 {
		ops := f.backend.record()
		// Each step leaves a blob that stays needed.
		f.write(files{fmt.Sprint(step%10, "/", step): noise(uint64(step), 500)})
		f.step(saver)
		if step < 80 {
			early += len(ops())
		} else {
			late += len(ops())
		}
		if packs := len(saver.committer.head.Packs); packs > tiers*tierSize {
			t.Fatalf("step %d needs %d packs", step, packs)
		}
	}
	if late > early*5/4 || len(saver.packs.packs) > tiers*tierSize+3*keepUnusedFor {
		t.Errorf("%d requests early, %d late; %d packs are held", early, late, len(saver.packs.packs))
	}
	f.wantGeneration(0, f.tree())
}

func TestDeletedDataDoesNotStayForTheSakeOfItsNeighbours(t *testing.T) {
	f := newFixture(t, nil)
	f.save()
	f.write(files{"big": noise(1, 2<<20), "small": "s"})
	f.save()
	check(t, os.Remove(f.path("big")))
	f.save()
	f.prune(PruneOptions{Now: true})
	if stored := must(f.run.Info(t.Context())).StoredBytes; stored > 4<<10 {
		t.Errorf("%d bytes are still stored", stored)
	}
	f.wantGeneration(0, f.tree())
}

func TestTheSameDataOnANewHostIsNotUploadedAgain(t *testing.T) {
	tree := files{"data": noise(1, 1<<20), "dir/more": noise(2, 50_000)}
	f := newFixture(t, tree)
	f.save()
	if _, uploaded := f.otherPod(tree).save(); uploaded.BytesUploaded > 2<<10 {
		t.Errorf("%d bytes were uploaded, for new times alone", uploaded.BytesUploaded)
	}
}

func TestReadsGoOnWhileTheStoreIsDownAndTheUploadSkipsAhead(t *testing.T) {
	f := newFixture(t, nil)
	saver := f.saver()
	trees := map[uint64]files{}
	for i, quiet := range []func() bool{nil, unclean, nil, unclean, unclean} {
		f.write(files{"step": noise(uint64(i), 100_000)})
		ops := f.backend.record()
		read := must(saver.Read(t.Context(), ReadOptions{Trigger: TriggerStep, TraceID: fmt.Sprint("trace", i), Quiet: quiet}))
		wantEqual(t, "the read's requests", ops(), nil)
		trees[read.Seq] = f.tree()
		f.backend.intercept(storeIsDown)
		_, err := saver.Upload(t.Context())
		wantErrorOf(t, err, errInjected)
	}
	f.backend.intercept(nil)

	newestClean, newest := must(saver.Upload(t.Context())), must(saver.Upload(t.Context()))
	if newestClean.Seq != 3 || !newestClean.Generation.Clean || newestClean.Generation.TraceID != "trace2" || newest.Seq != 5 || saver.Pending() {
		t.Fatalf("uploaded %+v, and then %+v", newestClean, newest)
	}
	f.wantGeneration(1, trees[3])
	f.wantGeneration(2, trees[5])
	wantEqual(t, "packs", len(f.names(repo.Packs)), 2)
	wantEqual(t, "the starting generation", must(f.run.StartingGeneration(t.Context())).Number, 1)
}

func TestACleanReadOfAnUncleanGenerationsTreeIsCommitted(t *testing.T) {
	f := newFixture(t, files{"a": "a"})
	for i, c := range []struct {
		opts ReadOptions
		want uint64
	}{{ReadOptions{Forced: true}, 1}, {ReadOptions{Quiet: unclean}, 1}, {ReadOptions{}, 2}, {ReadOptions{Quiet: unclean}, 2}, {ReadOptions{}, 2}} {
		_, uploaded, err := f.trySave(c.opts)
		check(t, err)
		wantEqual(t, fmt.Sprint("save ", i), uploaded.Generation.Number, c.want)
	}
}

func TestAReadRunsBesideTheLastUpload(t *testing.T) {
	f := newFixture(t, files{"a": noise(1, 1000)})
	saver, first := f.saver(), f.tree()
	must(saver.Read(t.Context(), ReadOptions{}))
	f.backend.once("create runs/run/packs", func(do func() error) error {
		f.write(files{"a": "replaced"})
		_, err := saver.Read(t.Context(), ReadOptions{})
		return errors.Join(err, do())
	})
	for saver.Pending() {
		must(saver.Upload(t.Context()))
	}
	f.wantGeneration(1, first)
	f.wantGeneration(2, f.tree())
}

func TestAFullSpool(t *testing.T) {
	f := newFixture(t, files{"a": noise(1, 60_000)})
	f.opts.SpoolSize, f.opts.Background = 100_000, true
	saver := f.saver()
	overflows := 0
	opts := ReadOptions{Overflow: func() { overflows++ }}
	must(saver.Read(t.Context(), opts))

	t.Run("drains to the store", func(*testing.T) {
		f.write(files{"b": noise(2, 9<<20)})
		must(saver.Read(t.Context(), opts))
		wantEqual(t, "overflows", overflows, 1)
		wantEqual(t, "packs", len(f.names(repo.Packs)), 3)
		must(saver.Upload(t.Context()))
		f.wantGeneration(1, f.tree())
	})
	t.Run("fails at once while uploads are failing", func(*testing.T) {
		f.write(files{"c": noise(3, 60_000)})
		must(saver.Read(t.Context(), opts))
		f.backend.intercept(storeIsDown)
		_, err := saver.Upload(t.Context())
		wantErrorOf(t, err, errInjected)

		ops := f.backend.record()
		f.write(files{"d": noise(4, 60_000)})
		_, err = saver.Read(t.Context(), opts)
		wantErrorOf(t, err, nil, "spool", "is full")
		wantEqual(t, "the read's requests", ops(), nil)

		must(saver.Upload(t.Context()))
		f.step(saver)
		f.wantGeneration(0, f.tree())
	})
}

func TestTheNextAttemptReusesWhatWasUploaded(t *testing.T) {
	f := newFixture(t, files{"data": noise(1, 1<<20)})
	f.backend.once("create runs/run/generations", func(func() error) error { return errInjected })
	_, _, err := f.trySave(ReadOptions{})
	wantErrorOf(t, err, errInjected)
	f.prune(PruneOptions{})

	ops := f.backend.record()
	f.opts.StateDir = t.TempDir()
	f.save()
	wantEqual(t, "packs uploaded", countOps(ops(), "create runs/run/packs"), 0)
	f.wantGeneration(1, f.tree())
}

func TestABadStatCacheOnlyCostsTime(t *testing.T) {
	f := newFixture(t, files{"a": "a", "b": "b"})
	letStampsSettle()
	f.save()
	cache := must(filepath.Glob(f.opts.StateDir + "/checkpoint/*/" + statCacheFile))[0]
	for content, wantRead := range map[string]int64{string(must(os.ReadFile(cache))[:statEntrySize+5]): 1, strings.Repeat("junk", 100): 2} {
		check(t, os.WriteFile(cache, []byte(content), 0o600))
		if read, uploaded := f.save(); read.FilesRead != wantRead || !uploaded.Unchanged {
			t.Errorf("got %+v, %+v", read, uploaded)
		}
	}
}

func TestALiveSaverReadsAgainWhateverIsDeletedBesideIt(t *testing.T) {
	deleteRun := func(f *fixture) { check(t, f.otherPod(nil).run.Delete(t.Context())) }
	for name, c := range map[string]struct {
		trigger Trigger
		happen  func(*fixture, *Saver)
	}{
		"the run": {TriggerStep, func(f *fixture, _ *Saver) { deleteRun(f) }},
		"the run, just after a pack was uploaded": {TriggerStep, func(f *fixture, _ *Saver) {
			f.write(files{"a": "replaced"})
			f.backend.once("create runs/run/packs", func(do func() error) error { defer deleteRun(f); return do() })
		}},
		"the run, just before a commit": {TriggerStep, func(f *fixture, saver *Saver) {
			f.write(files{"b": "b"})
			f.backend.once("create runs/run/generations", func(do func() error) error { deleteRun(f); return do() })
			f.step(saver)
		}},
		"the packs alone, as by a lifecycle rule": {TriggerFinal, func(f *fixture, _ *Saver) {
			check(t, os.RemoveAll(filepath.Dir(f.object(repo.Packs, 0))))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, files{"a": "a"})
			check(t, f.run.Claim(t.Context(), f.opts.StateDir))
			saver := f.saver()
			f.step(saver)
			c.happen(f, saver)
			_, uploaded, err := saver.Save(t.Context(), ReadOptions{Trigger: c.trigger})
			check(t, err)
			wantEqual(t, "unchanged", uploaded.Unchanged, false)
			f.wantGeneration(0, f.tree())
		})
	}
}

func TestAnUploadSaysWhatChangedSinceTheLastOne(t *testing.T) {
	f := newFixture(t, files{"a": "a", "b": "b", "touched": "t"})
	f.save()
	saver := f.saver()
	f.write(files{"a": "changed", "touched": "t"})
	must(saver.Read(t.Context(), ReadOptions{}))
	check(t, os.Remove(f.path("b")))
	_, uploaded := f.step(saver)
	wantEqual(t, "changes", uploaded.Changes, &Changes{Parent: 1, First: []Change{{"a", "modified", "file"}, {"b", "removed", "file"}}})
}
