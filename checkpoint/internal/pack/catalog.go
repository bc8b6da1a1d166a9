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
	packs  map[*Pack][]*catalogFrame
}

type catalogFrame struct {
	*Frame
	// first is the number of the first blob.
	first uint32
	uses  []blobUses
	// used is the size of the blobs that have a use.
	used int64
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
		f.used += int64(f.place(blob).Size)
	case was && !is:
		f.used -= int64(f.place(blob).Size)
	}
	f.uses[blob] = uses
}

// Add enters the blobs of p, in preference to copies in other packs, whose uses they take over.
func (c *Catalog) Add(p *Pack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.packs == nil {
		c.numbers, c.clashes, c.packs = map[uint32]uint32{}, map[key]uint32{}, map[*Pack][]*catalogFrame{}
	}
	for _, frame := range p.Frames {
		f := &catalogFrame{Frame: frame, first: c.next, uses: make([]blobUses, len(frame.Blobs))}
		c.frames, c.packs[p] = append(c.frames, f), append(c.packs[p], f)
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
	for _, f := range c.packs[p] {
		used = used || f.used > 0
		for i := range f.Blobs {
			c.unfile(f, i)
		}
	}
	c.frames = slices.DeleteFunc(c.frames, func(f *catalogFrame) bool { return f.Pack == p })
	delete(c.packs, p)
	return used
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
		f.used = 0
	}
}

// Usage returns the packs that have blobs in use, with the size of those.
func (c *Catalog) Usage() map[*Pack]int64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	usage := map[*Pack]int64{}
	for _, f := range c.frames {
		if f.used > 0 {
			usage[f.Pack] += f.used
		}
	}
	return usage
}

// A UsedFrame has the blobs of a frame that are in use, and what they are used as.
type UsedFrame struct {
	*Frame
	uses []blobUses
}

// Used returns the frames of these packs that have blobs in use.
func (c *Catalog) Used(packs []*Pack) (frames []UsedFrame) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, p := range packs {
		for _, f := range c.packs[p] {
			if slices.Max(f.uses) > 1 {
				frames = append(frames, UsedFrame{f.Frame, slices.Clone(f.uses)})
			}
		}
	}
	return frames
}
