package checkpoint

import (
	"context"
	"errors"
	"math/bits"
	"slices"

	"agent-sidecar/checkpoint/internal/pack"
)

const (
	// Small packs fall into tiers by the bytes needed of them: under 32 KiB,
	// 256 KiB and 2 MiB. A full tier is merged, so a byte moves at most a few times.
	tiers    = 3
	tierSize = 8
	// sparseSize is the least that a pack must hold for its waste to matter.
	sparseSize = 1 << 20
	// maxCompaction bounds the bytes that one upload moves out of sparse packs.
	maxCompaction = 16 << 20
)

// worthCompacting returns the packs whose needed blobs should move to a new one.
// Each step adds a pack, so without this a generation would need ever more of
// them, and keep ever more dead data alive.
func worthCompacting(needed map[*heldPack]int64) (chosen []*heldPack) {
	var small [tiers][]*heldPack
	var moved int64
	for held, live := range needed {
		if tier := bits.Len64(uint64(live)>>13) / 3; held.Size >= sparseSize && live < held.Size/4 && moved < maxCompaction {
			chosen, moved = append(chosen, held), moved+live
		} else if tier < tiers {
			small[tier] = append(small[tier], held)
		}
	}
	for _, tier := range small {
		if len(tier) >= tierSize {
			chosen = append(chosen, tier[:min(len(tier), 8*tierSize)]...)
		}
	}
	return chosen
}

// rewrite copies the blobs that trees need out of these stored packs, into new
// ones. Older generations go on using the old packs.
func (s *Saver) rewrite(ctx context.Context, trees forest, packs []*heldPack) error {
	leaving := map[*pack.Pack]*heldPack{}
	for _, held := range packs {
		leaving[held.Pack] = held
	}
	type move struct {
		place pack.Place
		class pack.Class
	}
	moves := map[*pack.Frame][]move{}
	var frames []*pack.Frame
	for n := range trees.nodes() {
		for _, h := range n.Chunks {
			if place, ok := s.catalog.Find(h); ok && leaving[place.Frame.Pack] != nil {
				if moves[place.Frame] == nil {
					frames = append(frames, place.Frame)
				}
				moves[place.Frame] = append(moves[place.Frame], move{place, classOf(n)})
			}
		}
	}

	reader := pack.NewReader(s.run.readPack, &s.catalog)
	return s.write(ctx, spooler{eager: true}, new(pack.Catalog), func(ctx context.Context, w *pack.Writer) error {
		// Frames are fetched side by side, but only this goroutine compresses.
		for batch := range slices.Chunk(frames, parallelRequests) {
			data := make([][]byte, len(batch))
			err := inParallel(ctx, parallelRequests, batch, func(ctx context.Context, i int, f *pack.Frame) (err error) {
				if data[i], err = reader.Frame(ctx, f, nil); errors.Is(err, ErrDamaged) {
					s.mu.Lock()
					defer s.mu.Unlock()
					s.lose(leaving[f.Pack])
					return errors.Join(errStale, err)
				}
				return err
			})
			if err != nil {
				return err
			}
			for i, f := range batch {
				for _, m := range moves[f] {
					if _, err := w.Add(m.class, m.place.Of(data[i])); err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
}
