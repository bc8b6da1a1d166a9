package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/store"
)

// A JournalID names an object of a run's journal.
type JournalID struct {
	// Claim is that of the sidecar that wrote it. Seq rises within a claim, with gaps.
	Claim, Seq uint64
}

func (id JournalID) name() string { return repo.NumberName(id.Claim) + "-" + repo.NumberName(id.Seq) }

// AppendJournal stores up to 4 MiB as the next object of the run's journal, which
// lasts as long as the run. r must have claimed it, and may be fenced. After an error the object may
// be there all the same.
func (r *Run) AppendJournal(ctx context.Context, data []byte) (JournalID, error) {
	c := r.claim.Load()
	switch {
	case c == nil:
		return JournalID{}, fmt.Errorf("run %q is not claimed yet", r.id)
	case len(data) > repo.MaxObject:
		return JournalID{}, errorOf(ErrInvalid, "a journal object of %d bytes is over the limit of %d", len(data), repo.MaxObject)
	}
	for range maxRounds {
		id, began := JournalID{c.Number, c.trail.seq.Add(1)}, time.Now()
		own, err := r.repo.Put(ctx, repo.Journal, id.name(), data)
		if own {
			c.trail.wrote(began)
			return id, nil
		}
		if c.trail.interrupt(); err != nil {
			return id, err
		}
		// If that was a fence, a step that cannot wait for the rest must still be refused.
		_ = r.CheckClaim(ctx)
		if err := r.skipTaken(ctx, c); err != nil {
			return JournalID{}, err
		}
	}
	return JournalID{}, fmt.Errorf("another writer took the journal's next number %d times in a row", maxRounds)
}

// skipTaken goes on after what an earlier process has written under the claim, or a later claim has fenced.
func (r *Run) skipTaken(ctx context.Context, c *claim) error {
	ids, err := r.JournalTail(ctx)
	for _, taken := range ids {
		if seq := c.trail.seq.Load(); taken.Claim == c.Number && taken.Seq > seq {
			c.trail.seq.Add(taken.Seq - seq)
		}
	}
	return err
}

// ClaimNumber returns the number of r's claim, or 0 if it has none.
func (r *Run) ClaimNumber() uint64 {
	if c := r.claim.Load(); c != nil {
		return c.Number
	}
	return 0
}

// ListJournal returns the objects of the run's journal, oldest first.
func (r *Run) ListJournal(ctx context.Context) ([]JournalID, error) {
	return journalIDs(r.repo.List(ctx, repo.Journal))
}

// JournalTail returns the end of ListJournal's result, at a cost that does not grow
// with the run: at least the newest 128 objects, unless some of them are lost.
func (r *Run) JournalTail(ctx context.Context) ([]JournalID, error) {
	return journalIDs(r.repo.Tail(ctx, repo.Journal))
}

func journalIDs(objects []store.Object, err error) ([]JournalID, error) {
	var ids []JournalID
	for _, o := range objects {
		first, second, _ := strings.Cut(o.Name, "-")
		claim, ok := repo.ParseNumber(first)
		if seq, ok2 := repo.ParseNumber(second); ok && ok2 {
			ids = append(ids, JournalID{claim, seq})
		}
	}
	return ids, err
}

// ReadJournal returns what AppendJournal stored, or ErrNotFound or ErrDamaged.
func (r *Run) ReadJournal(ctx context.Context, id JournalID) ([]byte, error) {
	data, err := r.repo.Get(ctx, repo.Journal, id.name())
	if errors.Is(err, store.ErrMissing) {
		err = kindError{err, ErrNotFound}
	}
	return data, err
}
