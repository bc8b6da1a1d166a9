package sse

import (
	"bytes"
	"errors"
	"io"
	"unsafe"
)

// ErrTooLarge means that one event is over the reader's limit.
var ErrTooLarge = errors.New("event is too large")

const (
	minSlab = 2 << 10
	maxSlab = 64 << 10
	minRoom = 512
	bom     = "\xEF\xBB\xBF"
)

// Reader yields the events of a stream.
//
// It reads into slabs that, until Reuse, are only appended to. That is what lets
// an event be a string view of its slab, with no allocation of its own.
type Reader struct {
	src     io.Reader
	limit   int
	slab    []byte
	slabLen int // for the next slab; follows how much the source gives at a time
	start   int // of the bytes not yet returned
	scanned int // how many of those are known to hold no blank line
	afterCR bool
	pastBOM bool
	err     error
}

// NewReader returns a Reader that refuses events of over limit bytes.
func NewReader(src io.Reader, limit int) *Reader {
	return &Reader{src: src, limit: limit, slabLen: minSlab}
}

// Next returns the next whole event. It reads from the source only when it has
// none in hand, and returns the source's error, io.EOF included, once it has none left.
func (r *Reader) Next() (Event, error) {
	for {
		n := r.eventLen()
		if n > r.limit || n == 0 && r.Pending() > r.limit {
			return Event{}, ErrTooLarge
		}
		if n > 0 {
			return Parse(r.take(n)), nil
		}
		if r.err != nil {
			return Event{}, r.err
		}
		r.fill()
	}
}

// Pending returns how many bytes have been read but not returned.
func (r *Reader) Pending() int { return len(r.slab) - r.start }

// Reuse lets the reader write over every event that it has returned, so that a
// steady stream makes no garbage. The caller must have kept no string of theirs.
func (r *Reader) Reuse() {
	if r.Pending() == 0 && cap(r.slab) == r.slabLen {
		r.slab, r.start = r.slab[:0], 0
	}
}

// Rest returns what followed the last whole event, once Next has failed.
func (r *Reader) Rest() string { return r.take(r.Pending()) }

func (r *Reader) take(n int) string {
	b := r.slab[r.start : r.start+n]
	r.start += n
	r.scanned = 0
	return unsafe.String(unsafe.SliceData(b), n)
}

// eventLen returns the length of the first whole event in hand, or 0.
func (r *Reader) eventLen() int {
	b := r.slab[r.start:]
	switch {
	case len(b) == 0 || !r.pastBOM:
		return 0
	case b[0] == '\n':
		return 1
	case b[0] == ':':
		// Some servers keep a stream alive with comments and no blank line.
		if i := bytes.IndexByte(b[r.scanned:], '\n'); i >= 0 {
			n := r.scanned + i + 1
			if n < len(b) && b[n] == '\n' {
				n++
			}
			return n
		}
	default:
		if i := bytes.Index(b[r.scanned:], []byte("\n\n")); i >= 0 {
			return r.scanned + i + 2
		}
	}
	r.scanned = len(b) - 1
	return 0
}

func (r *Reader) fill() {
	if cap(r.slab)-len(r.slab) < minRoom {
		pending := r.slab[r.start:]
		size := min(2*len(pending), r.limit) + r.slabLen
		r.slab, r.start = append(make([]byte, 0, size), pending...), 0
	}
	room := r.slab[len(r.slab):cap(r.slab)]
	n, err := r.src.Read(room)
	r.err = err
	if n == len(room) && n >= r.slabLen/2 {
		r.slabLen = min(2*r.slabLen, maxSlab)
	} else if n < r.slabLen/16 {
		r.slabLen = max(r.slabLen/2, minSlab)
	}
	r.slab = r.slab[:len(r.slab)+r.toLF(room[:n])]

	if b := r.slab[r.start:]; !r.pastBOM && (len(b) >= len(bom) || !bytes.HasPrefix([]byte(bom), b)) {
		r.pastBOM = true
		if bytes.HasPrefix(b, []byte(bom)) {
			r.start += len(bom)
		}
	}
}

// toLF rewrites CRLF and CR in place, and returns the new length. One kind of
// line ending lets our own events be mixed in safely.
func (r *Reader) toLF(b []byte) int {
	if !r.afterCR && bytes.IndexByte(b, '\r') < 0 {
		return len(b)
	}
	n := 0
	for _, c := range b {
		skip := c == '\n' && r.afterCR
		if r.afterCR = c == '\r'; r.afterCR {
			c = '\n'
		}
		if !skip {
			b[n] = c
			n++
		}
	}
	return n
}
