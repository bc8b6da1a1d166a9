package sse

import (
	"bytes"
	"io"

	"agent-sidecar/proxy/internal/framing"
)

const (
	minRead = 2 << 10
	maxRead = 64 << 10
	bom     = "\xEF\xBB\xBF"
)

type reader struct {
	src     io.Reader
	limit   int
	buf     []byte
	readLen int // follows how much the source gives at a time
	start   int // of the bytes not yet returned
	// copied holds some of those bytes, so that events which arrive together share one allocation.
	copied  string
	scanned int // how many of them are known to hold no blank line
	afterCR bool
	pastBOM bool
	err     error
}

func (r *reader) Next() (framing.Event, error) {
	for {
		n := r.eventLen()
		if n > r.limit || n == 0 && r.Pending() > r.limit {
			return framing.Event{}, framing.ErrTooLarge
		}
		if n > 0 {
			return Parse(r.take(n)), nil
		}
		if r.err != nil {
			return framing.Event{}, r.err
		}
		r.fill()
	}
}

func (r *reader) Pending() int { return len(r.buf) - r.start }

func (r *reader) Leftover() framing.Event { return Parse(r.take(r.Pending())) }

func (r *reader) take(n int) string {
	if len(r.copied) < n {
		r.copied = string(r.buf[r.start:])
	}
	taken := r.copied[:n]
	r.copied, r.start, r.scanned = r.copied[n:], r.start+n, 0
	return taken
}

// eventLen returns the length of the first whole event in hand, or 0.
func (r *reader) eventLen() int {
	b := r.buf[r.start:]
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

func (r *reader) fill() {
	pending := r.buf[r.start:]
	switch need := len(pending) + r.readLen/2; {
	case cap(r.buf) < need || cap(r.buf) > 8*need:
		r.buf = append(make([]byte, 0, min(2*len(pending), r.limit)+r.readLen), pending...)
	case r.start > 0:
		r.buf = append(r.buf[:0], pending...)
	}
	r.start, r.copied = 0, ""

	room := r.buf[len(r.buf):cap(r.buf)]
	n, err := r.src.Read(room)
	r.err = err
	if n == len(room) {
		r.readLen = min(2*r.readLen, maxRead)
	} else if n < r.readLen/16 {
		r.readLen = max(r.readLen/2, minRead)
	}
	r.buf = r.buf[:len(r.buf)+r.toLF(room[:n])]

	if b := r.buf[r.start:]; !r.pastBOM && (len(b) >= len(bom) || !bytes.HasPrefix([]byte(bom), b)) {
		r.pastBOM = true
		if bytes.HasPrefix(b, []byte(bom)) {
			r.start += len(bom)
		}
	}
}

// toLF rewrites CRLF and CR in place, and returns the new length. One kind of
// line ending lets our own events be mixed in safely.
func (r *reader) toLF(b []byte) int {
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
