package tree

import (
	"encoding/binary"
	"errors"
	"fmt"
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
	rest []byte
	err  error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.rest, d.err = nil, err
	}
}

func (d *decoder) number(what string, limit uint64) uint64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 || v > limit {
		d.fail(fmt.Errorf("an entry's %s is out of range", what))
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) take(n int) []byte {
	if n > len(d.rest) {
		d.fail(errors.New("an entry is cut short"))
		return make([]byte, n)
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) text(what string) string {
	s := string(d.take(int(d.number(what, MaxPath))))
	if s == "" || strings.ContainsRune(s, 0) {
		d.fail(fmt.Errorf("%q cannot be a %s", s, what))
	}
	return s
}

func (d *decoder) entry() *Node {
	n := &Node{Meta: Meta{Name: d.text("name")}}
	if n.Name == "." || n.Name == ".." || strings.Contains(n.Name, "/") {
		d.fail(fmt.Errorf("%q cannot be a name", n.Name))
	}
	head := d.take(2)
	n.Kind, n.Flags = Kind(head[0]), Flags(head[1])
	switch n.Kind {
	case LeftOut:
		n.Reason = Reason(d.take(1)[0])
		return n
	case File, Dir, Symlink:
	default:
		d.fail(fmt.Errorf("%q is of unknown kind %d", n.Name, n.Kind))
	}
	zigzag := d.number("time", 1<<64-1)
	n.MTime = Time{int64(zigzag>>1) ^ -int64(zigzag&1), int64(d.number("time", 999_999_999))}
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
			n.Chunks[i] = pack.Hash(d.take(hashSize))
		}
	}
	return n
}

// Seal writes a listing for every directory under root that has none, and drops
// the entries whose Kind is zero.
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
	kept := dir.Children[:0]
	for _, c := range dir.Children {
		if err := s.seal(c); err != nil {
			return err
		}
		if c.Kind != 0 {
			kept = append(kept, c)
		}
	}
	dir.Children = kept
	s.buf = s.buf[:0]
	for _, c := range kept {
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
	return nil
}
