package checkpoint_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/maintain"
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
		if packs := len(must(f.otherPod(nil).run.Record(t.Context(), 0)).Packs); packs > checkpoint.MaxSmallPacks {
			t.Fatalf("step %d needs %d packs", step, packs)
		}
	}
	if late > early*5/4 || saver.HeldPacks() > checkpoint.MaxSmallPacks+3*checkpoint.KeepUnusedFor {
		t.Errorf("%d requests early, %d late; %d packs are held", early, late, saver.HeldPacks())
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
	f.prune(maintain.PruneOptions{Now: true})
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

func TestReadsGoOnWhileTheStoreIsDownAndOnlyWhatIsCommittedIsUploaded(t *testing.T) {
	f := newFixture(t, nil)
	saver := f.saver()
	var snaps []*checkpoint.Snapshot
	var trees []files
	for i := range 4 {
		f.write(files{"step": noise(uint64(i), 100_000)})
		ops := f.backend.record()
		snaps, trees = append(snaps, must(saver.Read(t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerStep}))), append(trees, f.tree())
		wantEqual(t, "the read's requests", ops(), nil)
		f.backend.intercept(storeIsDown)
		wantErrorOf(t, errorFrom(saver.Commit(t.Context(), snaps[i])), errInjected)
	}
	f.backend.intercept(nil)

	saver.Release(snaps[0])
	saver.Release(snaps[2])
	f.wantGeneration(f.commit(saver, snaps[1]).Generation.Number, trees[1])
	f.wantGeneration(f.commit(saver, snaps[3]).Generation.Number, trees[3])
	wantEqual(t, "packs", len(f.names(repo.Packs)), 2)
}

func TestACleanReadOfAnUncleanGenerationsTreeIsCommitted(t *testing.T) {
	f := newFixture(t, files{"a": "a"})
	for i, c := range []struct {
		opts checkpoint.ReadOptions
		want uint64
	}{{checkpoint.ReadOptions{Forced: true}, 1}, {checkpoint.ReadOptions{Quiet: unclean}, 1}, {checkpoint.ReadOptions{}, 2}, {checkpoint.ReadOptions{Quiet: unclean}, 2}, {checkpoint.ReadOptions{}, 2}} {
		_, uploaded, err := f.trySave(c.opts)
		check(t, err)
		wantEqual(t, fmt.Sprint("save ", i), uploaded.Generation.Number, c.want)
	}
}

func TestAReadRunsBesideTheLastUpload(t *testing.T) {
	f := newFixture(t, files{"a": noise(1, 1000)})
	saver, first := f.saver(), f.tree()
	var next *checkpoint.Snapshot
	f.backend.once("create runs/run/packs", func(do func() error) (err error) {
		f.write(files{"a": "replaced"})
		next, err = saver.Read(t.Context(), checkpoint.ReadOptions{})
		return errors.Join(err, do())
	})
	f.step(saver)
	f.commit(saver, next)
	f.wantGeneration(1, first)
	f.wantGeneration(2, f.tree())
}

func TestAFullSpool(t *testing.T) {
	f := newFixture(t, files{"a": noise(1, 60_000)})
	f.opts.SpoolSize, f.opts.Streaming = 100_000, func() bool { return true }
	saver := f.saver()
	overflows := 0
	opts := checkpoint.ReadOptions{Overflow: func() { overflows++ }}
	must(saver.Read(t.Context(), opts))

	t.Run("drains to the store", func(*testing.T) {
		f.write(files{"b": noise(2, 9<<20)})
		snap := must(saver.Read(t.Context(), opts))
		wantEqual(t, "overflows", overflows, 1)
		wantEqual(t, "packs", len(f.names(repo.Packs)), 3)
		f.commit(saver, snap)
		f.wantGeneration(1, f.tree())
	})
	t.Run("fails at once while uploads are failing", func(*testing.T) {
		f.write(files{"c": noise(3, 60_000)})
		snap := must(saver.Read(t.Context(), opts))
		f.backend.intercept(storeIsDown)
		_, err := saver.Commit(t.Context(), snap)
		wantErrorOf(t, err, errInjected)

		ops := f.backend.record()
		f.write(files{"d": noise(4, 60_000)})
		_, err = saver.Read(t.Context(), opts)
		wantErrorOf(t, err, nil, "spool", "is full")
		wantEqual(t, "the read's requests", ops(), nil)

		f.commit(saver, snap)
		f.step(saver)
		f.wantGeneration(0, f.tree())
	})
}

func TestTheNextAttemptReusesWhatWasUploaded(t *testing.T) {
	f := newFixture(t, files{"data": noise(1, 1<<20)})
	f.backend.once("create runs/run/generations", func(func() error) error { return errInjected })
	_, _, err := f.trySave(checkpoint.ReadOptions{})
	wantErrorOf(t, err, errInjected)
	f.prune(maintain.PruneOptions{})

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
	cache := must(filepath.Glob(f.opts.StateDir + "/checkpoint/*/" + checkpoint.StatCacheFile))[0]
	for content, wantRead := range map[string]int64{string(must(os.ReadFile(cache))[:checkpoint.StatEntrySize+5]): 1, strings.Repeat("junk", 100): 2} {
		check(t, os.WriteFile(cache, []byte(content), 0o600))
		if read, uploaded := f.save(); read.FilesRead != wantRead || !uploaded.Unchanged {
			t.Errorf("got %+v, %+v", read, uploaded)
		}
	}
}

func TestALiveSaverReadsAgainWhateverIsDeletedBesideIt(t *testing.T) {
	deleteRun := func(f *fixture) { check(t, maintain.Delete(t.Context(), f.otherPod(nil).run)) }
	for name, c := range map[string]struct {
		trigger checkpoint.Trigger
		happen  func(*fixture, *checkpoint.Saver)
	}{
		"the run": {checkpoint.TriggerStep, func(f *fixture, _ *checkpoint.Saver) { deleteRun(f) }},
		"the run, just after a pack was uploaded": {checkpoint.TriggerStep, func(f *fixture, _ *checkpoint.Saver) {
			f.write(files{"a": "replaced"})
			f.backend.once("create runs/run/packs", func(do func() error) error { defer deleteRun(f); return do() })
		}},
		"the run, just before a commit": {checkpoint.TriggerStep, func(f *fixture, saver *checkpoint.Saver) {
			f.write(files{"b": "b"})
			f.backend.once("create runs/run/generations", func(do func() error) error { deleteRun(f); return do() })
			f.step(saver)
		}},
		"the packs alone, as by a lifecycle rule": {checkpoint.TriggerFinal, func(f *fixture, _ *checkpoint.Saver) {
			check(t, os.RemoveAll(filepath.Dir(f.object(repo.Packs, 0))))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, files{"a": "a"})
			check(t, f.run.Claim(t.Context(), f.opts.StateDir))
			saver := f.saver()
			f.step(saver)
			c.happen(f, saver)
			_, uploaded, err := saver.Save(t.Context(), checkpoint.ReadOptions{Trigger: c.trigger})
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
	must(saver.Read(t.Context(), checkpoint.ReadOptions{}))
	check(t, os.Remove(f.path("b")))
	_, uploaded := f.step(saver)
	wantEqual(t, "changes", uploaded.Changes, &checkpoint.Changes{Parent: 1, First: []checkpoint.Change{{"a", "modified", "file"}, {"b", "removed", "file"}}})
}
