package checkpoint

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"agent-sidecar/checkpoint/internal/pack"
)

// parallelPacks is how many packs are uploaded at once.
const parallelPacks = 4

// A spooler takes the packs that one writer seals. They wait on the local disk
// while there is room. After that they go straight on to the store, and the
// writer waits for them.
type spooler struct {
	packs *packSet
	dir   string
	// helpers is how many goroutines may compress beside the writer's callers.
	helpers int
	// room is the size of the spool. With none, every pack is uploaded at once.
	room int64
	// overflow, if set, is called when the room runs out.
	overflow func()
}

// write calls fill with a writer that skips the blobs in known, and returns once
// the others are all spooled or stored.
func (sp spooler) write(ctx context.Context, known *pack.Catalog, fill func(context.Context, *pack.Writer) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sends, ctx := errgroup.WithContext(ctx)
	sends.SetLimit(parallelPacks)
	w, err := sp.packs.repo.NewWriter(ctx, sp.dir, known, sp.helpers, func(spooled *pack.Spooled) error {
		due, err := sp.take(spooled)
		for _, id := range due {
			sends.Go(func() error { return sp.packs.send(ctx, id) })
		}
		if err != nil {
			return err
		}
		return context.Cause(ctx)
	})
	if err != nil {
		return err
	}
	w.Tools = &sp.packs.tools
	err = fill(ctx, w)
	if err == nil {
		err = w.Flush()
	}
	if err != nil {
		cancel()
	}
	w.Close()
	// A failed upload cancels the rest, and is then the better explanation.
	if sendErr := sends.Wait(); sendErr != nil && (err == nil || !errors.Is(sendErr, context.Canceled)) {
		return sendErr
	}
	return err
}

// take returns the packs to upload now. It is never called concurrently.
func (sp *spooler) take(spooled *pack.Spooled) ([]pack.ID, error) {
	if sp.room == 0 {
		sp.packs.add(spooled.Pack, spooled)
		return []pack.ID{spooled.ID}, nil
	}
	waiting, size, failing := sp.packs.spool()
	fits := size+spooled.Stored <= sp.room && len(waiting) < maxSpooled && !spooled.InMemory()
	if !fits && failing {
		spooled.Discard()
		return nil, fmt.Errorf("the spool in %s is full, and uploads are failing", sp.dir)
	}
	sp.packs.add(spooled.Pack, spooled)
	if fits {
		return nil, nil
	}
	if sp.room = 0; sp.overflow != nil {
		sp.overflow()
	}
	return append(waiting, spooled.ID), nil
}
