package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/checkpoint/store"
)

func TestOnADirectory(t *testing.T) {
	testStore(t, func(t *testing.T) string { return "file://" + filepath.Join(t.TempDir(), "store") })
}

// testStore holds the tests that every kind of store must pass.
func testStore(t *testing.T, newLocation func(*testing.T) string) {
	testRuns(t, func(t *testing.T) *fixture { return newFixtureAt(t, newLocation(t), nil) })
}

func testRuns(t *testing.T, newPod func(*testing.T) *fixture) {
	for name, test := range map[string]func(*testing.T, *fixture){
		"objects":                        testObjects,
		"the journal":                    testJournal,
		"a fork":                         testFork,
		"one of racing creates wins":     testRacingCreates,
		"racing savers lose no commit":   testRacingSavers,
		"racing claims leave one owner":  testRacingClaims,
		"a replaced pod is fenced":       testFencing,
		"a lost reply to the commit":     testLostReply,
		"runs are listed and deleted":    testRunsAndDelete,
		"a random history is kept exact": func(_ *testing.T, f *fixture) { checkRandomHistory(f, 100, 25) },
	} {
		t.Run(name, func(t *testing.T) { test(t, newPod(t)) })
	}
}

func testObjects(t *testing.T, f *fixture) {
	ctx, b := t.Context(), f.backend
	big := noise(1, 9<<20)
	for key, content := range map[string]string{"a/big": big, "a/empty": "", "a/sub/x": "x", "ab/y": "y"} {
		check(t, errorFrom(b.Create(ctx, key, store.Bytes([]byte(content)))))
	}
	wantErrorOf(t, errorFrom(b.Create(ctx, "a/big", store.Bytes([]byte(big[1:])))), store.ErrExists)
	wantEqual(t, "a range", string(must(b.Read(ctx, "a/big", 5, 10))), big[5:15])
	wantEqual(t, "a range over the end", string(must(b.Read(ctx, "a/big", 9<<20-3, 10))), big[9<<20-3:])
	wantEqual(t, "a range past the end", len(must(b.Read(ctx, "ab/y", 7, 10))), 0)
	wantEqual(t, "an empty object", len(must(b.Read(ctx, "a/empty", 0, 10))), 0)
	wantEqual(t, "names", namesIn(t, b, "a", ""), []string{"big", "empty", "sub"})
	wantEqual(t, "names after one", namesIn(t, b, "a", "big"), []string{"empty", "sub"})
	wantEqual(t, "names of nothing", len(namesIn(t, b, "none", "")), 0)
	if o := must(b.List(ctx, "a", ""))[0]; o.Size != 9<<20 || time.Since(o.ModTime).Abs() > time.Hour {
		t.Errorf("listed as %+v", o)
	}
	if version := must(b.Create(ctx, "v/x", store.Bytes([]byte("x")))); version != "" {
		wantEqual(t, "the listed version", must(b.List(ctx, "v", ""))[0].Version, version)
	}
	for range 2 {
		check(t, b.Delete(ctx, "a/big"))
	}
	_, err := b.Read(ctx, "a/big", 0, 1)
	wantErrorOf(t, err, store.ErrMissing)

	once, cancel := context.WithTimeout(ctx, 400*time.Millisecond) // too short for a retry
	defer cancel()
	wantErrorOf(t, errorFrom(b.Create(once, "a/cut", io.NewSectionReader(failingHalfway{}, 0, 4))), nil)
	_, err = b.Read(ctx, "a/cut", 0, 4)
	wantErrorOf(t, err, store.ErrMissing)
}

type failingHalfway struct{}

func (failingHalfway) ReadAt(p []byte, _ int64) (int, error) { return copy(p, "ha"), errInjected }

// race calls do for n contenders at once.
func race(t *testing.T, n int, do func(i int) error) {
	errs := make([]error, n)
	var contenders sync.WaitGroup
	for i := range n {
		contenders.Go(func() { errs[i] = do(i) })
	}
	contenders.Wait()
	check(t, errors.Join(errs...))
}

func testRacingCreates(t *testing.T, f *fixture) {
	for round := range 5 {
		key := fmt.Sprint("race/", round)
		var winners, winner atomic.Int64
		race(t, 8, func(i int) error {
			err := errorFrom(f.backend.Create(t.Context(), key, store.Bytes([]byte{byte(i)})))
			if err == nil {
				winners.Add(1)
				winner.Store(int64(i))
			} else if !errors.Is(err, store.ErrExists) {
				return err
			}
			return nil
		})
		wantEqual(t, "winners", winners.Load(), 1)
		wantEqual(t, "the content", must(f.backend.Read(t.Context(), key, 0, 9)), []byte{byte(winner.Load())})
	}
}

func testRacingSavers(t *testing.T, f *fixture) {
	const writers, rounds = 4, 4
	var trees sync.Map
	defer keepDoing(func() {
		if _, err := maintain.Prune(t.Context(), f.run, maintain.PruneOptions{Retention: maintain.Retention{KeepLast: 10}}); err != nil {
			t.Error(err)
		}
		time.Sleep(5 * time.Millisecond)
	})()
	race(t, writers, func(i int) error {
		pod := f.otherPod(files{"shared": noise(1, 10_000)})
		for round := range rounds {
			pod.write(files{"own": fmt.Sprint(i, round)})
			_, uploaded, err := pod.trySave(checkpoint.ReadOptions{})
			if err != nil {
				return err
			}
			if _, taken := trees.Swap(uploaded.Generation.Number, pod.tree()); taken {
				return fmt.Errorf("generation %d was committed twice", uploaded.Generation.Number)
			}
		}
		return nil
	})
	for number := uint64(writers * rounds); number > writers*rounds-10; number-- {
		tree, _ := trees.Load(number)
		f.wantGeneration(number, tree.(files))
	}
}

func testRacingClaims(t *testing.T, f *fixture) {
	var pods []*fixture
	for range 6 {
		pods = append(pods, f.otherPod(nil))
	}
	race(t, len(pods), func(i int) error {
		if err := pods[i].run.Claim(t.Context(), pods[i].opts.StateDir); !errors.Is(err, checkpoint.ErrFenced) {
			return err
		}
		return nil
	})
	owners := slices.DeleteFunc(pods, func(pod *fixture) bool { return errors.Is(pod.run.CheckClaim(t.Context()), checkpoint.ErrFenced) })
	wantEqual(t, "owners", len(owners), 1)
}

func testFencing(t *testing.T, old *fixture) {
	ctx := t.Context()
	restart := func(pod *fixture) error { return pod.otherPod(nil).run.Claim(ctx, pod.opts.StateDir) }
	check(t, old.run.Claim(ctx, old.opts.StateDir))
	oldSaver := old.saver()
	old.step(oldSaver)

	check(t, restart(old))
	old.otherPod(files{"by": "checkpoint create"}).save()
	check(t, old.run.CheckClaim(ctx))
	_, uploaded := old.step(oldSaver)
	wantEqual(t, "the generation after another's", uploaded.Generation.Number, 3)

	next := old.otherPod(nil)
	check(t, next.run.Claim(ctx, next.opts.StateDir))
	check(t, old.run.Release(ctx))
	wantEqual(t, "handed over", must(next.run.HandedOver(ctx)), true)
	for i := range 3 {
		next.write(files{"step": fmt.Sprint(i)})
		next.save()
	}
	// The number that the old pod would take next is free again.
	next.prune(maintain.PruneOptions{})

	old.write(files{"late": "work"})
	_, _, err := oldSaver.Save(ctx, checkpoint.ReadOptions{})
	wantErrorOf(t, err, checkpoint.ErrFenced, "claim 2")
	_, err = maintain.Prune(ctx, old.run, maintain.PruneOptions{Now: true})
	wantErrorOf(t, err, checkpoint.ErrFenced)
	wantErrorOf(t, restart(old), checkpoint.ErrFenced)
	wantEqual(t, "generations", next.names(repo.Generations), []string{repo.NumberName(1), repo.NumberName(6)})

	// A sidecar that restarts after its release has work again.
	check(t, next.run.Release(ctx))
	check(t, restart(next))
	last := old.otherPod(nil)
	check(t, last.run.Claim(ctx, last.opts.StateDir))
	wantEqual(t, "handed over", must(last.run.HandedOver(ctx)), false)
}

func testLostReply(t *testing.T, f *fixture) {
	f.write(files{"a": "1"})
	*f.run.Store().Backend() = store.Retrying(f.backend)
	f.run = must(f.run.Store().Run("run"))
	f.backend.once("create runs/run/generations", func(do func() error) error {
		check(t, do())
		return store.Transient(errInjected)
	})
	if _, uploaded := f.save(); uploaded.Generation.Number != 1 || uploaded.Unchanged {
		t.Errorf("the retry gave %+v", uploaded)
	}

	f.write(files{"a": "2"})
	f.backend.once("create runs/run/generations", func(do func() error) error { return errors.Join(do(), errInjected) })
	saver := f.saver()
	_, _, err := saver.Save(t.Context(), checkpoint.ReadOptions{})
	wantErrorOf(t, err, errInjected)
	wantEqual(t, "the next attempt's generation", f.commit(saver, must(saver.Read(t.Context(), checkpoint.ReadOptions{}))).Generation.Number, 2)
	wantEqual(t, "generations", len(f.names(repo.Generations)), 2)
	f.wantGeneration(2, f.tree())
}

func testRunsAndDelete(t *testing.T, f *fixture) {
	ctx, s, doomed := t.Context(), f.run.Store(), f.run
	check(t, doomed.Claim(ctx, f.opts.StateDir))
	twoGenerations(f)
	f.prune(maintain.PruneOptions{})
	f.run = must(s.Run("run-2"))
	f.save()

	runs := must(s.Runs(ctx))
	if len(runs) != 2 || runs[0].Generations != 2 || runs[0].Newest != 3 || !runs[0].Claimed || runs[0].StoredBytes < 200_000 || runs[1].Claimed {
		t.Fatalf("got %+v", runs)
	}
	check(t, maintain.Delete(ctx, doomed))
	wantEqual(t, "runs", namesIn(t, f.backend, "runs", ""), []string{"run-2"})
	f.wantGeneration(1, f.tree())
}
