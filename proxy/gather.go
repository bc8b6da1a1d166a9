package proxy

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
)

// gathered is a body in the blocks that it was read into. A buffer that doubled
// would need twice the body's size while it grows, and again in garbage.
type gathered struct {
	blocks net.Buffers
	size   int64
}

func (g *gathered) join() []byte {
	if len(g.blocks) == 1 {
		return g.blocks[0]
	}
	return bytes.Join(g.blocks, nil)
}

// gather reads src to its end, or until it has more than limit bytes. Size is -1
// if unknown. It charges each block before it makes it, and its error is a
// *failure if there is no room.
func (r *relay) gather(src io.Reader, size, limit int64) (g gathered, _ error) {
	const smallest, largest = 4 << 10, 256 << 10
	var block []byte
	for g.size <= limit {
		if len(block) == cap(block) {
			room := min(max(g.size, smallest), largest)
			if size >= g.size {
				room = size - g.size + 1 // one more, to see the EOF
			}
			room = min(room, limit+1-g.size)
			r.gathering = g.size + room
			if f := r.charge(); f != nil {
				return g, f
			}
			if size >= 0 {
				block = r.proxy.spares.take(int(room))
			} else {
				block = make([]byte, 0, room)
			}
			g.blocks = append(g.blocks, block)
		}
		n, err := src.Read(block[len(block):cap(block)])
		block = block[:len(block)+n]
		g.blocks[len(g.blocks)-1], g.size = block, g.size+int64(n)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return g, err
		}
	}
	return g, nil
}

// spares keeps the buffers of large requests. An agent sends its whole history
// at every step, and fresh memory for each would keep the collector busy.
type spares struct{ pool sync.Pool }

const minSpare, maxSpare = 32 << 10, 8 << 20

// take returns an empty buffer with room for n bytes, and at most a quarter more.
func (s *spares) take(n int) []byte {
	if n < minSpare || n > maxSpare {
		return make([]byte, 0, n)
	}
	if buf, ok := s.pool.Get().(*[]byte); ok && cap(*buf) >= n && cap(*buf) <= n+n/4 {
		return (*buf)[:0]
	}
	return make([]byte, 0, n+n/8) // the next step's request is a little longer
}

// give takes a buffer to which nothing refers any more.
func (s *spares) give(buf []byte) {
	if cap(buf) >= minSpare && cap(buf) <= maxSpare+maxSpare/8 {
		s.pool.Put(&buf)
	}
}
