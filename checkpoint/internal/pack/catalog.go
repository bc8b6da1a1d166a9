package pack

import (
	"slices"
	"sort"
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
	// Blobs are numbered as they come. A number is filed under the start of its key, since
	// the frames hold the whole of that already. The few whose start is taken are in clashes.
	numbers map[uint32]uint32
	clashes map[key]uint32
	next    uint32
	// frames are in the order of their numbers.
	frames []*catalogFrame
	packs  map[*Pack]*catalogPack
}

type catalogPack struct {
	frames []*catalogFrame
	// used is the size of the blobs that have a use.
	used int64
}

type catalogFrame struct {
	*Frame
	pack *catalogPack
	// first is the number of the first blob.
	first uint32
	uses  []blobUses
}

// blobUses is twice the number of uses, plus the Class: Listing if any of them was that.
type blobUses int32

// blob returns the frame that has this number, and the blob's index in it.
func (c *Catalog) blob(number uint32) (*catalogFrame, int) {
	f := c.frames[sort.Search(len(c.frames), func(i int) bool { return c.frames[i].first > number })-1]
	return f, int(number - f.first)
}

// find returns nil if there is no such blob.
func (c *Catalog) find(k key) (*catalogFrame, int) {
	if number, ok := c.clashes[k]; ok {
		return c.blob(number)
	}
	if number, ok := c.numbers[k[0]]; ok {
		if f, i := c.blob(number); f.Blobs[i].key == k {
			return f, i
		}
	}
	return nil, 0
}

func (f *catalogFrame) setUses(blob int, uses blobUses) {
	switch was, is := f.uses[blob] > 1, uses > 1; {
	case is && !was:
		f.pack.used += int64(f.place(blob).Size)
	case was && !is:
		f.pack.used -= int64(f.place(blob).Size)
	}
	f.uses[blob] = uses
}

// Add enters the blobs of p, in preference to copies in other packs, whose uses they take over.
func (c *Catalog) Add(p *Pack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.packs == nil {
		c.numbers, c.clashes, c.packs = map[uint32]uint32{}, map[key]uint32{}, map[*Pack]*catalogPack{}
	}
	entry := new(catalogPack)
	c.packs[p] = entry
	for _, frame := range p.Frames {
		f := &catalogFrame{frame, entry, c.next, make([]blobUses, len(frame.Blobs))}
		c.frames, entry.frames = append(c.frames, f), append(entry.frames, f)
		for i, b := range f.Blobs {
			if old, j := c.find(b.key); old != nil {
				f.setUses(i, old.uses[j])
				old.setUses(j, 0)
				c.unfile(old, j)
			}
			if _, taken := c.numbers[b.key[0]]; taken {
				c.clashes[b.key] = c.next
			} else {
				c.numbers[b.key[0]] = c.next
			}
			c.next++
		}
	}
}

// unfile forgets a blob, unless a copy has taken its place.
func (c *Catalog) unfile(f *catalogFrame, blob int) {
	k, number := f.Blobs[blob].key, f.first+uint32(blob)
	if there, ok := c.clashes[k]; ok && there == number {
		delete(c.clashes, k)
	} else if c.numbers[k[0]] == number {
		delete(c.numbers, k[0])
	}
}

// Remove forgets the blobs that Find places in p, and reports whether any was in use.
func (c *Catalog) Remove(p *Pack) (used bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.packs[p]
	for _, f := range entry.frames {
		for i := range f.Blobs {
			c.unfile(f, i)
		}
	}
	c.frames = slices.DeleteFunc(c.frames, func(f *catalogFrame) bool { return f.pack == entry })
	delete(c.packs, p)
	return entry.used > 0
}

// Find returns the place of a blob.
func (c *Catalog) Find(h Hash) (Place, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if f, i := c.find(keyOf(h)); f != nil {
		return f.place(i), true
	}
	return Place{}, false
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
	f, i := c.find(keyOf(h))
	if f != nil {
		f.setUses(i, (f.uses[i]+blobUses(2*n))|blobUses(class))
	}
	return f != nil
}

// ClearUses takes back every use.
func (c *Catalog) ClearUses() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.frames {
		clear(f.uses)
		f.pack.used = 0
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
		for _, f := range entry.frames {
			for i, uses := range f.uses {
				if uses > 1 {
					blobs = append(blobs, UsedBlob{f.place(i), Class(uses & 1)})
				}
			}
		}
	}
	return blobs
}
