package checkpoint_test

import (
	"os"
	"testing"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/maintain"
)

// otherRun returns a pod with its own volumes, on another run of the same store.
func (f *fixture) otherRun(id string, tree files) *fixture {
	pod := f.otherPod(tree)
	pod.run = must(pod.run.Store().Run(id))
	return pod
}

func testFork(t *testing.T, f *fixture) {
	ctx := t.Context()
	f.write(files{"big": noise(1, 5<<20), "dir/small": "s", "deleted": noise(2, 500_000)})
	f.save()
	check(t, os.Remove(f.path("deleted")))
	f.save()
	want := f.tree()
	f.write(files{"later": "work"})
	f.save()

	attached := [][]byte{[]byte("first"), []byte("second")}
	for _, data := range attached {
		check(t, f.run.Attach(ctx, data))
	}

	fork := f.otherRun("fork", nil)
	ops := f.backend.record()
	g := must(fork.run.Fork(ctx, f.run, 2, func(g *checkpoint.Generation) { g.TraceID = "edited" }))
	wantEqual(t, "writes to the source", countOps(ops(), "create")+countOps(ops(), "delete"), 0)
	if stored := must(fork.run.Info(ctx)).StoredBytes; g.Number != 1 || g.TraceID != "edited" || stored > 5<<20+100_000 {
		t.Errorf("got %+v in %d bytes", g, stored)
	}
	_, err := fork.run.Fork(ctx, f.run, 2, nil)
	wantErrorOf(t, err, checkpoint.ErrInvalid, "new run id")
	_, err = f.otherRun("third", nil).run.Fork(ctx, f.run, 9, nil)
	wantErrorOf(t, err, checkpoint.ErrNotFound)

	check(t, maintain.Delete(ctx, f.run))
	fork.wantGeneration(1, want)
	wantEqual(t, "attachments", must(fork.run.Attachments(ctx)), attached)
}

func TestANewRunSharesTheLastOnesData(t *testing.T) {
	tree := files{"data": noise(1, 1<<20)}
	f := newFixture(t, tree)
	f.save()
	next := f.otherRun("next", tree)
	check(t, next.run.ShareData(t.Context(), f.run))
	if !os.SameFile(must(os.Stat(f.object(repo.Packs, 0))), must(os.Stat(next.object(repo.Packs, 0)))) {
		t.Error("the pack was copied")
	}
	if _, uploaded := next.save(); uploaded.BytesUploaded > 2<<10 {
		t.Errorf("%d bytes were uploaded", uploaded.BytesUploaded)
	}
	check(t, maintain.Delete(t.Context(), f.run))
	next.wantGeneration(1, next.tree())
}
