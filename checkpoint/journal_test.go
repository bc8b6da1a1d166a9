package checkpoint_test

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/maintain"
)

func testJournal(t *testing.T, f *fixture) {
	ctx := t.Context()
	_, err := f.run.AppendJournal(ctx, []byte("too early"))
	wantErrorOf(t, err, nil, "not claimed")

	restarted, next := f.otherPod(nil), f.otherPod(nil)
	restarted.opts.StateDir = f.opts.StateDir
	written := []string{"a\n", "", "c", "d\nd", "e", "f"}
	for i, pod := range []*fixture{f, restarted, next} {
		check(t, pod.run.Claim(ctx, pod.opts.StateDir))
		must(pod.run.AppendJournal(ctx, []byte(written[2*i])))
		must(pod.run.AppendJournal(ctx, []byte(written[2*i+1])))
	}
	wantErrorOf(t, f.run.CheckClaim(ctx), checkpoint.ErrFenced)
	must(f.run.AppendJournal(ctx, []byte("fenced")))
	if written = slices.Insert(written, 4, "fenced"); f.run.Remote() {
		written = slices.Insert(written, 4, `{"version":1,"fenced_by":2}`+"\n")
	}

	next.save()
	next.prune(maintain.PruneOptions{Now: true})
	var read []string
	for _, id := range must(f.run.ListJournal(ctx)) {
		read = append(read, string(must(f.run.ReadJournal(ctx, id))))
	}
	wantEqual(t, "the journal", read, written)

	check(t, next.run.EndClaim(ctx))
	check(t, maintain.Delete(ctx, next.run))
	_, err = f.run.ReadJournal(ctx, checkpoint.JournalID{1, 1})
	wantErrorOf(t, err, checkpoint.ErrNotFound)
}

func TestADamagedJournalObjectIsReported(t *testing.T) {
	f := newFixture(t, nil)
	check(t, f.run.Claim(t.Context(), f.opts.StateDir))
	id := must(f.run.AppendJournal(t.Context(), []byte("entry\n")))
	check(t, os.Truncate(f.object(repo.Journal, 0), 6))
	_, err := f.run.ReadJournal(t.Context(), id)
	wantErrorOf(t, err, checkpoint.ErrDamaged)
}

func TestADamagedAttachmentIsPassedOverAndNamed(t *testing.T) {
	f := newFixture(t, nil)
	check(t, errors.Join(f.run.Attach(t.Context(), []byte("lost")), f.run.Attach(t.Context(), []byte("sound"))))
	check(t, os.Truncate(f.object(repo.Attachments, 0), 4))
	all, err := f.run.Attachments(t.Context())
	wantErrorOf(t, err, checkpoint.ErrDamaged, f.names(repo.Attachments)[0])
	wantEqual(t, "the others", all, [][]byte{[]byte("sound")})
}

func TestARunIsLiveUntilItsSidecarStopsOrFallsSilent(t *testing.T) {
	f := newFixture(t, nil)
	ctx := t.Context()
	wantLive := func(when string, want bool) { wantEqual(t, "live "+when, must(f.run.Info(ctx)).Live, want) }
	check(t, f.run.Claim(ctx, f.opts.StateDir))
	wantLive("after the claim", true)
	check(t, os.Chtimes(f.object(repo.Beats, 0), time.Time{}, time.Now().Add(-checkpoint.DeadAfter)))
	wantLive("after silence", false)
	must(f.run.AppendJournal(ctx, nil))
	wantLive("after a write to the journal", true)

	next := f.otherPod(nil)
	check(t, next.run.Claim(ctx, next.opts.StateDir))
	wantLive("in a new pod", true)
	check(t, next.run.EndClaim(ctx))
	check(t, next.run.KeepClaim(ctx))
	wantLive("after a stop", false)
	wantEqual(t, "pods that died", len(must(f.run.Heartbeats(ctx))), 1)
}
