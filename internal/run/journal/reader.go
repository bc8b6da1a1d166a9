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
	ReadJournal(ctx context.Context, id checkpoint.JournalID) ([]byte, error)
}

// Read passes each entry to apply, once and in order. It goes past whatever is
// damaged or missing, and reports whether there was any such thing.
func Read(ctx context.Context, from Source, apply func(Entry)) (whole bool, err error) {
	ids, err := from.ListJournal(ctx)
	if err != nil {
		return false, fmt.Errorf("read the journal: %w", err)
	}
	whole = true
	next := map[string]int{} // by writer
	for len(ids) > 0 {
		n := min(window, len(ids))
		for n < len(ids) && n < window+rollUp && ids[n-1].Seq%rollUp != 0 {
			n++
		}
		objects, err := fetch(ctx, from, ids[:n])
		if err != nil {
			return false, fmt.Errorf("read the journal: %w", err)
		}
		for _, o := range objects {
			whole = whole && !o.damaged && o.First <= next[o.Writer]
			for i, e := range o.entries {
				if o.First+i >= next[o.Writer] {
					next[o.Writer] = o.First + i + 1
					apply(e)
				}
			}
		}
		ids = ids[n:]
	}
	return whole, nil
}

type object struct {
	header
	entries []Entry
	damaged bool
}

// fetch returns the roll-ups among ids and the objects that none of them repeats, in order.
func fetch(ctx context.Context, from Source, ids []checkpoint.JournalID) ([]*object, error) {
	objects := make([]*object, len(ids))
	get := func(wanted func(i int) bool) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallelReads)
		for i, id := range ids {
			if wanted(i) {
				group.Go(func() (err error) {
					objects[i], err = readObject(ctx, from, id)
					return err
				})
			}
		}
		return group.Wait()
	}
	if err := get(func(i int) bool { return ids[i].Seq%rollUp == 0 }); err != nil {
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
	err := get(func(i int) bool { return objects[i] == nil && !repeated[i] })
	return slices.DeleteFunc(objects, func(o *object) bool { return o == nil }), err
}

func readObject(ctx context.Context, from Source, id checkpoint.JournalID) (*object, error) {
	data, err := from.ReadJournal(ctx, id)
	if errors.Is(err, checkpoint.ErrDamaged) || errors.Is(err, checkpoint.ErrNotFound) {
		return &object{damaged: true}, nil
	} else if err != nil {
		return nil, err
	}
	o := new(object)
	first, rest, _ := bytes.Cut(data, []byte("\n"))
	if o.damaged = json.Unmarshal(first, &o.header) != nil; o.damaged {
		return o, nil
	}
	if o.Version > formatVersion {
		return nil, fmt.Errorf("it has format version %d, and this sidecar knows only version %d; upgrade it", o.Version, formatVersion)
	}
	for line := range bytes.Lines(rest) {
		var e Entry
		if json.Unmarshal(line, &e) != nil {
			e, o.damaged = Entry{}, true
		}
		if e.Start != nil {
			e.Start.Claim = id.Claim
		}
		o.entries = append(o.entries, e)
	}
	return o, nil
}
