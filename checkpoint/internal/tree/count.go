package tree

import (
	"cmp"

	"agent-sidecar/checkpoint/internal/pack"
)

// The limits of one generation. They bound the memory that loading it takes,
// whatever the store holds.
const (
	MaxEntries = 4_000_000
	MaxPath    = 4096
	maxWeight  = 512 << 20
)

// Contents counts what a generation holds.
type Contents struct {
	// Files includes symbolic links.
	Files int64 `json:"files"`
	Dirs  int64 `json:"dirs"`
	Bytes int64 `json:"bytes"`
	// LeftOut counts the paths that were not saved; a whole directory counts once.
	LeftOut int64 `json:"left_out"`
	// Unstable files kept changing while they were read.
	Unstable int64 `json:"unstable"`
	// Unreadable paths hold their last good content, if there was any.
	Unreadable int64 `json:"unreadable"`
}

// Partial reports whether some path could not be read.
func (c Contents) Partial() bool { return c.Unreadable > 0 }

// Counts sums up trees.
type Counts struct {
	Contents
	weight int64
}

// Entries returns the number of nodes counted.
func (c *Counts) Entries() int64 { return c.Files + c.Dirs + c.LeftOut }

// WithinLimits reports whether the trees that were counted could be loaded.
func (c *Counts) WithinLimits() bool { return c.Entries() <= MaxEntries && c.weight <= maxWeight }

// Replace makes counts that include what is below one root include another's in
// its place. It costs only what the two do not share. Either may be nil.
func (c *Counts) Replace(before, after *Node) { c.replace(before, after, 0) }

func (c *Counts) replace(before, after *Node, pathLen int) {
	for old, now := range Differing(before, after) {
		if old != nil {
			c.add(old, pathLen, -1)
		}
		if now != nil {
			c.add(now, pathLen, 1)
		}
		c.replace(old, now, pathLen+len(cmp.Or(old, now).Name)+1)
	}
}

// add counts an entry, or for -1 takes it back. Its directory's path, with the last slash, has this length.
func (c *Counts) add(n *Node, pathLen int, times int64) {
	// More than the entry takes in a listing.
	c.weight += times * int64(48+len(n.Name)+len(n.Target)+len(n.Chunks)*len(pack.Hash{}))
	switch n.Kind {
	case Dir:
		c.Dirs += times
		c.weight += times * int64(pathLen)
	case LeftOut:
		c.LeftOut += times
	default:
		c.Files += times
		c.Bytes += times * n.Size
	}
	if n.Flags&Unstable != 0 {
		c.Unstable += times
	}
	if n.Flags&Unreadable != 0 {
		c.Unreadable += times
	}
}
