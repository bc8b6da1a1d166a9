package tree

import (
	"context"
	"fmt"

	"agent-sidecar/checkpoint/internal/pack"
)

// A Loader reads the trees of one generation.
type Loader struct {
	// Blob returns a blob that has been checked against its hash.
	Blob func(context.Context, pack.Hash) ([]byte, error)
	// Entries is how many the generation claims to have. Listings can be shared,
	// so a few of them could otherwise unfold into billions.
	Entries int64
	// Shallow leaves the directories below the top one without their children.
	Shallow bool

	counts Counts
	buf    []byte
}

// Load returns the tree whose top directory has this listing.
func (l *Loader) Load(ctx context.Context, listing []pack.Hash) (*Node, error) {
	root := NewDir(Meta{Kind: Dir}, nil)
	if len(listing) > 0 {
		root.Chunks = listing
	}
	return root, l.load(ctx, root, "")
}

func (l *Loader) load(ctx context.Context, dir *Node, path string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l.buf = l.buf[:0]
	for _, h := range dir.Chunks {
		blob, err := l.Blob(ctx, h)
		if err != nil {
			return err
		}
		// No entry takes more than its weight.
		if int64(len(l.buf)+len(blob)) > maxWeight-l.counts.weight {
			return pack.Damaged("the listing of %q is too large", path)
		}
		l.buf = append(l.buf, blob...)
	}
	if err := l.decode(dir, len(Join(path, ""))); err != nil {
		return pack.Damaged("the listing of %q: %w", "./"+path, err)
	}
	for _, c := range dir.nodes {
		if c.Kind == Dir && !l.Shallow {
			if err := l.load(ctx, c, Join(path, c.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Loader) decode(dir *Node, pathLen int) error {
	previous := ""
	for d := (decoder{rest: string(l.buf)}); len(d.rest) > 0; {
		n := d.entry()
		l.counts.add(n, pathLen, 1)
		switch {
		case d.err != nil:
			return d.err
		case n.Name <= previous:
			return fmt.Errorf("%q is repeated or out of order", n.Name)
		case n.Kind != LeftOut && pathLen+len(n.Name) > MaxPath:
			return fmt.Errorf("a path is over %d bytes long", MaxPath)
		case l.counts.Entries() > l.Entries || !l.counts.WithinLimits():
			return fmt.Errorf("the generation has more than the %d entries that it may have", min(l.Entries, MaxEntries))
		}
		dir.nodes, previous = append(dir.nodes, n), n.Name
	}
	return nil
}

// Content returns all of a file's bytes.
func (n *Node) Content(ctx context.Context, r *pack.Reader) ([]byte, error) {
	if _, err := n.Places(r); err != nil {
		return nil, err
	}
	content := make([]byte, 0, n.Size)
	for _, h := range n.Chunks {
		blob, err := r.Blob(ctx, h)
		if err != nil {
			return nil, err
		}
		content = append(content, blob...)
	}
	return content, nil
}

// Places returns where each chunk of a file is, having checked that they add up to its size.
func (n *Node) Places(r *pack.Reader) ([]pack.Place, error) {
	places := make([]pack.Place, len(n.Chunks))
	var size int64
	for i, h := range n.Chunks {
		var err error
		if places[i], err = r.Locate(h); err != nil {
			return nil, err
		}
		size += int64(places[i].Size)
	}
	if size != n.Size {
		return nil, pack.Damaged("%q should have %d bytes, but its chunks have %d", n.Name, n.Size, size)
	}
	return places, nil
}
