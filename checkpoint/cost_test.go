package checkpoint_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/maintain"
)

// sidecar claims the run, and returns its Saver.
func (f *fixture) sidecar() *checkpoint.Saver {
	check(f.t, f.run.Claim(f.t.Context(), f.opts.StateDir))
	return f.saver()
}

func TestAStepListsNothing(t *testing.T) {
	f := newFixture(t, files{"a": "a"})
	f.step(f.sidecar())
	f = f.otherPod(nil)
	must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: f.opts.Workspace}))
	saver := f.sidecar()
	ops := f.backend.record()
	for step := range 40 {
		// Content comes back from packs that the newest generation has left, and some steps change nothing.
		if step%5 > 0 {
			f.write(files{"a": noise(uint64(step%3), 1000), fmt.Sprint("b", step): noise(uint64(step), 100)})
		}
		f.step(saver)
	}
	wantEqual(t, "listings", countOps(ops(), "list"), 0)
	f.wantGeneration(0, f.tree())
}

func TestAStepEndsUpNewestWhateverOthersHaveWrittenAndPruned(t *testing.T) {
	for _, changes := range []bool{true, false} {
		f := newFixture(t, files{"a": "a"})
		saver := f.sidecar()
		f.step(saver)
		for i := range 4 {
			f.otherPod(files{"by": fmt.Sprint("checkpoint create ", i)}).save()
		}
		f.otherPod(nil).prune(maintain.PruneOptions{})
		if changes {
			f.write(files{"a": "changed"})
		}
		_, uploaded := f.step(saver)
		wantEqual(t, "the step's generation", uploaded.Generation.Number, 6)
		f.wantGeneration(0, f.tree())
	}
}

func TestAStalePodsStepDoesNotTakeANumberThatRetentionHasFreed(t *testing.T) {
	old := newFixture(t, files{"a": "a"})
	oldSaver := old.sidecar()
	old.step(oldSaver)
	next := old.otherPod(nil)
	saver := next.sidecar()
	for i := range 3 {
		next.write(files{"step": fmt.Sprint(i)})
		next.step(saver)
	}
	next.prune(maintain.PruneOptions{})

	old.write(files{"late": "work"})
	_, _, err := oldSaver.Save(t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerStep})
	wantErrorOf(t, err, checkpoint.ErrFenced)
	wantEqual(t, "generations", old.names(repo.Generations), []string{repo.NumberName(1), repo.NumberName(4)})
}

func TestTheJournalsTailIsShortAndComplete(t *testing.T) {
	ctx, first := t.Context(), newFixture(t, nil)
	// As an earlier release left it, with no bookmark.
	folder := first.location + "/" + first.run.Repo().Path(repo.Journal)
	check(t, os.MkdirAll(folder, 0o700))
	for seq := range uint64(900) {
		check(t, os.WriteFile(folder+"/"+repo.NumberName(1)+"-"+repo.NumberName(seq+1), nil, 0o600))
	}
	check(t, first.run.Claim(ctx, first.opts.StateDir))
	wantEqual(t, "the first tail", len(must(first.run.JournalTail(ctx))), 900)

	// No pod writes enough by itself to move the bookmark.
	for range 5 {
		pod := first.otherPod(nil)
		check(t, pod.run.Claim(ctx, pod.opts.StateDir))
		must(pod.run.JournalTail(ctx))
		for range 90 {
			must(pod.run.AppendJournal(ctx, nil))
		}
		reader := first.otherPod(nil).run
		all, tail := must(reader.ListJournal(ctx)), must(reader.JournalTail(ctx))
		if len(tail) < repo.MinTail || len(tail) > 512 || !slices.Equal(tail, all[len(all)-len(tail):]) {
			t.Fatalf("the tail has %d of %d objects", len(tail), len(all))
		}
	}
	if names := first.names(repo.Bookmarks); len(names) != 1 || !strings.HasPrefix(names[0], "journal.") {
		t.Errorf("the bookmarks are %q", names)
	}
}

func TestABookmarkPastTheEndHidesNoGeneration(t *testing.T) {
	f := newFixture(t, files{"a": "a"})
	f.save()
	check(t, f.run.Repo().Touch(t.Context(), repo.Bookmarks, "generations."+repo.NumberName(400)))
	wantEqual(t, "the newest", must(f.otherPod(nil).run.StartingGeneration(t.Context())).Number, 1)
}

func TestAPackThatIsWrittenOverAfterTheRestoreIsStoredAgain(t *testing.T) {
	f := newFixture(t, files{"a": noise(1, 1000)})
	f.step(f.sidecar())
	f = f.otherPod(nil)
	must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: f.opts.Workspace}))
	saver := f.sidecar()
	letStampsSettle()
	f.harmAll(repo.Packs, harms["written over at its end"])
	_, _, err := saver.Save(t.Context(), checkpoint.ReadOptions{Trigger: checkpoint.TriggerTimer})
	check(t, err)
	f.wantGeneration(0, f.tree())
}
