package tree

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-sidecar/checkpoint/internal/pack"
)

const hashSize = len(pack.Hash{})

func appendEntry(b []byte, n *Node) []byte {
	b = append(appendString(b, n.Name), byte(n.Kind), byte(n.Flags))
	if n.Kind == LeftOut {
		return append(b, byte(n.Reason))
	}
	b = binary.AppendVarint(b, n.MTime.Sec)
	b = binary.AppendUvarint(b, uint64(n.MTime.Nsec))
	if n.Kind == Symlink {
		return appendString(b, n.Target)
	}
	b = binary.AppendUvarint(b, uint64(n.Mode))
	if n.Kind == File {
		b = binary.AppendUvarint(b, uint64(n.Size))
	}
	b = binary.AppendUvarint(b, uint64(len(n.Chunks)))
	for _, h := range n.Chunks {
		b = append(b, h[:]...)
	}
	return b
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// decoder reads a listing. After its first error it returns only zeros.
type decoder struct {
	rest string
	err  error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.rest, d.err = "", err
	}
}

func (d *decoder) number(what string, limit uint64) uint64 {
	if d.rest != "" && uint64(d.rest[0]) <= min(limit, 0x7f) {
		return uint64(d.take(1)[0])
	}
	v, n := binary.Uvarint([]byte(d.rest[:min(len(d.rest), binary.MaxVarintLen64)]))
	if n <= 0 || v > limit {
		d.fail(fmt.Errorf("an entry's %s is out of range", what))
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) signed(what string) int64 {
	zigzag := d.number(what, 1<<64-1)
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

func (d *decoder) take(n int) string {
	if n > len(d.rest) {
		d.fail(errors.New("an entry is cut short"))
		return string(make([]byte, n))
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) bytes(what string) string { return d.take(int(d.number(what, MaxPath))) }

// text returns a copy, which does not keep the listing in memory.
func (d *decoder) text(what string) string {
	s := strings.Clone(d.bytes(what))
	if s == "" || strings.ContainsRune(s, 0) {
		d.fail(fmt.Errorf("%q cannot be a %s", s, what))
	}
	return s
}

func (d *decoder) entry() *Node {
	name := d.text("name")
	if name == "." || name == ".." || strings.Contains(name, "/") {
		d.fail(fmt.Errorf("%q cannot be a name", name))
	}
	return d.entryOf(name, Kind(d.take(1)[0]))
}

// entryOf reads what follows an entry's kind.
func (d *decoder) entryOf(name string, kind Kind) *Node {
	n := &Node{Meta: Meta{Name: name, Kind: kind, Flags: Flags(d.take(1)[0])}}
	switch n.Kind {
	case LeftOut:
		n.Reason = Reason(d.take(1)[0])
		return n
	case Dir:
		n = NewDir(n.Meta, nil)
	case File, Symlink:
	default:
		d.fail(fmt.Errorf("%q is of unknown kind %d", n.Name, n.Kind))
	}
	n.MTime = Time{d.signed("time"), int64(d.number("time", 999_999_999))}
	if n.Kind == Symlink {
		n.Target = d.text("link target")
		return n
	}
	n.Mode = n.Kind.Permissions(uint32(d.number("mode", 0o7777)))
	if n.Kind == File {
		n.Size = int64(d.number("size", 1<<62))
	}
	if count := d.number("number of chunks", uint64(len(d.rest)/hashSize)); count > 0 {
		n.Chunks = make([]pack.Hash, count)
		for i := range n.Chunks {
			copy(n.Chunks[i][:], d.take(hashSize))
		}
	}
	return n
}

// Seal writes a listing for every directory under root that has none, drops
// the entries whose Kind is zero, and makes the rest compact.
func Seal(root *Node, w *pack.Writer) error {
	s := sealer{writer: w, chunker: pack.ListingChunker()}
	return s.seal(root)
}

type sealer struct {
	writer  *pack.Writer
	chunker *pack.Chunker
	buf     []byte
}

func (s *sealer) seal(dir *Node) error {
	if !dir.Unsealed() {
		return nil
	}
	dir.nodes = slices.DeleteFunc(dir.nodes, func(c *Node) bool { return c.Kind == 0 })
	for _, c := range dir.nodes {
		if err := s.seal(c); err != nil {
			return err
		}
	}
	s.buf = s.buf[:0]
	for _, c := range dir.nodes {
		s.buf = appendEntry(s.buf, c)
	}
	for rest := s.buf; len(rest) > 0; {
		n := s.chunker.Cut(rest)
		hash, err := s.writer.Add(pack.Listing, rest[:n])
		if err != nil {
			return err
		}
		dir.Chunks, rest = append(dir.Chunks, hash), rest[n:]
	}
	s.buf = dir.shrink(s.buf)
	return nil
}
