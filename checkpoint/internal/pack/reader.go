package pack

import (
	"context"
	"crypto/cipher"
	"slices"

	"github.com/klauspost/compress/zstd"
)

const (
	// Most indexes arrive with the first request.
	firstRead = 64 << 10
	cacheSize = 16 << 20
)

// A Source returns n bytes of a pack from offset on, or fewer if it ends sooner.
type Source func(ctx context.Context, id ID, offset, n int64) ([]byte, error)

// ReadIndex fetches the index of a pack, and checks it against the pack's name.
// aead is nil unless the pack is sealed. With keep, a small pack needs no further request.
func ReadIndex(ctx context.Context, source Source, aead cipher.AEAD, id ID, keep bool) (*Pack, error) {
	index, err := source(ctx, id, 0, firstRead)
	if err != nil {
		return nil, err
	}
	size, err := indexSize(index, aead)
	if err != nil {
		return nil, Damaged("pack %s: %w", id, err)
	}
	if size > len(index) && len(index) == firstRead {
		rest, err := source(ctx, id, firstRead, int64(size-firstRead))
		if err != nil {
			return nil, err
		}
		index = append(index, rest...)
	}
	if size > len(index) || idOf(index[:size]) != id {
		return nil, Damaged("pack %s: its index does not match its name", id)
	}
	p, err := decodeIndex(index[:size], aead)
	if err != nil {
		return nil, Damaged("pack %s: %w", id, err)
	}
	if keep && int64(len(index)) == p.Stored {
		p.body = index
	}
	return p, nil
}

// Check returns ErrDamaged unless data is the whole of a pack. It overwrites data.
func Check(ctx context.Context, id ID, data []byte, aead cipher.AEAD) error {
	source := func(_ context.Context, _ ID, offset, n int64) ([]byte, error) {
		size := int64(len(data))
		return data[min(offset, size):min(offset+n, size)], nil
	}
	p, err := ReadIndex(ctx, source, aead, id, false)
	if err != nil {
		return err
	}
	var buf []byte
	reader := NewReader(source, nil)
	for _, f := range p.Frames {
		if buf, err = reader.Frame(ctx, f, buf); err != nil {
			return err
		}
	}
	return nil
}

// A Reader fetches blobs, and checks each against its hash.
type Reader struct {
	*Catalog
	source  Source
	decoder *zstd.Decoder

	recent []cachedFrame // the most recently used is last
	cached int
}

type cachedFrame struct {
	frame *Frame
	data  []byte
}

// NewReader returns a Reader of the blobs in catalog.
func NewReader(source Source, catalog *Catalog) *Reader {
	// These options are valid, and with no stream there is no goroutine to close.
	decoder, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(2*maxFrameSize))
	return &Reader{Catalog: catalog, source: source, decoder: decoder}
}

// Frame returns the blobs of f, joined, in buf if it is large enough. It is
// safe for concurrent use.
func (r *Reader) Frame(ctx context.Context, f *Frame, buf []byte) ([]byte, error) {
	stored, err := r.fetch(ctx, f)
	if err != nil {
		return nil, err
	}
	if int64(len(stored)) != f.Stored {
		return nil, Damaged("pack %s is cut short", f.Pack.ID)
	}
	if aead := f.Pack.aead; aead != nil {
		if stored, err = aead.Open(stored[:0], nil, stored, []byte(frameLabel)); err != nil {
			return nil, Damaged("pack %s: the frame at byte %d was changed", f.Pack.ID, f.Offset)
		}
	}
	// The decoder's fast path writes in blocks, and needs a little room to spare.
	data, err := r.decoder.DecodeAll(stored, slices.Grow(buf[:0], int(f.Size)+64))
	if err != nil || int64(len(data)) != f.Size {
		return nil, Damaged("pack %s: the frame at byte %d cannot be decompressed", f.Pack.ID, f.Offset)
	}
	for i, b := range f.Blobs {
		if keyOf(Sum(f.place(i).Of(data))) != b.key {
			return nil, Damaged("pack %s: a blob in the frame at byte %d does not match its hash", f.Pack.ID, f.Offset)
		}
	}
	return data, nil
}

func (r *Reader) fetch(ctx context.Context, f *Frame) ([]byte, error) {
	if body := f.Pack.body; body != nil {
		return slices.Clone(body[f.Offset:][:f.Stored]), nil
	}
	return r.source(ctx, f.Pack.ID, f.Offset, f.Stored)
}

// Locate is Find, for a blob that must exist.
func (r *Reader) Locate(h Hash) (Place, error) {
	place, ok := r.Find(h)
	if !ok {
		return place, Damaged("blob %.12s is in none of the generation's packs", h)
	}
	return place, nil
}

// Blob returns one blob, which stays valid until the next call. It keeps recent
// frames, and is not safe for concurrent use.
func (r *Reader) Blob(ctx context.Context, h Hash) ([]byte, error) {
	place, err := r.Locate(h)
	if err != nil {
		return nil, err
	}
	for i, c := range slices.Backward(r.recent) {
		if c.frame == place.Frame {
			r.recent = append(slices.Delete(r.recent, i, i+1), c)
			return place.Of(c.data), nil
		}
	}
	var spare []byte
	for r.cached > cacheSize {
		spare = r.recent[0].data
		r.cached -= cap(spare)
		r.recent = slices.Delete(r.recent, 0, 1)
	}
	data, err := r.Frame(ctx, place.Frame, spare)
	if err != nil {
		return nil, err
	}
	r.recent = append(r.recent, cachedFrame{place.Frame, data})
	r.cached += cap(data)
	return place.Of(data), nil
}
