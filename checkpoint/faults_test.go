package checkpoint_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/checkpoint/store"
)

// A pod's whole life is run again and again, with each of its store operations
// failing in turn: refused, done but not answered, or the last before a crash.
func TestAFailureAtEachStoreOperationLeavesTheOldOrTheNewGenerationWhole(t *testing.T) {
	// So many small packs that the save compacts, and marks that are old enough to act on.
	template := newFixture(t, nil)
	saver := template.saver()
	for i := range checkpoint.MaxSmallPacks {
		template.write(files{fmt.Sprint("file", min(i, checkpoint.MaxSmallPacks-2)): noise(uint64(i), 300)})
		template.step(saver)
	}
	template.prune(maintain.PruneOptions{Retention: maintain.Retention{KeepLast: 2}})
	template.ageMarks()
	old := template.tree()
	template.write(files{"new": "new", "dir/new": noise(99, 300)})

	for _, mode := range []string{"refused", "unanswered", "crashed"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			for nth := int64(1); ; nth++ {
				location := filepath.Join(t.TempDir(), "store")
				check(t, os.CopyFS(location, os.DirFS(template.location)))
				f := newFixtureAt(t, location, nil)
				f.opts.Workspace = template.opts.Workspace
				if !failNth(f, mode, nth, old) {
					if nth < 30 {
						t.Fatalf("a pod's life has only %d operations", nth)
					}
					return
				}
			}
		})
	}
}

// failNth reports whether there was an nth operation to fail.
func failNth(f *fixture, mode string, nth int64, old files) bool {
	t, ctx := f.t, f.t.Context()
	var count atomic.Int64
	f.backend.intercept(func(_ string, do func() error) error {
		n := count.Add(1)
		if n < nth || (n > nth && mode != "crashed") {
			return do()
		}
		if mode == "unanswered" {
			_ = do()
		}
		return errInjected
	})
	saved := false
	life := func() error {
		if err := f.run.Claim(ctx, f.opts.StateDir); err != nil {
			return err
		}
		if _, _, err := f.trySave(checkpoint.ReadOptions{}); err != nil {
			return err
		}
		saved = true
		_, err := maintain.Prune(ctx, f.run, maintain.PruneOptions{})
		return cmp.Or(err, f.run.Release(ctx))
	}
	err := life()
	f.backend.intercept(nil)
	if count.Load() < nth {
		check(t, err)
		return false
	}
	wantErrorOf(t, err, errInjected)
	f.wantWholeStore()
	if got := readTree(t, f.restore(0)); !maps.Equal(got, f.tree()) && (saved || !maps.Equal(got, old)) {
		t.Fatalf("after failure %d (%v), the newest generation is neither the old tree nor the new", nth, err)
	}

	check(t, life())
	f.wantGeneration(0, f.tree())
	wantEqual(t, "claims", must(f.run.Repo().Numbers(ctx, repo.Claims)), []uint64{1})
	return true
}

func TestAFailureAtEachOperationOfARestoreIsMadeGoodByTheNext(t *testing.T) {
	f := newFixture(t, files{"big": noise(1, 2<<20), "dir/a": "a"})
	f.save()
	ops := f.backend.record()
	f.restore(0)
	for nth := range int64(len(ops())) {
		var count atomic.Int64
		f.backend.intercept(func(_ string, do func() error) error {
			if count.Add(1) > nth {
				return errInjected
			}
			return do()
		})
		opts := checkpoint.RestoreOptions{Workspace: workDir(t)}
		_, err := f.run.Restore(t.Context(), opts)
		wantErrorOf(t, err, errInjected)
		if must(checkpoint.InspectWorkspace(opts.Workspace)) == checkpoint.WorkspaceFilled {
			t.Fatalf("after failure %d the target passes for a workspace", nth)
		}
		f.backend.intercept(nil)
		must(f.run.Restore(t.Context(), opts))
		wantEqual(t, "the target", readTree(t, opts.Workspace), f.tree())
	}
}

func TestAStoreThatIgnoresConditionalWritesIsRefused(t *testing.T) {
	f := newFixture(t, nil)
	f.backend.intercept(func(op string, do func() error) error {
		if err := do(); !strings.HasPrefix(op, "create") || !errors.Is(err, store.ErrExists) {
			return err
		}
		return nil
	})
	wantErrorOf(t, f.run.Claim(t.Context(), f.opts.StateDir), checkpoint.ErrInvalid, "conditional writes")
}
