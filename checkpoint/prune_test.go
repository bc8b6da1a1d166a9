package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"agent-sidecar/checkpoint/internal/repo"
)

func TestRetentionKeepsTheLastAndOneAnHour(t *testing.T) {
	now := time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	var records []*record
	// Every 20 minutes for 30 hours; only those at 20 past are clean.
	for i := range 90 {
		at := now.Add(time.Duration(i-90) * 20 * time.Minute)
		records = append(records, &record{Generation: Generation{Number: uint64(i + 1), Time: at, Clean: at.Minute() == 20}})
	}
	numbers := func(r Retention) (list []uint64) {
		kept, _ := r.split(records, nil, now)
		for _, c := range kept {
			list = append(list, c.Number)
		}
		return list
	}
	wantEqual(t, "with 4 and 3 hours", numbers(Retention{KeepLast: 4, KeepHourly: 3 * time.Hour}), []uint64{1, 83, 86, 87, 88, 89, 90})
	wantEqual(t, "by default", len(numbers(Retention{KeepLast: DefaultKeepLast, KeepHourly: DefaultKeepHourly})), 1+20+17)
	wantEqual(t, "with all", len(numbers(Retention{KeepAll: true})), 90)
	wantEqual(t, "with nothing", numbers(Retention{}), []uint64{1, 90})
}

func TestAPodStartsFromTheNewestCleanGenerationUnlessThatIsOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, files{"a": "clean"})
		f.save()
		for i, want := range []uint64{1, 1, 4} {
			time.Sleep(5 * time.Minute)
			f.write(files{"a": noise(uint64(i), 10)})
			_, _, err := f.trySave(ReadOptions{Quiet: unclean})
			check(t, err)
			f.prune(PruneOptions{Retention: Retention{KeepLast: 1}})
			wantEqual(t, "the starting generation", must(f.run.StartingGeneration(t.Context())).Number, want)
		}
	})
}

// twoGenerations returns a live Saver that has added two to an empty first one,
// which retention never takes. Generation 2 alone holds noise(1, 100_000).
func twoGenerations(f *fixture) *Saver {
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
		planned := f.prune(PruneOptions{DryRun: true})
		wantEqual(t, "the store after a dry run", readTree(t, f.location), before)

		marked := f.prune(PruneOptions{})
		wantEqual(t, "the first pass", marked, planned)
		if len(marked.Removed) != 1 || marked.BytesMarked < 100_000 || marked.BytesDeleted != 0 {
			t.Fatalf("the first pass gave %+v", marked)
		}
		time.Sleep(59 * time.Minute)
		wantEqual(t, "deleted within the hour", f.prune(PruneOptions{}).BytesDeleted, 0)
		time.Sleep(2 * time.Minute)
		wantEqual(t, "deleted after it", f.prune(PruneOptions{}).BytesDeleted, marked.BytesMarked)
		wantEqual(t, "packs and marks", len(f.names(repo.Packs))+len(f.names(repo.Marks)), 1)
		f.wantGeneration(3, f.tree())
	})
}

func TestThePacksOfAnAbandonedSaveGoToo(t *testing.T) {
	f := newFixture(t, files{"a": "a"})
	f.backend.once("create runs/run/generations", func(func() error) error { return errInjected })
	_, _, err := f.trySave(ReadOptions{})
	wantErrorOf(t, err, errInjected)
	wantEqual(t, "marked while young", f.prune(PruneOptions{}).BytesMarked, 0)

	check(t, os.Chtimes(f.location+"/"+f.run.repo.Key(repo.Packs, f.names(repo.Packs)[0]), time.Time{}, time.Now().Add(-2*time.Hour)))
	f.prune(PruneOptions{})
	f.ageMarks()
	f.prune(PruneOptions{})
	wantEqual(t, "packs", len(f.names(repo.Packs)), 0)
}

func TestPruneBesideASaveThatReusesOldData(t *testing.T) {
	revert := func(t *testing.T) (f, pruner *fixture, saver *Saver) {
		f = newFixture(t, nil)
		saver = twoGenerations(f)
		f.write(files{"data": noise(1, 100_000)})
		must(saver.Read(t.Context(), ReadOptions{}))
		return f, f.otherPod(nil), saver
	}
	sweep := func(pruner *fixture) {
		pruner.ageMarks()
		pruner.prune(PruneOptions{})
	}

	t.Run("marked before the upload: it is copied", func(t *testing.T) {
		f, pruner, saver := revert(t)
		pruner.prune(PruneOptions{})
		f.backend.once("create runs/run/generations", func(do func() error) error { sweep(pruner); return do() })
		must(saver.Upload(t.Context()))
		f.wantGeneration(4, f.tree())
	})
	t.Run("marked just before the commit: the second look spares it", func(t *testing.T) {
		f, pruner, saver := revert(t)
		f.backend.once("create runs/run/generations", func(do func() error) error { pruner.prune(PruneOptions{}); return do() })
		must(saver.Upload(t.Context()))
		wantEqual(t, "marks", len(f.names(repo.Marks)), 1)
		sweep(pruner)
		f.wantGeneration(4, f.tree())
	})
	t.Run("an old mark does not count once a generation has used the pack", func(t *testing.T) {
		f, pruner, saver := revert(t)
		f.backend.once("create runs/run/generations", func(do func() error) error { pruner.prune(PruneOptions{}); return do() })
		must(saver.Upload(t.Context()))
		pruner.ageMarks()
		f.write(files{"data": "something else"})
		f.step(saver)
		for range 2 {
			wantEqual(t, "deleted", pruner.prune(PruneOptions{}).BytesDeleted, 0)
		}
	})
	t.Run("deleted already: nothing is committed, and it is read again", func(t *testing.T) {
		f, pruner, saver := revert(t)
		pruner.prune(PruneOptions{Now: true})
		if _, err := saver.Upload(t.Context()); !errors.Is(err, errStale) || saver.Pending() {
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
		wantEqual(t, "removed", f.otherPod(nil).prune(PruneOptions{}).Removed, []uint64{2})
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
		step func(*fixture, *Saver)
		want bool
	}{
		"all but the larger .git": {func(f *fixture, _ *Saver) { remove(f, "a", "b", "c") }, true},
		"only .git":               {func(f *fixture, _ *Saver) { remove(f, ".git") }, true},
		"replaced by as many":     {func(f *fixture, _ *Saver) { remove(f, "a", "b"); f.write(numberedFiles("d", 30)) }, true},
		"caught halfway": {func(f *fixture, saver *Saver) {
			remove(f, "a")
			_, _, err := saver.Save(t.Context(), ReadOptions{Quiet: unclean})
			check(t, err)
			remove(f, "b")
		}, true},
		"a third": {func(f *fixture, _ *Saver) { remove(f, "a") }, false},
		"renamed": {func(f *fixture, _ *Saver) {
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

			removed := f.otherPod(nil).prune(PruneOptions{Now: true}).Removed
			if wantEqual(t, "kept", removed[0] != 2, c.want); c.want {
				f.wantGeneration(2, before)
				check(t, f.run.Unpin(t.Context(), 2))
				wantEqual(t, "removed once unpinned", f.prune(PruneOptions{}).Removed, []uint64{2})
			}
		})
	}
}

func TestAPinnedGenerationIsKept(t *testing.T) {
	f := newFixture(t, nil)
	twoGenerations(f)
	check(t, f.run.Pin(t.Context(), 2))
	wantErrorOf(t, f.run.Pin(t.Context(), 9), ErrNotFound)
	wantEqual(t, "kept", f.prune(PruneOptions{}).Kept, 3)
}
