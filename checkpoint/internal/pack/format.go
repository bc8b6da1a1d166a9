// Package pack cuts data into blobs, and keeps blobs in compressed packs.
//
// A blob is named by its SHA-256. Blobs are joined into frames, which are
// compressed as one, so that small files share a compression window. A pack is
// an index followed by frames. With a key, the index and each frame are sealed
// apart, so that a frame can still be fetched alone.
package pack

import (
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/maphash"
)

// ErrDamaged means that stored data is missing, or is not what was written.
var ErrDamaged = errors.New("the store is damaged")

// Damaged returns an ErrDamaged with these particulars.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrDamaged, fmt.Errorf(format, args...))
}

const (
	magic = "SCPACK01"
	// sealedMagic and a length come before a sealed index.
	sealedMagic = "SCPACK02"
	// The labels keep an index and a frame from passing for anything else.
	indexLabel, frameLabel = "index", "frame"
	nonceSize              = 16
	// The magic, the index's length and the nonce come before the frames' entries.
	prefixSize    = len(magic) + 4 + nonceSize
	blobEntrySize = sha256.Size + 4

	// Readers refuse more, and so need only bounded memory.
	maxIndexSize  = 16 << 20
	maxFrameSize  = 4 << 20
	maxStoredSize = maxFrameSize + 64<<10
	// MaxStored is more than any pack that a Writer makes.
	MaxStored = maxIndexSize + packSize + maxStoredSize
)

// A Hash names a blob.
type Hash [sha256.Size]byte

// Sum returns the name of a blob.
func Sum(data []byte) Hash { return sha256.Sum256(data) }

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText writes h in hex.
func (h Hash) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText reads hex.
func (h *Hash) UnmarshalText(text []byte) error { return decodeHex(h[:], text) }

// An ID names a pack. It is the start of the hash of its index, which holds the
// hash of every blob, and a nonce: a name that is being deleted never comes back.
type ID [16]byte

func idOf(index []byte) ID {
	sum := Sum(index)
	return ID(sum[:len(ID{})])
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText writes id in hex.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads hex.
func (id *ID) UnmarshalText(text []byte) error { return decodeHex(id[:], text) }

func decodeHex(dst, text []byte) error {
	if len(text) != hex.EncodedLen(len(dst)) {
		return fmt.Errorf("%d hex digits in place of %d", len(text), hex.EncodedLen(len(dst)))
	}
	_, err := hex.Decode(dst, text)
	return err
}

// A Pack is the index of one stored object.
type Pack struct {
	ID     ID
	Frames []*Frame
	// Stored is the size of the object, and Size that of its blobs together.
	Stored, Size int64

	// aead is nil unless the pack is sealed.
	aead cipher.AEAD
	// body, if set, is the whole of a small pack, which came with its index.
	body []byte
}

// A Frame is some blobs, joined and then compressed.
type Frame struct {
	Pack  *Pack
	Blobs []Blob
	// The compressed frame is Stored bytes at Offset, and gives Size bytes.
	Offset, Stored, Size int64
}

// A Blob is an entry of a frame, and ends at this offset in it.
type Blob struct {
	key key
	end uint32
}

// A key stands for a Hash in memory, where a sidecar keeps one for every blob. Its seeds are secret, so
// that nobody can make two blobs with the same key. Among 4 million, chance gives that once in 10¹⁶.
type key [3]uint32

var keySeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func keyOf(h Hash) key {
	a, b := maphash.Bytes(keySeeds[0], h[:]), maphash.Bytes(keySeeds[1], h[:])
	return key{uint32(a), uint32(a >> 32), uint32(b)}
}

// add puts a blob behind the others.
func (f *Frame) add(h Hash, size uint32) {
	f.Size += int64(size)
	f.Blobs = append(f.Blobs, Blob{keyOf(h), uint32(f.Size)})
}

func (f *Frame) place(blob int) Place {
	var start uint32
	if blob > 0 {
		start = f.Blobs[blob-1].end
	}
	return Place{f, start, f.Blobs[blob].end - start}
}

// appendEntry adds a frame, whose blobs have these hashes, to the entries of an index.
func appendEntry(b []byte, f *Frame, hashes []Hash) []byte {
	b = binary.LittleEndian.AppendUint32(b, uint32(f.Stored))
	b = binary.LittleEndian.AppendUint32(b, uint32(len(f.Blobs)))
	for i, h := range hashes {
		b = binary.LittleEndian.AppendUint32(append(b, h[:]...), f.place(i).Size)
	}
	return b
}

// encodeIndex returns an index as it is stored.
func encodeIndex(entries []byte, aead cipher.AEAD) []byte {
	b := append(make([]byte, prefixSize), entries...)
	copy(b, magic)
	_, _ = rand.Read(b[prefixSize-nonceSize : prefixSize]) // It never fails.
	binary.LittleEndian.PutUint32(b[len(magic):], uint32(len(b)))
	if aead != nil {
		b = aead.Seal(append([]byte(sealedMagic), 0, 0, 0, 0), nil, b, []byte(indexLabel))
		binary.LittleEndian.PutUint32(b[len(magic):], uint32(len(b)))
	}
	return b
}

// indexSize reads the length of the index from the first bytes of a pack.
func indexSize(start []byte, aead cipher.AEAD) (int, error) {
	want := magic
	if aead != nil {
		want = sealedMagic
	}
	if len(start) < prefixSize || string(start[:len(magic)]) != want {
		return 0, errors.New("it does not start as a pack does")
	}
	size := int64(binary.LittleEndian.Uint32(start[len(magic):]))
	if size < int64(prefixSize) || size > maxIndexSize {
		return 0, fmt.Errorf("its index claims to have %d bytes", size)
	}
	return int(size), nil
}

// decodeIndex reads an index whose length indexSize has accepted.
func decodeIndex(stored []byte, aead cipher.AEAD) (*Pack, error) {
	index := stored
	if aead != nil {
		var err error
		if index, err = aead.Open(nil, nil, stored[len(magic)+4:], []byte(indexLabel)); err != nil || len(index) < prefixSize {
			return nil, errors.New("its index was changed, or not written with the run's key")
		}
	}
	var frames []*Frame
	for b := index[prefixSize:]; len(b) > 0; {
		if len(b) < 8 {
			return nil, errors.New("its index is cut short")
		}
		f := &Frame{Stored: int64(binary.LittleEndian.Uint32(b))}
		count := int64(binary.LittleEndian.Uint32(b[4:]))
		if b = b[8:]; count == 0 || count*blobEntrySize > int64(len(b)) {
			return nil, fmt.Errorf("a frame claims to have %d blobs", count)
		}
		f.Blobs = make([]Blob, 0, count)
		for range count {
			size := binary.LittleEndian.Uint32(b[sha256.Size:])
			if size == 0 {
				return nil, errors.New("a blob is empty")
			}
			f.add(Hash(b), size)
			b = b[blobEntrySize:]
		}
		if f.Size > maxFrameSize || f.Stored == 0 || f.Stored > maxStoredSize {
			return nil, fmt.Errorf("a frame claims to have %d bytes, stored in %d", f.Size, f.Stored)
		}
		frames = append(frames, f)
	}
	return assemble(stored, frames, aead), nil
}

// assemble places the frames behind their index.
func assemble(index []byte, frames []*Frame, aead cipher.AEAD) *Pack {
	p := &Pack{ID: idOf(index), Frames: frames, Stored: int64(len(index)), aead: aead}
	for _, f := range frames {
		f.Pack, f.Offset = p, p.Stored
		p.Stored += f.Stored
		p.Size += f.Size
	}
	return p
}
