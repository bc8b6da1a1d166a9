package pack

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestTheCatalogFindsTheNewestCopyAmongKeysThatStartAlike(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	keyNumber := func(n int) key { return key{uint32(n % 4), uint32(n)} }
	var c Catalog
	var packs []*Pack
	want := map[key]*Frame{}
	for range 2000 {
		if i := random.IntN(8); i < len(packs) {
			c.Remove(packs[i])
			for k, f := range want {
				if f.Pack == packs[i] {
					delete(want, k)
				}
			}
			packs = slices.Delete(packs, i, i+1)
		} else {
			p := new(Pack)
			for range 1 + random.IntN(2) {
				f := &Frame{Pack: p, Blobs: []Blob{{keyNumber(random.IntN(20)), 1}, {keyNumber(random.IntN(20)), 2}}}
				p.Frames, want[f.Blobs[0].key], want[f.Blobs[1].key] = append(p.Frames, f), f, f
			}
			c.Add(p)
			packs = append(packs, p)
		}
		for n := range 20 {
			k := keyNumber(n)
			if f, i := c.find(k); (f == nil) != (want[k] == nil) || f != nil && (f.Frame != want[k] || f.Blobs[i].key != k) {
				t.Fatalf("blob %d was found in %+v, want %+v", n, f, want[k])
			}
		}
	}
}
