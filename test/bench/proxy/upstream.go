package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

// lengthHeader tells the upstream how long the body was when it was sent.
const lengthHeader = "X-Bench-Length"

// upstream is the model, and the collector of traces. Each token reads
// " @NUMBER:TIME", with the time at which it was written.
type upstream struct {
	address string
	wire    protocol
	server  *http.Server
	epoch   time.Time

	// interval is the time between tokens. Answers end while it is 0.
	interval atomic.Int64
	exports  atomic.Int64
}

func startUpstream(wire protocol) (*upstream, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	u := &upstream{address: listener.Addr().String(), wire: wire, epoch: time.Now()}
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+wire.path, u.answer)
	mux.HandleFunc("POST /v1/traces", func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n > 0 {
			u.exports.Add(1)
		}
		w.Header().Set("Content-Type", "application/x-protobuf")
	})
	u.server = &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = u.server.Serve(listener) }()
	return u, nil
}

func (u *upstream) close() { _ = u.server.Close() }

// now is the clock that both ends read.
func (u *upstream) now() time.Duration { return time.Since(u.epoch) }

func (u *upstream) answer(w http.ResponseWriter, r *http.Request) {
	// LiteLLM writes the body anew, and drops the header.
	n, _ := io.Copy(io.Discard, r.Body)
	if sent := r.Header.Get(lengthHeader); sent != "" && sent != strconv.FormatInt(n, 10) {
		http.Error(w, "the request did not arrive whole", http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	flusher := http.NewResponseController(w)
	out := []byte(u.wire.opening)
	due := u.now()
	for sent := int64(1); ; sent++ {
		out = append(append(out, u.wire.beforeToken...), " @"...)
		out = append(strconv.AppendInt(out, sent, 10), ':')
		out = append(strconv.AppendInt(out, int64(u.now()), 10), u.wire.afterToken...)
		if _, err := w.Write(out); err != nil || flusher.Flush() != nil {
			return
		}
		out = out[:0]

		interval := time.Duration(u.interval.Load())
		if interval == 0 {
			time.Sleep(time.Millisecond) // so that the token travels alone
			fmt.Fprintf(w, u.wire.ending, sent)
			return
		}
		// Ticks that were missed are skipped: a burst would be cheaper to relay. The window's rate is reported.
		now := u.now()
		due += ((now-due)/interval + 1) * interval
		time.Sleep(due - now)
	}
}
