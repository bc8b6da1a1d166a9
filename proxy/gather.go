package proxy

import (
	"bytes"
	"errors"
	"io"
	"net"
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
			block = make([]byte, 0, room)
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
