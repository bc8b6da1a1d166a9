package pack

import (
	"math/rand/v2"
	"sync"
)

// MaxChunk is the size of the largest blob that a Chunker cuts.
const MaxChunk = 1 << 20

// A Chunker finds boundaries that depend on the nearby content alone, so that
// an insertion changes only the chunks around it. It uses a gear hash, as in
// FastCDC. Boundaries are no part of the format: moving them costs one upload.
type Chunker struct {
	gear     [256]uint64
	smallest int
	// A boundary is where the hash falls below this.
	threshold uint64
}

// FileChunker returns the chunker for files. Its chunks average 192 KiB.
func FileChunker() *Chunker { return newChunker(64<<10, 17) }

// ListingChunker returns the chunker for directory listings. Its chunks average
// 12 KiB, so that one edit in a huge directory costs little.
func ListingChunker() *Chunker { return newChunker(4<<10, 13) }

func newChunker(smallest int, bits uint) *Chunker {
	c := &Chunker{smallest: smallest, threshold: 1 << (64 - bits)}
	// The Go project promises that this generator's output never changes.
	random := rand.NewPCG(1, 1)
	for i := range c.gear {
		c.gear[i] = random.Uint64()
	}
	return c
}

// Cut returns the length of the first chunk of data, which must hold at least
// MaxChunk bytes or all that remain.
func (c *Chunker) Cut(data []byte) int {
	data = data[:min(len(data), MaxChunk)]
	if len(data) <= c.smallest {
		return len(data)
	}
	gear, threshold := &c.gear, c.threshold
	var hash uint64
	// Four bytes a round, summed apart from the hash, shorten the chain of dependent instructions.
	for rest := data[c.smallest:]; len(rest) >= 4; rest = rest[4:] {
		g1 := gear[rest[0]]
		g2 := g1<<1 + gear[rest[1]]
		g3 := g2<<1 + gear[rest[2]]
		g4 := g3<<1 + gear[rest[3]]
		switch at := len(data) - len(rest); {
		case hash<<1+g1 < threshold:
			return at + 1
		case hash<<2+g2 < threshold:
			return at + 2
		case hash<<3+g3 < threshold:
			return at + 3
		case hash<<4+g4 < threshold:
			return at + 4
		}
		hash = hash<<4 + g4
	}
	return len(data)
}

// Zeros returns the name of MaxChunk zero bytes: the chunk that holes are made of.
var Zeros = sync.OnceValue(func() Hash { return Sum(make([]byte, MaxChunk)) })
