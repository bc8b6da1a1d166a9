// Package eventstream is the framing of AWS's binary event streams.
package eventstream

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream"

	"agent-sidecar/proxy/internal/framing"
)

// An event's name is its :event-type, or one of these.
const (
	// Exception is followed by the exception's type.
	Exception = "exception:"
	// Corrupt stands for bytes that are no frame. Nothing after them can be read.
	Corrupt = "corrupt:"
)

// Framing implements [framing.Framing].
type Framing struct{}

// MediaType returns the streams' Content-Type.
func (Framing) MediaType() string { return "application/vnd.amazon.eventstream" }

// Append writes a frame of JSON.
func (Framing) Append(out []byte, name, data string) []byte {
	kind := "event"
	if exception, ok := strings.CutPrefix(name, Exception); ok {
		kind, name = "exception", exception
	}
	frame := eventstream.Message{Payload: []byte(data), Headers: eventstream.Headers{
		{Name: ":" + kind + "-type", Value: eventstream.StringValue(name)},
		{Name: ":content-type", Value: eventstream.StringValue("application/json")},
		{Name: ":message-type", Value: eventstream.StringValue(kind)},
	}}
	buf := bytes.NewBuffer(out)
	_ = eventstream.NewEncoder().Encode(buf, frame) // only a name of 32 KiB fails, and writes nothing
	return buf.Bytes()
}

// NewReader returns a reader that refuses frames of over limit bytes.
func (Framing) NewReader(src io.Reader, limit int) framing.Reader {
	return &reader{frame: recorder{src: bufio.NewReader(src), limit: limit}, decoder: eventstream.NewDecoder()}
}

type reader struct {
	frame   recorder
	decoder *eventstream.Decoder
}

func (r *reader) Next() (framing.Event, error) {
	frame, err := r.decoder.Decode(&r.frame, nil)
	switch {
	case err != nil && r.frame.err != nil:
		return framing.Event{}, r.frame.err
	case err != nil:
		r.frame.err = io.ErrUnexpectedEOF
		return framing.Event{Raw: r.frame.take(), Name: Corrupt, HasData: true}, nil //nolint:nilerr // the dialect explains it
	}
	header := func(name string) string {
		value, _ := frame.Headers.Get(name).(eventstream.StringValue)
		return string(value)
	}
	raw := r.frame.take()
	const checksum = 4
	ev := framing.Event{Raw: raw, Name: header(":event-type"), Data: raw[len(raw)-checksum-len(frame.Payload) : len(raw)-checksum], HasData: true}
	switch header(":message-type") {
	case "exception":
		ev.Name = Exception + header(":exception-type")
	case "error":
		message, _ := json.Marshal(header(":error-message"))
		ev.Name, ev.Data = Exception+header(":error-code"), `{"message":`+string(message)+`}`
	}
	return ev, nil
}

func (r *reader) Pending() int { return r.frame.bytes.Len() + r.frame.src.Buffered() }

// Leftover is empty: nothing can be read from part of a frame.
func (*reader) Leftover() framing.Event { return framing.Event{} }

// recorder keeps the bytes of the frame being decoded, so that it can be passed on as it came.
type recorder struct {
	src   *bufio.Reader
	limit int
	bytes strings.Builder
	err   error // why no more can be read
}

func (r *recorder) Read(p []byte) (n int, _ error) {
	room := r.limit - r.bytes.Len()
	if r.err == nil && room == 0 {
		r.err = framing.ErrTooLarge
	}
	if r.err == nil {
		n, r.err = r.src.Read(p[:min(len(p), room)])
		r.bytes.Write(p[:n])
	}
	return n, r.err
}

func (r *recorder) take() string {
	defer r.bytes.Reset()
	return r.bytes.String()
}
