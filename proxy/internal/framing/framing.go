// Package framing is how a stream's bytes become events, and events bytes.
package framing

import (
	"errors"
	"io"
)

// ErrTooLarge means that one event is over a reader's limit.
var ErrTooLarge = errors.New("event is too large")

// Event is one unit of a stream.
type Event struct {
	// Raw is the event's bytes, ready to be passed on.
	Raw  string
	Name string
	Data string
	// HasData is false for what only keeps a stream alive, such as a comment.
	HasData bool
}

// Framing is one wire format.
type Framing interface {
	MediaType() string
	// NewReader returns a Reader that refuses events of over limit bytes.
	NewReader(src io.Reader, limit int) Reader
	// Append writes an event to out. Its name may be empty.
	Append(out []byte, name, data string) []byte
}

// Reader yields the events of a stream.
type Reader interface {
	// Next returns the next whole event. It reads from the source only when it has
	// none in hand, and returns the source's error, io.EOF included, once it has none left.
	Next() (Event, error)
	// Pending returns how many bytes have been read but not returned.
	Pending() int
	// Leftover returns those bytes once Next has failed, with the fields that can be read from them.
	Leftover() Event
}
