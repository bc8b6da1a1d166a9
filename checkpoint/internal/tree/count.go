package tree

import "agent-sidecar/checkpoint/internal/pack"

// The limits of one generation. They bound the memory that loading it takes,
// whatever the store holds.
const (
	MaxEntries = 4_000_000
	MaxPath    = 4096
	maxWeight  = 512 << 20
)

// Counts sums up trees.
type Counts struct {
	// Files includes symbolic links.
	Files, Dirs, Bytes            int64
	LeftOut, Unstable, Unreadable int64

	weight int64
}

// Entries returns the number of nodes counted.
func (c *Counts) Entries() int64 { return c.Files + c.Dirs + c.LeftOut }

// WithinLimits reports whether the trees that were counted could be loaded.
func (c *Counts) WithinLimits() bool { return c.Entries() <= MaxEntries && c.weight <= maxWeight }

// Add counts all that is below root.
func (c *Counts) Add(root *Node) { c.addBelow(root, 0) }

func (c *Counts) addBelow(dir *Node, pathLen int) {
	for _, n := range dir.Children {
		c.add(n, pathLen)
		c.addBelow(n, pathLen+len(n.Name)+1)
	}
}

// add counts one entry of a directory whose path, with its last slash, has this length.
func (c *Counts) add(n *Node, pathLen int) {
	// More than the entry takes in a listing.
	c.weight += int64(48 + len(n.Name) + len(n.Target) + len(n.Chunks)*len(pack.Hash{}))
	switch n.Kind {
	case Dir:
		c.Dirs++
		c.weight += int64(pathLen)
	case LeftOut:
		c.LeftOut++
	default:
		c.Files++
		c.Bytes += n.Size
	}
	if n.Flags&Unstable != 0 {
		c.Unstable++
	}
	if n.Flags&Unreadable != 0 {
		c.Unreadable++
	}
}
