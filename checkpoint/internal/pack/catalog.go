package pack

import (
	"encoding/binary"
	"sync"
)

// A Place says where a blob lies in a frame's decompressed bytes.
type Place struct {
	Frame        *Frame
	Offset, Size uint32
}

// Of returns the blob's part of its decompressed frame.
func (p Place) Of(frame []byte) []byte { return frame[p.Offset : p.Offset+p.Size] }

// A Catalog finds blobs in a set of packs, and counts their uses. The zero value
// is empty, and safe for concurrent use.
type Catalog struct {
	mu sync.RWMutex
	// A blob is filed under the start of its hash, since the frames hold the whole
	// of it already. The few whose start is taken are in clashes.
	slots   map[uint32]slot
	clashes map[Hash]slot
	// frames has nil for those that were removed.
	frames []*catalogFrame
	packs  map[*Pack]*catalogPack
}

// A slot has an index into Catalog.frames, and one into that frame's blobs.
type slot struct{ frame, blob uint32 }

type catalogPack struct {
	firstFrame int
	// used is the size of the blobs that have a use.
	used int64
}

type catalogFrame struct {
	*Frame
	pack    *catalogPack
	offsets []uint32
	// uses is nil until the first.
	uses []blobUses
}

// blobUses counts the uses of each Class.
type blobUses [2]int32

func startOf(h Hash) uint32 { return binary.LittleEndian.Uint32(h[:]) }

func (c *Catalog) find(h Hash) (slot, bool) {
	if s, ok := c.slots[startOf(h)]; ok && c.frames[s.frame].Blobs[s.blob].Hash == h {
		return s, true
	}
	s, ok := c.clashes[h]
	return s, ok
}

func (c *Catalog) file(h Hash, s slot) {
	_, clashed := c.clashes[h]
	if there, taken := c.slots[startOf(h)]; clashed || (taken && c.frames[there.frame].Blobs[there.blob].Hash != h) {
		c.clashes[h] = s
	} else {
		c.slots[startOf(h)] = s
	}
}

func (f *catalogFrame) place(blob uint32) Place {
	return Place{f.Frame, f.offsets[blob], f.Blobs[blob].Size}
}

func (f *catalogFrame) usesOf(blob uint32) blobUses {
	if f.uses == nil {
		return blobUses{}
	}
	return f.uses[blob]
}

func (f *catalogFrame) setUses(blob uint32, uses blobUses) {
	was, is := f.usesOf(blob) != blobUses{}, uses != blobUses{}
	switch {
	case !was && !is:
		return
	case !was:
		f.pack.used += int64(f.Blobs[blob].Size)
	case !is:
		f.pack.used -= int64(f.Blobs[blob].Size)
	}
	if f.uses == nil {
		f.uses = make([]blobUses, len(f.Blobs))
	}
	f.uses[blob] = uses
}

// Add enters the blobs of p, in preference to copies in other packs, whose uses they take over.
func (c *Catalog) Add(p *Pack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slots == nil {
		c.slots, c.clashes, c.packs = map[uint32]slot{}, map[Hash]slot{}, map[*Pack]*catalogPack{}
	}
	entry := &catalogPack{firstFrame: len(c.frames)}
	c.packs[p] = entry
	for _, frame := range p.Frames {
		f := &catalogFrame{Frame: frame, pack: entry, offsets: make([]uint32, len(frame.Blobs))}
		c.frames = append(c.frames, f)
		var offset uint32
		for i, b := range f.Blobs {
			s := slot{uint32(len(c.frames) - 1), uint32(i)}
			if old, ok := c.find(b.Hash); ok {
				f.setUses(s.blob, c.frames[old.frame].usesOf(old.blob))
				c.frames[old.frame].setUses(old.blob, blobUses{})
			}
			c.file(b.Hash, s)
			f.offsets[i], offset = offset, offset+b.Size
		}
	}
}

// Remove forgets the blobs that Find places in p, and reports whether any was in use.
func (c *Catalog) Remove(p *Pack) (used bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.packs[p]
	for i, f := range p.Frames {
		for j, b := range f.Blobs {
			s := slot{uint32(entry.firstFrame + i), uint32(j)}
			if there, ok := c.clashes[b.Hash]; ok && there == s {
				delete(c.clashes, b.Hash)
			} else if c.slots[startOf(b.Hash)] == s {
				delete(c.slots, startOf(b.Hash))
			}
		}
		c.frames[entry.firstFrame+i] = nil
	}
	delete(c.packs, p)
	return entry.used > 0
}

// Find returns the place of a blob.
func (c *Catalog) Find(h Hash) (Place, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s, ok := c.find(h)
	if !ok {
		return Place{}, false
	}
	return c.frames[s.frame].place(s.blob), true
}

// Has reports whether all of these blobs can be found.
func (c *Catalog) Has(hashes ...Hash) bool {
	for _, h := range hashes {
		if _, ok := c.Find(h); !ok {
			return false
		}
	}
	return true
}

// Use adds n, which may be negative, to the uses of a blob. It reports whether that was found.
func (c *Catalog) Use(h Hash, class Class, n int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, ok := c.find(h)
	if ok {
		uses := c.frames[s.frame].usesOf(s.blob)
		uses[class] += int32(n)
		c.frames[s.frame].setUses(s.blob, uses)
	}
	return ok
}

// ClearUses takes back every use.
func (c *Catalog) ClearUses() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.frames {
		if f != nil {
			f.uses, f.pack.used = nil, 0
		}
	}
}

// Usage returns the packs that have blobs in use, with the size of those.
func (c *Catalog) Usage() map[*Pack]int64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	usage := map[*Pack]int64{}
	for p, entry := range c.packs {
		if entry.used > 0 {
			usage[p] = entry.used
		}
	}
	return usage
}

// A UsedBlob is where a blob lies, and what it is used as.
type UsedBlob struct {
	Place
	Class Class
}

// Used returns the blobs in use that lie in these packs.
func (c *Catalog) Used(packs []*Pack) (blobs []UsedBlob) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, p := range packs {
		entry := c.packs[p]
		if entry == nil {
			continue
		}
		for _, f := range c.frames[entry.firstFrame:][:len(p.Frames)] {
			for i, uses := range f.uses {
				if uses[Listing] > 0 {
					blobs = append(blobs, UsedBlob{f.place(uint32(i)), Listing})
				} else if uses[Content] > 0 {
					blobs = append(blobs, UsedBlob{f.place(uint32(i)), Content})
				}
			}
		}
	}
	return blobs
}
