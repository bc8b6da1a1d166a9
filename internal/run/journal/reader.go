package journal

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"agent-sidecar/checkpoint"
)

const (
	parallelReads = 16
	// window is how many objects are fetched, or found in a roll-up, before their entries are passed on.
	window = parallelReads * rollUp
)

// A Source holds objects. A [*checkpoint.Run] is one.
type Source interface {
	ListJournal(ctx context.Context) ([]checkpoint.JournalID, error)
	JournalTail(ctx context.Context) ([]checkpoint.JournalID, error)
	ReadJournal(ctx context.Context, id checkpoint.JournalID) ([]byte, error)
}

// A Fold takes in what a journal holds, each entry once and in order.
type Fold[E any] interface {
	Entry(claim uint64, entry E)
	// Gap stands for whatever is damaged or missing.
	Gap()
	// Summary is the writer's state after the entries so far.
	Summary(summary []byte)
}

// A reader drops the entries that it has seen, since a write may be repeated.
type reader[E any] struct {
	from Source
	into Fold[E]
	next map[string]int // by writer
}

// Read reads the whole journal.
func Read[E any](ctx context.Context, from Source, into Fold[E]) error {
	r := reader[E]{from, into, map[string]int{}}
	ids, err := from.ListJournal(ctx)
	for err == nil && len(ids) > 0 {
		n := min(window, len(ids))
		for n < len(ids) && n < window+rollUp && ids[n-1].Seq%rollUp != 0 {
			n++
		}
		var objects []*object[E]
		if objects, err = r.fetchRolledUp(ctx, ids[:n]); err == nil {
			r.fold(objects)
		}
		ids = ids[n:]
	}
	return readError(err)
}

// ReadTail reads only what follows the newest summary that startFrom accepts. Without one near the end, it reads all.
func ReadTail[E any](ctx context.Context, from Source, into Fold[E], startFrom func(summary []byte) bool) error {
	r := reader[E]{from, into, map[string]int{}}
	ids, err := from.JournalTail(ctx)
	if err != nil {
		return readError(err)
	}
	ids = ids[max(len(ids)-rollUp, 0):]
	objects := make([]*object[E], len(ids))
	for i := range slices.Backward(ids) {
		if objects[i] == nil {
			// After an orderly stop the last alone will do. Otherwise go back to where a summary was due.
			due := i - int(ids[i].Seq%summaryEvery)
			wanted := func(j int) bool { return j == i || i < len(ids)-1 && due <= j && j < i }
			if err := r.fetch(ctx, ids, objects, wanted); err != nil {
				return readError(err)
			}
		}
		if o := objects[i]; o.Summary != nil && startFrom(o.Summary) {
			r.next[o.Writer] = o.First + len(o.entries)
			r.fold(objects[i+1:])
			return nil
		}
	}
	if len(ids) < rollUp { // that was all of it
		r.fold(objects)
		return nil
	}
	return Read(ctx, from, into)
}

func readError(err error) error {
	if err != nil {
		return fmt.Errorf("read the journal: %w", err)
	}
	return nil
}

type object[E any] struct {
	header
	claim uint64
	// entries has nil for each that is lost.
	entries []*E
	damaged bool
}

func (r *reader[E]) fold(objects []*object[E]) {
	for _, o := range objects {
		if o.damaged || o.First > r.next[o.Writer] {
			r.into.Gap()
		}
		for i, e := range o.entries {
			if o.First+i < r.next[o.Writer] {
				continue
			}
			if r.next[o.Writer] = o.First + i + 1; e == nil {
				r.into.Gap()
			} else {
				r.into.Entry(o.claim, *e)
			}
		}
		if o.Summary != nil && r.next[o.Writer] == o.First+len(o.entries) {
			r.into.Summary(o.Summary)
		}
	}
}

// fetchRolledUp returns the roll-ups among ids and the objects that none of them repeats, in order.
func (r *reader[E]) fetchRolledUp(ctx context.Context, ids []checkpoint.JournalID) ([]*object[E], error) {
	objects := make([]*object[E], len(ids))
	if err := r.fetch(ctx, ids, objects, func(i int) bool { return ids[i].Seq%rollUp == 0 }); err != nil {
		return nil, err
	}
	repeated := make([]bool, len(ids))
	for i, o := range objects {
		if o == nil || o.Since == 0 || o.damaged {
			continue
		}
		for j := i - 1; j >= 0 && ids[j].Claim == ids[i].Claim && ids[j].Seq >= o.Since; j-- {
			repeated[j] = true
		}
	}
	err := r.fetch(ctx, ids, objects, func(i int) bool { return objects[i] == nil && !repeated[i] })
	return slices.DeleteFunc(objects, func(o *object[E]) bool { return o == nil }), err
}

// fetch fills in the objects that are wanted.
func (r *reader[E]) fetch(ctx context.Context, ids []checkpoint.JournalID, objects []*object[E], wanted func(i int) bool) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i, id := range ids {
		if wanted(i) {
			group.Go(func() (err error) {
				objects[i], err = r.readObject(ctx, id)
				return err
			})
		}
	}
	return group.Wait()
}

func (r *reader[E]) readObject(ctx context.Context, id checkpoint.JournalID) (*object[E], error) {
	data, err := r.from.ReadJournal(ctx, id)
	if err != nil && !errors.Is(err, checkpoint.ErrDamaged) && !errors.Is(err, checkpoint.ErrNotFound) {
		return nil, err
	}
	o := &object[E]{claim: id.Claim}
	first, rest, _ := bytes.Cut(data, []byte("\n"))
	if err != nil || json.Unmarshal(first, &o.header) != nil {
		return &object[E]{damaged: true}, nil //nolint:nilerr // damage is part of the result
	}
	if o.Version > formatVersion {
		return nil, fmt.Errorf("it has format version %d, and this sidecar knows only version %d; upgrade it", o.Version, formatVersion)
	}
	for line := range bytes.Lines(rest) {
		var e *E
		if json.Unmarshal(line, &e) != nil {
			e = nil
		}
		o.entries = append(o.entries, e)
	}
	return o, nil
}

// NewestOpening returns the first entry that the newest claim wrote, or nil. It lists all only if that is not where it should be.
func NewestOpening[E any](ctx context.Context, from Source) (*E, error) {
	ids, err := from.JournalTail(ctx)
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	r := reader[E]{from: from}
	if e, err := r.opening(ctx, checkpoint.JournalID{Claim: ids[len(ids)-1].Claim, Seq: 1}); e != nil || err != nil {
		return e, err
	}
	ids, err = from.ListJournal(ctx)
	for _, id := range slices.Backward(slices.CompactFunc(ids, func(a, b checkpoint.JournalID) bool { return a.Claim == b.Claim })) {
		if e, err := r.opening(ctx, id); e != nil || err != nil {
			return e, err
		}
	}
	return nil, err
}

func (r *reader[E]) opening(ctx context.Context, id checkpoint.JournalID) (*E, error) {
	o, err := r.readObject(ctx, id)
	if err != nil || len(o.entries) == 0 || o.First != 0 {
		return nil, err
	}
	return o.entries[0], nil
}
