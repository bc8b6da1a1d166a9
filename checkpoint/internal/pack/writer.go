package pack

import (
	"context"
	"crypto/cipher"
	"slices"
	"sync"

	"agent-sidecar/checkpoint/internal/parallel"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"
)

const (
	frameSize  = MaxChunk
	frameBlobs = 4096
	// A pack is sealed at this size, which keeps it to one short request.
	packSize  = 8 << 20
	packBlobs = 64 << 10
	// Several packs are in flight at once, so those in memory are smaller.
	memoryPackSize = 4 << 20
	// stepFrame is more than the frames of most steps hold.
	stepFrame = 128 << 10
)

// A Class keeps like blobs in the same frames, so that a tree can be loaded
// without fetching any file's content.
type Class int

// The classes.
const (
	Content Class = iota
	Listing
)

// A Writer gathers blobs into packs. Add is safe for concurrent use.
type Writer struct {
	// Tools may be replaced before the first Add, by those of earlier Writers.
	*Tools
	dir    string
	aead   cipher.AEAD
	known  *Catalog
	sealed func(*Spooled) error

	helpers errgroup.Group

	mu       sync.Mutex
	filling  [2]*rawFrame
	unsealed map[key]struct{}

	packMu sync.Mutex
	open   openPack
}

// Tools are buffers and compressors. Only those that suit a step outlast a Writer, which spares
// each step megabytes of garbage. The zero value is ready, and safe for concurrent use.
type Tools struct {
	buffers  spares[rawFrame]
	encoders spares[encoder]
}

type rawFrame struct {
	Frame
	hashes []Hash
	data   []byte
}

type openPack struct {
	spoolFile
	frames []*Frame
	// entries are those of the index.
	entries []byte
}

type encoder struct {
	*zstd.Encoder
	window int
	out    []byte
}

// spares holds large things for reuse. A sync.Pool would keep one for each
// processor of the machine, and keep them past the end of the save.
type spares[T any] struct {
	mu   sync.Mutex
	free []*T
}

// take returns nil if there is none.
func (s *spares[T]) take() (spare *T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.free) - 1; last >= 0 {
		spare, s.free = s.free[last], s.free[:last]
	}
	return spare
}

func (s *spares[T]) put(spare *T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free = append(s.free, spare)
}

// keepOnly drops all but the first n that are small.
func (s *spares[T]) keepOnly(n int, small func(*T) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free = slices.DeleteFunc(s.free, func(spare *T) bool { return !small(spare) })
	s.free = slices.Delete(s.free, min(n, len(s.free)), len(s.free))
}

// NewWriter returns a Writer that spools in dir, or for "" in memory, and skips the blobs in known.
// It passes each full pack to sealed, which then owns it. Frames are compressed
// by up to helpers goroutines, and otherwise by the callers of Add. They are
// encrypted unless aead is nil, which must pick its own nonces.
func NewWriter(dir string, aead cipher.AEAD, known *Catalog, helpers int, sealed func(*Spooled) error) *Writer {
	w := &Writer{Tools: new(Tools), dir: dir, aead: aead, known: known, sealed: sealed, unsealed: map[key]struct{}{}}
	w.helpers.SetLimit(helpers)
	return w
}

// Add stores a blob of 1 to MaxChunk bytes, unless it is known, and returns its name.
func (w *Writer) Add(class Class, data []byte) (Hash, error) {
	hash := Sum(data)
	key := keyOf(hash)
	w.mu.Lock()
	if _, ok := w.unsealed[key]; ok || w.known.Has(hash) {
		w.mu.Unlock()
		return hash, nil
	}
	w.unsealed[key] = struct{}{}
	var full *rawFrame
	f := w.filling[class]
	if f != nil && (len(f.data)+len(data) > frameSize || len(f.Blobs) == frameBlobs) {
		full, f = f, nil
	}
	if f == nil {
		if f = w.buffers.take(); f == nil {
			f = &rawFrame{}
		}
		w.filling[class] = f
	}
	if need := len(f.data) + len(data); need > cap(f.data) {
		f.data = append(make([]byte, 0, roomFor(need)), f.data...)
	}
	f.add(hash, uint32(len(data)))
	f.hashes, f.data = append(f.hashes, hash), append(f.data, data...)
	w.mu.Unlock()

	if full == nil || w.helpers.TryGo(func() error { return w.compress(full) }) {
		return hash, nil
	}
	return hash, w.compress(full)
}

// Copy adds the blobs in use, from the frames that fetch returns as [Reader.Frame] does.
func (w *Writer) Copy(ctx context.Context, frames []UsedFrame, fetch func(context.Context, *Frame, []byte) ([]byte, error)) error {
	// Frames are fetched side by side, but only this goroutine compresses.
	data := make([][]byte, parallel.Requests)
	for batch := range slices.Chunk(frames, len(data)) {
		err := parallel.Each(ctx, len(data), batch, func(ctx context.Context, i int, f UsedFrame) (err error) {
			data[i], err = fetch(ctx, f.Frame, data[i])
			return err
		})
		for i, f := range batch {
			for blob, uses := range f.uses {
				if err == nil && uses > 1 {
					_, err = w.Add(Class(uses&1), f.place(blob).Of(data[i]))
				}
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func roomFor(size int) int {
	if size <= stepFrame {
		return stepFrame
	}
	return frameSize
}

func (w *Writer) compress(raw *rawFrame) error {
	e, window := w.encoders.take(), roomFor(len(raw.data))
	if e == nil || e.window < window {
		z, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(window), zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true))
		if err != nil {
			return err
		}
		e = &encoder{Encoder: z, window: window}
	}
	defer w.encoders.put(e)
	e.out = e.EncodeAll(raw.data, e.out[:0])
	if w.aead != nil {
		e.out = w.aead.Seal(e.out[:0], nil, e.out, []byte(frameLabel))
	}
	err := w.spool(&Frame{Blobs: slices.Clone(raw.Blobs), Stored: int64(len(e.out)), Size: raw.Size}, raw.hashes, e.out)
	*raw = rawFrame{Frame{Blobs: raw.Blobs[:0]}, raw.hashes[:0], raw.data[:0]}
	w.buffers.put(raw)
	return err
}

func (w *Writer) spool(frame *Frame, hashes []Hash, compressed []byte) error {
	w.packMu.Lock()
	defer w.packMu.Unlock()
	p := &w.open
	if err := p.append(w.dir, compressed); err != nil {
		return err
	}
	p.frames, p.entries = append(p.frames, frame), appendEntry(p.entries, frame, hashes)
	if p.size < packSize && (p.file != nil || p.size < memoryPackSize) && len(p.entries) < packBlobs*blobEntrySize {
		return nil
	}
	return w.seal()
}

func (w *Writer) seal() error {
	p := w.open
	w.open = openPack{}
	index := encodeIndex(p.entries, w.aead)
	if err := w.sealed(&Spooled{assemble(index, p.frames, w.aead), index, p.spoolFile}); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, f := range p.frames {
		for _, b := range f.Blobs {
			delete(w.unsealed, b.key)
		}
	}
	return nil
}

// Flush seals all that has been added. No Add may be running.
func (w *Writer) Flush() error {
	if err := w.helpers.Wait(); err != nil {
		return err
	}
	for class, f := range w.filling {
		if f == nil {
			continue
		}
		w.filling[class] = nil
		if err := w.compress(f); err != nil {
			return err
		}
	}
	if len(w.open.frames) == 0 {
		return nil
	}
	return w.seal()
}

// Close drops whatever is not sealed. No Add may be running.
func (w *Writer) Close() {
	_ = w.helpers.Wait()
	w.open.close()
	w.buffers.keepOnly(len(w.filling), func(f *rawFrame) bool { return cap(f.data) <= stepFrame })
	w.encoders.keepOnly(1, func(e *encoder) bool { return e.window <= stepFrame })
}
