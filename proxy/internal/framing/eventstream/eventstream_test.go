package eventstream_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"agent-sidecar/proxy/internal/framing"
	"agent-sidecar/proxy/internal/framing/eventstream"
)

// A good frame is read whole whatever follows it, and no byte is made up.
func FuzzReader(f *testing.F) {
	var frames eventstream.Framing
	good := frames.Append(nil, "chunk", `{"a":1}`)
	f.Add(`{"text":"é"}`, good)
	f.Add("", frames.Append(nil, eventstream.Exception+"throttlingException", `{}`)[:40])
	f.Add("x", []byte("\xff\xff\xff\xff\x00\x00\x00\x00\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, payload string, rest []byte) {
		stream := slices.Concat(frames.Append(nil, "chunk", payload), rest)
		r := frames.NewReader(iotest.HalfReader(bytes.NewReader(stream)), len(payload)+1024)
		ev, err := r.Next()
		if err != nil || ev.Name != "chunk" || ev.Data != payload {
			t.Fatalf("the first frame reads as %+v, %v", ev, err)
		}
		var passed []byte
		for ; err == nil; ev, err = r.Next() {
			passed = append(passed, ev.Raw...)
		}
		if !bytes.HasPrefix(stream, passed) || !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, framing.ErrTooLarge) {
			t.Errorf("%q was passed on, and then came %v", passed, err)
		}
	})
}
