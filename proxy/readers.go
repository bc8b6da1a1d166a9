package proxy

import (
	"bytes"
	"errors"
	"io"
	"time"
)

// upstreamReader reads an upstream's body, and lets the alarms ring while it waits.
type upstreamReader struct {
	*attempt
	src io.Reader
}

func (r *upstreamReader) Read(buf []byte) (n int, err error) {
	r.delivery.wait()
	p := &r.progress
	if pause := r.batchPause(); pause > 0 {
		p.readSince = r.clock.now() + pause
		r.clock.idle(func() { time.Sleep(pause) })
	}
	p.readSince = r.clock.now()
	r.clock.release()
	defer func() {
		r.clock.mu.Lock()
		p.arrived, p.sawEOF = r.clock.now(), errors.Is(err, io.EOF)
	}()
	return r.src.Read(buf)
}

// batchPause is how long to let events gather before the next read, which saves
// waking for each. It is the most by which the end of an answer comes later.
func (r *upstreamReader) batchPause() time.Duration {
	const longest, share, drained = 50 * time.Millisecond, 20, time.Millisecond
	p := &r.progress
	// A read that did not have to wait may have left more behind.
	if r.phase != streaming || p.finished || !p.hasContent || p.arrived-p.readSince < drained {
		return 0
	}
	return min(longest, (p.arrived-p.began-p.firstChunk)/share, r.delivery.holdsFor())
}

// answerReader reads a decoded answer, and stops when memory runs out.
type answerReader struct {
	*attempt
	src    io.Reader
	peeked []byte
}

// form goes by the first bytes where events were asked for. Some gateways ignore
// the request to stream; others only mislabel the stream, which SDKs never notice.
func (r *answerReader) form() (form, error) {
	for buf := make([]byte, 512); ; {
		n, err := r.src.Read(buf)
		switch r.peeked = bytes.TrimLeft(buf[:n], " \t\r\n"); {
		case len(r.peeked) > 0 && (r.peeked[0] == '{' || r.peeked[0] == '['):
			return formJSON, nil
		case len(r.peeked) > 0:
			return formEvents, nil
		case err != nil:
			return formEvents, err
		}
	}
}

func (r *answerReader) Read(buf []byte) (int, error) {
	if len(r.peeked) > 0 {
		n := copy(buf, r.peeked)
		r.peeked = r.peeked[n:]
		return n, nil
	}
	if r.events != nil {
		// An unfinished event counts twice, since it is copied to grow.
		if f := r.delivery.makeRoom(2 * int64(r.events.Pending())); f != nil {
			r.stop(f)
			return 0, f
		}
	}
	return r.src.Read(buf)
}
