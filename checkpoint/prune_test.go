package checkpoint_test

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/maintain"
)

func TestAPodStartsFromTheNewestCleanGenerationUnlessThatIsOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, files{"a": "clean"})
		f.save()
		for i, want := range []uint64{1, 1, 4} {
			time.Sleep(5 * time.Minute)
			f.write(files{"a": noise(uint64(i), 10)})
			_, _, err := f.trySave(checkpoint.ReadOptions{Quiet: unclean})
			check(t, err)
			f.prune(maintain.PruneOptions{Retention: maintain.Retention{KeepLast: 1}})
			wantEqual(t, "the starting generation", must(f.run.StartingGeneration(t.Context())).Number, want)
		}
	})
}

// twoGenerations returns a live Saver that has added two to an empty first one,
// which retention never takes. Generation 2 alone holds noise(1, 100_000).
func twoGenerations(f *fixture) *checkpoint.Saver {
	saver := f.saver()
	f.step(saver)
	for seed := range uint64(2) {
		f.write(files{"data": noise(seed+1, 100_000)})
		f.step(saver)
	}
	return saver
}

func TestUnusedDataGoesInTwoPhases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		twoGenerations(f)
		before := readTree(t, f.location)
		planned := f.prune(maintain.PruneOptions{DryRun: true})
		wantEqual(t, "the store after a dry run", readTree(t, f.location), before)

		marked := f.prune(maintain.PruneOptions{})
		wantEqual(t, "the first pass", marked, planned)
		if len(marked.Removed) != 1 || marked.BytesMarked < 100_000 || marked.BytesDeleted != 0 {
			t.Fatalf("the first pass gave %+v", marked)
		}
		time.Sleep(59 * time.Minute)
		wantEqual(t, "deleted within the hour", f.prune(maintain.PruneOptions{}).BytesDeleted, 0)
		time.Sleep(2 * time.Minute)
		wantEqual(t, "deleted after it", f.prune(maintain.PruneOptions{}).BytesDeleted, marked.BytesMarked)
		wantEqual(t, "packs and marks", len(f.names(repo.Packs))+len(f.names(repo.Marks)), 1)
		f.wantGeneration(3, f.tree())
	})
}

func TestThePacksOfAnAbandonedSaveGoToo(t *testing.T) {
	f := newFixture(t, files{"a": "a"})
	f.backend.once("create runs/run/generations", func(func() error) error { return errInjected })
	_, _, err := f.trySave(checkpoint.ReadOptions{})
	wantErrorOf(t, err, errInjected)
	wantEqual(t, "marked while young", f.prune(maintain.PruneOptions{}).BytesMarked, 0)

	check(t, os.Chtimes(f.location+"/"+f.run.Repo().Key(repo.Packs, f.names(repo.Packs)[0]), time.Time{}, time.Now().Add(-2*time.Hour)))
	f.prune(maintain.PruneOptions{})
	f.ageMarks()
	f.prune(maintain.PruneOptions{})
	wantEqual(t, "packs", len(f.names(repo.Packs)), 0)
}

func TestPruneBesideASaveThatReusesOldData(t *testing.T) {
	revert := func(t *testing.T) (f, pruner *fixture, saver *checkpoint.Saver, snap *checkpoint.Snapshot) {
		f = newFixture(t, nil)
		saver = twoGenerations(f)
		f.write(files{"data": noise(1, 100_000)})
		return f, f.otherPod(nil), saver, must(saver.Read(t.Context(), checkpoint.ReadOptions{}))
	}
	sweep := func(pruner *fixture) {
		pruner.ageMarks()
		pruner.prune(maintain.PruneOptions{})
	}

	t.Run("marked before the upload: it is copied", func(t *testing.T) {
		f, pruner, saver, snap := revert(t)
		pruner.prune(maintain.PruneOptions{})
		f.backend.once("create runs/run/generations", func(do func() error) error { sweep(pruner); return do() })
		f.commit(saver, snap)
		f.wantGeneration(4, f.tree())
	})
	t.Run("marked just before the commit: the second look spares it", func(t *testing.T) {
		f, pruner, saver, snap := revert(t)
		f.backend.once("create runs/run/generations", func(do func() error) error { pruner.prune(maintain.PruneOptions{}); return do() })
		f.commit(saver, snap)
		wantEqual(t, "marks", len(f.names(repo.Marks)), 1)
		sweep(pruner)
		f.wantGeneration(4, f.tree())
	})
	t.Run("an old mark does not count once a generation has used the pack", func(t *testing.T) {
		f, pruner, saver, snap := revert(t)
		f.backend.once("create runs/run/generations", func(do func() error) error { pruner.prune(maintain.PruneOptions{}); return do() })
		f.commit(saver, snap)
		pruner.ageMarks()
		f.write(files{"data": "something else"})
		f.step(saver)
		for range 2 {
			wantEqual(t, "deleted", pruner.prune(maintain.PruneOptions{}).BytesDeleted, 0)
		}
	})
	t.Run("deleted already: nothing is committed, and it is read again", func(t *testing.T) {
		f, pruner, saver, snap := revert(t)
		pruner.prune(maintain.PruneOptions{Now: true})
		if _, err := saver.Commit(t.Context(), snap); !errors.Is(err, checkpoint.ErrStale) {
			t.Fatalf("got %v", err)
		}
		f.step(saver)
		f.wantGeneration(4, f.tree())
	})
}

func TestPruneBesideARestoreOfTheGenerationThatGoes(t *testing.T) {
	f := newFixture(t, nil)
	f.save()
	f.write(files{"data": "first"})
	f.save()
	want := f.tree()
	f.write(files{"data": "second"})
	f.save()
	f.backend.once("read runs/run/packs", func(do func() error) error {
		wantEqual(t, "removed", f.otherPod(nil).prune(maintain.PruneOptions{}).Removed, []uint64{2})
		return do()
	})
	f.wantGeneration(2, want)
}

func numberedFiles(dir string, count int) files {
	tree := files{}
	for i := range count {
		tree[fmt.Sprint(dir, "/", i)] = fmt.Sprint(dir, i)
	}
	return tree
}

func TestTheGenerationBeforeAMassDeletionIsKept(t *testing.T) {
	remove := func(f *fixture, dirs ...string) {
		for _, dir := range dirs {
			check(t, os.RemoveAll(f.path(dir)))
		}
	}
	for name, c := range map[string]struct {
		step func(*fixture, *checkpoint.Saver)
		want bool
	}{
		"all but the larger .git": {func(f *fixture, _ *checkpoint.Saver) { remove(f, "a", "b", "c") }, true},
		"only .git":               {func(f *fixture, _ *checkpoint.Saver) { remove(f, ".git") }, true},
		"replaced by as many":     {func(f *fixture, _ *checkpoint.Saver) { remove(f, "a", "b"); f.write(numberedFiles("d", 30)) }, true},
		"caught halfway": {func(f *fixture, saver *checkpoint.Saver) {
			remove(f, "a")
			_, _, err := saver.Save(t.Context(), checkpoint.ReadOptions{Quiet: unclean})
			check(t, err)
			remove(f, "b")
		}, true},
		"a third": {func(f *fixture, _ *checkpoint.Saver) { remove(f, "a") }, false},
		"renamed": {func(f *fixture, _ *checkpoint.Saver) {
			check(t, errors.Join(os.Rename(f.path("a"), f.path("x")), os.Rename(f.path("b"), f.path("y"))))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, nil)
			f.save()
			for dir, count := range map[string]int{"a": 10, "b": 10, "c": 10, ".git": 40} {
				f.write(numberedFiles(dir, count))
			}
			f.save()
			before, saver := f.tree(), f.saver()
			c.step(f, saver)
			_, uploaded := f.step(saver)
			wantEqual(t, "reported", uploaded.MassDeletion != nil, c.want)
			f.write(files{"carries": "on"})
			if _, uploaded = f.step(saver); uploaded.MassDeletion != nil {
				t.Error("it was reported again")
			}

			removed := f.otherPod(nil).prune(maintain.PruneOptions{Now: true}).Removed
			if wantEqual(t, "kept", removed[0] != 2, c.want); c.want {
				f.wantGeneration(2, before)
				check(t, maintain.Unpin(t.Context(), f.run, 2))
				wantEqual(t, "removed once unpinned", f.prune(maintain.PruneOptions{}).Removed, []uint64{2})
			}
		})
	}
}

func TestAPinnedGenerationIsKept(t *testing.T) {
	f := newFixture(t, nil)
	twoGenerations(f)
	check(t, maintain.Pin(t.Context(), f.run, 2))
	wantErrorOf(t, maintain.Pin(t.Context(), f.run, 9), checkpoint.ErrNotFound)
	wantEqual(t, "kept", f.prune(maintain.PruneOptions{}).Kept, 3)
}

func TestAStepWhoseGenerationWasPrunedIsRefused(t *testing.T) {
	f := newFixture(t, nil)
	for i, steps := range []checkpoint.Steps{
		{}, {Last: 1, Held: checkpoint.StepSet{{1, 1}}}, {Last: 2, Held: checkpoint.StepSet{{1, 1}}, Running: []int{2}, BusySince: time.Now()}, {Last: 2, Held: checkpoint.StepSet{{1, 2}}},
	} {
		f.write(files{"work": noise(uint64(i), 9)})
		_, _, err := f.trySave(checkpoint.ReadOptions{Steps: func(func() checkpoint.Changes) *checkpoint.Steps { return &steps }})
		check(t, err)
	}
	wantEqual(t, "the generation", must(f.run.GenerationAfterStep(t.Context(), 1)).Number, 2)
	f.prune(maintain.PruneOptions{Retention: maintain.Retention{KeepLast: 2}})
	_, err := f.run.GenerationAfterStep(t.Context(), 1)
	wantErrorOf(t, err, checkpoint.ErrNotFound, "work of a later step", "after 0, 2")
}
