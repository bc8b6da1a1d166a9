package pack

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func sourceOf(data []byte) Source {
	return func(_ context.Context, _ ID, offset, n int64) ([]byte, error) {
		size := int64(len(data))
		return slices.Clone(data[min(offset, size):min(offset+n, size)]), nil
	}
}

func packOf(t testing.TB, blobs ...[]byte) (id ID, data []byte) {
	w := NewWriter(t.TempDir(), nil, new(Catalog), 0, func(s *Spooled) (err error) {
		defer s.Discard()
		id = s.ID
		data, err = io.ReadAll(s.Body())
		return err
	})
	defer w.Close()
	for i, blob := range blobs {
		if _, err := w.Add(Class(i%2), blob); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	return id, data
}

func TestManyBlobsComeBackFromAPackWithALongIndex(t *testing.T) {
	var blobs [][]byte
	for i := range 3 * frameBlobs {
		blobs = append(blobs, []byte{byte(i), byte(i >> 8)})
	}
	id, data := packOf(t, blobs...)
	p, err := ReadIndex(t.Context(), sourceOf(data), nil, id, false)
	if err != nil || p.Stored != int64(len(data)) {
		t.Fatalf("got %v, %v", p, err)
	}
	r := NewReader(sourceOf(data), new(Catalog))
	r.Add(p)
	for _, want := range blobs {
		if got, err := r.Blob(t.Context(), Sum(want)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("blob %x came back as %x, %v", want, got, err)
		}
	}
}

func TestACompressedBombIsRefusedWithoutBeingUnpacked(t *testing.T) {
	var bomb bytes.Buffer
	z, _ := zstd.NewWriter(&bomb, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
	zeros := make([]byte, 1<<20)
	for range 64 {
		_, _ = z.Write(zeros)
	}
	_ = z.Close()
	frame := &Frame{Pack: new(Pack), Blobs: []Blob{{end: 10}}, Stored: int64(bomb.Len()), Size: 10}

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := NewReader(sourceOf(bomb.Bytes()), nil).Frame(t.Context(), frame, nil)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrDamaged) || used > 16<<20 {
		t.Errorf("got %v, using %d bytes", err, used)
	}
}

func TestChunksRealignAfterAnInsertionOfAnyLength(t *testing.T) {
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	chunks := func(data []byte) (hashes []Hash) {
		for c := ListingChunker(); len(data) > 0; {
			n := c.Cut(data)
			hashes, data = append(hashes, Sum(data[:n])), data[n:]
		}
		return hashes
	}
	before := chunks(data)
	if len(before) < 60 || len(before) > 120 {
		t.Fatalf("%d chunks do not average 12 KiB", len(before))
	}
	for n := 1; n <= 5; n++ {
		after := chunks(slices.Insert(slices.Clone(data), 100_000, make([]byte, n)...))
		if fresh := slices.DeleteFunc(after, func(h Hash) bool { return slices.Contains(before, h) }); len(fresh) > 2 {
			t.Errorf("inserting %d bytes changed %d chunks", n, len(fresh))
		}
	}
}

func FuzzPack(f *testing.F) {
	_, data := packOf(f, []byte("content"), []byte("listing"), bytes.Repeat([]byte("abc"), 500))
	f.Add(data)
	f.Add([]byte(magic + "\xff\xff\xff\xff0123456789abcdef"))
	r := NewReader(nil, nil)
	f.Fuzz(func(t *testing.T, data []byte) {
		// Whoever edits a pack by hand can rename it to match.
		size, _ := indexSize(data, nil)
		r.source = sourceOf(data)
		p, err := ReadIndex(t.Context(), r.source, nil, idOf(data[:min(size, len(data))]), true)
		for i := 0; err == nil && i < len(p.Frames); i++ {
			var raw []byte
			frame := p.Frames[i]
			if raw, err = r.Frame(t.Context(), frame, nil); err == nil && keyOf(Sum(frame.place(0).Of(raw))) != frame.Blobs[0].key {
				t.Fatal("a wrong blob was accepted")
			}
		}
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
	})
}
