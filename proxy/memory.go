package proxy

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"unsafe"

	"agent-sidecar/proxy/internal/upstream"
)

// ledger counts the bytes that all requests keep in memory together.
type ledger struct {
	limit int64
	used  atomic.Int64
	// joining lets one body at a time exist twice. That brief copy is not counted.
	joining sync.Mutex
}

// use is something that a request keeps memory for. Each has one owner, who sets its size.
type use int

const (
	forRequest  use = iota // the agent's body, as it came and decoded
	forPlan                // what a resume adds to it, and the error kept for the agent
	forDecoder             // a decompressor
	forReading             // a body being read whole, or an unfinished event
	forDelivery            // held events, and the delivered text
	uses
)

// account is one request's part of a ledger.
type account struct {
	ledger *ledger
	sizes  [uses]int64
	taken  int64
}

// set changes the size of one use, unless that would pass the limit.
func (a *account) set(u use, size int64) *failure {
	// Rounding up keeps a stream from touching the common counter at every event.
	const grain = 4 << 10
	total := size - a.sizes[u]
	for _, n := range a.sizes {
		total += n
	}
	if more := (total+grain-1)/grain*grain - a.taken; more != 0 {
		if a.ledger.used.Add(more) > a.ledger.limit && more > 0 {
			a.ledger.used.Add(-more)
			return tooLarge(http.StatusServiceUnavailable, "what all requests hold in memory together", "max_buffered_bytes", a.ledger.limit)
		}
		a.taken += more
	}
	a.sizes[u] = size
	return nil
}

// free ends the given uses.
func (a *account) free(ended ...use) {
	for _, u := range ended {
		_ = a.set(u, 0) // giving back cannot fail
	}
}

// decode undoes a message's Content-Encoding, as forDecoder. Its error is a *failure if there is no room.
func (a *account) decode(h http.Header, src io.Reader) (io.Reader, error) {
	decoder := upstream.DecoderFor(h)
	if f := a.set(forDecoder, decoder.Bytes); f != nil {
		return nil, f
	}
	return decoder.Open(src)
}

// gather reads src to its end, or until it has more than limit bytes, as
// forReading. Size is -1 if unknown. Its error is a *failure if there is no room.
func (a *account) gather(src io.Reader, size, limit int64) (blocks upstream.Body, _ error) {
	// A buffer that doubled would need twice the body's size while it grows, and again in garbage.
	const smallest, largest = 4 << 10, 256 << 10
	for have := int64(0); have <= limit; {
		room := min(max(have, smallest), largest)
		if size >= have {
			room = size - have + 1 // one more, to see the EOF
		}
		room = min(room, limit+1-have)
		if f := a.set(forReading, have+room); f != nil {
			return blocks, f
		}
		block, err := readBlock(src, int(room))
		if have += int64(len(block)); block != "" {
			blocks = append(blocks, block)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return blocks, err
		}
	}
	return blocks, nil
}

// readBlock reads size bytes, or fewer and the error that ended src.
func readBlock(src io.Reader, size int) (_ string, err error) {
	block, n := make([]byte, size), 0
	for n < size && err == nil {
		var more int
		more, err = src.Read(block[n:])
		n += more
	}
	return unsafe.String(&block[0], n), err // nothing else has block
}

// join makes one string of gathered blocks, which the caller must then drop.
func (a *account) join(blocks upstream.Body) (string, *failure) {
	if f := a.set(forReading, int64(blocks.Len())); f != nil {
		return "", f
	}
	if len(blocks) > 1 { // one block is not copied, and need not wait for another's copy
		a.ledger.joining.Lock()
		defer a.ledger.joining.Unlock()
	}
	return blocks.String(), nil
}
