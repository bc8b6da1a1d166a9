package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"agent-sidecar/checkpoint/internal/pack"
)

const (
	// A pack of which less than smallSize is needed is small. Once there are maxSmall,
	// the minMerged smallest are merged, and with them each that is no larger
	// than their sum. So the sizes grow apart, and a byte moves only a few times.
	smallSize           = 2 << 20
	maxSmall, minMerged = 12, 7
	// sparseSize is the least that a pack must hold for its waste to matter.
	sparseSize = 1 << 20
	// maxCompaction bounds the bytes that one upload moves, for each of its reasons.
	maxCompaction = 16 << 20
)

// worthCompacting returns the packs whose needed blobs should move to a new one.
// Each step adds a pack, so without this a generation would need ever more of
// them, and keep ever more dead data alive.
func worthCompacting(usage map[*pack.Pack]int64) (chosen []*pack.Pack) {
	var small []*pack.Pack
	var moved, merged int64
	for p, live := range usage {
		if p.Size >= sparseSize && live < p.Size/4 && moved < maxCompaction {
			chosen, moved = append(chosen, p), moved+live
		} else if live < smallSize {
			small = append(small, p)
		}
	}
	if len(small) < maxSmall {
		return chosen
	}
	slices.SortFunc(small, func(a, b *pack.Pack) int { return cmp.Compare(usage[a], usage[b]) })
	for i, p := range small {
		if i >= minMerged && (usage[p] > merged || merged >= maxCompaction) {
			break
		}
		chosen, merged = append(chosen, p), merged+usage[p]
	}
	return chosen
}

// rewrite copies the blobs that trees need out of these stored packs, into new
// ones. Older generations go on using the old packs.
func (c *committer) rewrite(ctx context.Context, trees rootTrees, packs []*pack.Pack) error {
	reader := c.run.repo.NewReader(&c.packs.catalog)
	if c.run.Remote() {
		reader = c.run.repo.NewCopier(&c.packs.catalog)
	}
	return c.spooler.write(ctx, new(pack.Catalog), func(ctx context.Context, w *pack.Writer) error {
		return w.Copy(ctx, c.packs.neededIn(trees, packs), func(ctx context.Context, f *pack.Frame, buf []byte) ([]byte, error) {
			data, err := reader.Frame(ctx, f, buf)
			if errors.Is(err, ErrDamaged) {
				c.packs.lose(f.Pack.ID)
				err = errors.Join(ErrStale, err)
			}
			return data, err
		})
	})
}
