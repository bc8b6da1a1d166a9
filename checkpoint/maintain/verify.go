package maintain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/parallel"
	"agent-sidecar/checkpoint/internal/repo"
)

// VerifyResult says what Verify found.
type VerifyResult struct {
	// Intact and Damaged list generations. One with a damaged record is in neither.
	Intact  []uint64 `json:"whole"`
	Damaged []uint64 `json:"damaged"`
	Packs   int      `json:"packs"`
	// Bytes counts what was fetched and checked, as it is stored.
	Bytes int64 `json:"bytes"`
	// Problems has a sentence for each fault. JournalProblems counts those in the journal and the attachments, which no restore needs.
	Problems        []string `json:"problems"`
	JournalProblems int      `json:"journal_problems,omitempty"`
}

// Verify fetches all the data of a generation, or for 0 of every one and of the
// journal, and checks it against its hashes. If there are problems it returns them, with ErrDamaged.
func Verify(ctx context.Context, run *checkpoint.Run, generation uint64, progress checkpoint.Progress) (VerifyResult, error) {
	v := newVerifier(run)
	records, err := v.records(ctx, generation)
	if err == nil {
		err = v.check(ctx, records, progress)
	}
	inGenerations := len(v.Problems)
	if err == nil && generation == 0 {
		err = cmp.Or(v.checkObjects(ctx, repo.Journal), v.checkObjects(ctx, repo.Attachments))
	}
	if err != nil {
		return VerifyResult{}, err
	}
	switch v.JournalProblems = len(v.Problems) - inGenerations; {
	case inGenerations > 0:
		return v.VerifyResult, fmt.Errorf("%w: run %q has generations that are not whole, or packs with faults", checkpoint.ErrDamaged, run.ID())
	case v.JournalProblems > 0:
		return v.VerifyResult, fmt.Errorf("%w: the journal of run %q has faults; its generations are whole", checkpoint.ErrDamaged, run.ID())
	}
	return v.VerifyResult, nil
}

type verifier struct {
	VerifyResult
	run     *checkpoint.Run
	indexes map[pack.ID]*pack.Pack
	bad     map[*pack.Frame]bool
}

func newVerifier(run *checkpoint.Run) *verifier {
	return &verifier{
		VerifyResult{Intact: []uint64{}, Damaged: []uint64{}, Problems: []string{}},
		run, map[pack.ID]*pack.Pack{}, map[*pack.Frame]bool{},
	}
}

// check sorts records into whole and damaged. It fetches no pack that an earlier call has.
func (v *verifier) check(ctx context.Context, records []*checkpoint.Record, progress checkpoint.Progress) error {
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(checkpoint.PacksOf(records...))), func(id pack.ID) bool { return v.indexes[id] != nil })
	err := v.checkPacks(ctx, ids, progress)
	for _, rec := range records {
		if err == nil {
			err = v.checkGeneration(ctx, rec)
		}
	}
	return err
}

// note keeps an error that is damage, and returns any other.
func (v *verifier) note(err error) error {
	if !errors.Is(err, checkpoint.ErrDamaged) {
		return err
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		v.Problems = append(v.Problems, strings.Replace(line, checkpoint.ErrDamaged.Error()+": ", "", 1))
	}
	return nil
}

func (v *verifier) records(ctx context.Context, generation uint64) ([]*checkpoint.Record, error) {
	if generation != 0 {
		rec, err := v.run.Record(ctx, generation)
		if err != nil {
			return nil, v.note(err)
		}
		return []*checkpoint.Record{rec}, nil
	}
	records, err := v.run.Records(ctx)
	return records, v.note(err)
}

// checkObjects reads all of a folder whose objects each have a checksum or a seal.
func (v *verifier) checkObjects(ctx context.Context, folder repo.Folder) error {
	names, err := v.run.Repo().Names(ctx, folder)
	if err != nil {
		return err
	}
	damage, err := v.run.Repo().GetEach(ctx, folder, names, func(int, []byte) error { return nil })
	return cmp.Or(err, v.note(damage))
}

// checkPacks reads each pack once, however many generations share it.
func (v *verifier) checkPacks(ctx context.Context, ids []pack.ID, progress checkpoint.Progress) error {
	packs, damage, err := v.run.Repo().Indexes(ctx, ids, false)
	if err != nil {
		return err
	}
	var frames []*pack.Frame
	for i, p := range packs {
		if p == nil {
			_ = v.note(damage[i])
			continue
		}
		v.indexes[p.ID], frames = p, append(frames, p.Frames...)
	}
	for _, f := range frames {
		v.Bytes += f.Stored
	}
	v.Packs = len(ids)
	reader, checked := v.run.Repo().NewReader(nil), progress.Counter(v.Bytes)
	var mu sync.Mutex
	err = parallel.Each(ctx, parallel.Requests, frames, func(ctx context.Context, _ int, f *pack.Frame) error {
		_, err := reader.Frame(ctx, f, nil)
		if checked(f.Stored); err == nil {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		v.bad[f] = true
		return v.note(err)
	})
	slices.Sort(v.Problems)
	v.Problems = slices.Compact(v.Problems)
	return err
}

func (v *verifier) checkGeneration(ctx context.Context, rec *checkpoint.Record) error {
	reader := v.run.Repo().NewReader(new(pack.Catalog))
	for _, id := range rec.Packs {
		if p := v.indexes[id]; p != nil {
			reader.Add(p)
		}
	}
	if err := rec.Check(ctx, reader, v.bad); err != nil {
		v.Damaged = append(v.Damaged, rec.Number)
		return v.note(fmt.Errorf("generation %d: %w", rec.Number, err))
	}
	v.Intact = append(v.Intact, rec.Number)
	return nil
}
