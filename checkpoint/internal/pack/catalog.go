package pack

import "sync"

// A Place says where a blob lies in a frame's decompressed bytes.
type Place struct {
	Frame        *Frame
	Offset, Size uint32
}

// Of returns the blob's part of its decompressed frame.
func (p Place) Of(frame []byte) []byte { return frame[p.Offset : p.Offset+p.Size] }

// A Catalog finds blobs in a set of packs. The zero value is empty, and safe
// for concurrent use.
type Catalog struct {
	mu     sync.RWMutex
	places map[Hash]Place
}

// Add enters the blobs of p, in preference to copies in other packs.
func (c *Catalog) Add(p *Pack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.places == nil {
		c.places = map[Hash]Place{}
	}
	for _, f := range p.Frames {
		var offset uint32
		for _, b := range f.Blobs {
			c.places[b.Hash] = Place{f, offset, b.Size}
			offset += b.Size
		}
	}
}

// Remove forgets the blobs that Find places in p.
func (c *Catalog) Remove(p *Pack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range p.Frames {
		for _, b := range f.Blobs {
			if c.places[b.Hash].Frame == f {
				delete(c.places, b.Hash)
			}
		}
	}
}

// Find returns the place of a blob.
func (c *Catalog) Find(h Hash) (Place, bool) {
	c.mu.RLock()
	p, ok := c.places[h]
	c.mu.RUnlock()
	return p, ok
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
