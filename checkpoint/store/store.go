// Package store keeps immutable objects in a directory or a bucket.
package store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"
)

var (
	// ErrExists means that Create found the key taken.
	ErrExists = errors.New("the object exists already")
	// ErrMissing means that Read found no such key.
	ErrMissing = errors.New("the object does not exist")
)

// A Backend holds objects under slash-separated keys. All of its methods are
// safe between goroutines, processes and machines.
type Backend interface {
	// Create stores an object durably and atomically, or returns ErrExists. After
	// any other error the object is either whole or absent. The version is the one
	// that List will give, or "" if that is not known.
	Create(ctx context.Context, key string, body Body) (version string, err error)
	// Read returns n bytes from offset on, or fewer if the object ends sooner.
	Read(ctx context.Context, key string, offset, n int64) ([]byte, error)
	// List describes the objects and folders directly in a folder whose names sort
	// after this one, in order. A folder that does not exist is empty.
	List(ctx context.Context, folder, after string) ([]Object, error)
	// Link gives an object a second key, if that takes no copy and the object exists. Otherwise it does nothing.
	Link(ctx context.Context, from, to string) error
	// Delete removes an object, if it exists.
	Delete(ctx context.Context, key string) error
	// Tidy removes from a folder what killed writers left behind and, with
	// andFolder, the folder itself if it is then empty.
	Tidy(ctx context.Context, folder string, andFolder bool) error
	Close() error
}

// A Body is an object's content. Each try reads it afresh.
type Body interface {
	io.ReaderAt
	Size() int64
}

// Bytes returns a Body that holds b.
func Bytes(b []byte) Body { return bytes.NewReader(b) }

func fromStart(body Body) *io.SectionReader { return io.NewSectionReader(body, 0, body.Size()) }

// An Object is an entry of a folder.
type Object struct {
	Name    string
	Size    int64
	ModTime time.Time
	// Version changes if the object is written over. It is "" where the store has none.
	Version string
}
