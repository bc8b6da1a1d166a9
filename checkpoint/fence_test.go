package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
)

// onABucket claims the run, and writes the journal until that vouches for the claim.
func (f *fixture) onABucket() *checkpoint.Saver {
	f.run.Store().PassForABucket()
	saver := f.sidecar()
	check(f.t, f.release("start"))
	return saver
}

// release is what a sidecar does before the agent gets a step.
func (f *fixture) release(step string) error {
	if _, err := f.run.AppendJournal(f.t.Context(), []byte(step)); err != nil || !f.run.Vouched().IsZero() {
		return err
	}
	return f.run.CheckClaim(f.t.Context())
}

// commitStep is what it does with the step's results.
func (f *fixture) commitStep(saver *checkpoint.Saver) error {
	snap := must(saver.Read(f.t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerStep}))
	defer saver.Release(snap)
	snap.BeforeCommit = func(uint64, checkpoint.Changes) { _, _ = f.run.AppendJournal(f.t.Context(), nil) }
	return errorFrom(saver.Commit(f.t.Context(), snap))
}

func TestAStepOnABucketIsFourWritesWithTheRecordLast(t *testing.T) {
	f := newFixture(t, files{"a": "a"})
	saver := f.onABucket()
	ops := f.backend.record()
	check(t, f.release("step"))
	f.write(files{"a": "changed"})
	check(t, f.commitStep(saver))
	got := ops()
	if len(got) != 4 {
		t.Fatalf("the requests were %q", got)
	}
	for i, folder := range []repo.Folder{repo.Journal, repo.Packs, repo.Journal, repo.Generations} {
		if !strings.HasPrefix(got[i], "create") || !strings.Contains(got[i], string(folder)) {
			t.Errorf("the requests were %q", got)
		}
	}
}

func TestAnOldPodOnABucketIsFencedAtItsNextWrite(t *testing.T) {
	for name, write := range map[string]func(*fixture, *checkpoint.Saver) error{
		"a release": func(f *fixture, _ *checkpoint.Saver) error { return f.release("late") },
		"a commit":  (*fixture).commitStep,
		"a commit whose journal fails": func(f *fixture, saver *checkpoint.Saver) error {
			f.failJournal(func() bool { return true })
			return f.commitStep(saver)
		},
		"a release that has no time left once it has met the fence": func(f *fixture, _ *checkpoint.Saver) error {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			f.backend.intercept(func(op string, do func() error) error {
				if strings.HasPrefix(op, "list") {
					cancel()
				}
				if ctx.Err() != nil {
					return ctx.Err()
				}
				return do()
			})
			wantErrorOf(t, errorFrom(f.run.AppendJournal(ctx, nil)), context.Canceled)
			return f.run.CheckClaim(ctx)
		},
		"a release after one that failed on the fence's number": func(f *fixture, _ *checkpoint.Saver) error {
			var failed atomic.Bool
			f.failJournal(func() bool { return !failed.Swap(true) })
			wantErrorOf(t, f.release("lost"), errInjected)
			return f.release("late")
		},
	} {
		t.Run(name, func(t *testing.T) {
			old := newFixture(t, files{"a": "a"})
			saver := old.onABucket()
			// This one dies between its claim and its fence.
			crashed := old.otherPod(nil)
			crashed.failJournal(func() bool { return true })
			wantErrorOf(t, crashed.run.Claim(t.Context(), crashed.opts.StateDir), errInjected)
			old.otherPod(nil).sidecar()
			wantErrorOf(t, write(old, saver), checkpoint.ErrFenced)
			wantEqual(t, "generations", len(old.names(repo.Generations)), 0)
		})
	}
}

func (f *fixture) failJournal(fails func() bool) {
	f.backend.intercept(func(op string, do func() error) error {
		if strings.HasPrefix(op, "create") && strings.Contains(op, string(repo.Journal)) && fails() {
			return errInjected
		}
		return do()
	})
}

// The old pod releases steps, some of whose writes fail, between any two requests of the new one.
func TestEveryStepThatIsReleasedIsKnownToTheNextPod(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		old := newFixture(t, nil)
		old.onABucket()
		old.failJournal(func() bool { return random.IntN(8) == 0 })
		var released []string
		var fenced bool
		work := func(steps int) {
			for range steps {
				step := fmt.Sprint("step ", random.Uint64())
				err := old.release(step)
				if fenced = fenced || errors.Is(err, checkpoint.ErrFenced); err == nil {
					released = append(released, step)
				}
			}
		}
		next, turn := old.otherPod(nil), make(chan struct{}, 1)
		next.backend.intercept(func(_ string, do func() error) error {
			turn <- struct{}{}
			defer func() { <-turn }()
			work(random.IntN(2))
			return do()
		})
		check(t, next.run.Claim(t.Context(), next.opts.StateDir))
		var known []string
		for _, id := range must(next.run.ListJournal(t.Context())) {
			known = append(known, string(must(next.run.ReadJournal(t.Context(), id))))
		}
		work(5)
		if i := slices.IndexFunc(released, func(step string) bool { return !slices.Contains(known, step) }); i >= 0 || !fenced {
			t.Fatalf("seed %d: fenced: %t; of %d released steps, the next pod lacks number %d", seed, fenced, len(released), i+1)
		}
	}
}
