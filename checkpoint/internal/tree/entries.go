package tree

import (
	"encoding/binary"
	"slices"
	"sort"
	"strings"

	"agent-sidecar/checkpoint/internal/pack"
)

// entries are what a directory holds, sorted by name. A sidecar keeps its tree for as
// long as it lives, so they have a compact form, of a third the size and without pointers.
type entries struct {
	// nodes are all of them, or in the compact form only the directories.
	nodes []*Node
	// compact is empty, or has an offset of 4 bytes for each entry, and at those their records. A
	// directory's is its name, kind and index in nodes. Any other's is as in a listing, and its Stamp.
	compact string
	// listing is room for the directory's own chunks, of which most have one.
	listing [1]pack.Hash
}

// NewDir returns an unsealed directory, which takes over these sorted entries.
func NewDir(meta Meta, children []*Node) *Node {
	// Having another size, it keeps no page of a first read's file nodes from being freed.
	both := &struct {
		Node
		own entries
	}{Node{Meta: meta}, entries{nodes: children}}
	both.entries = &both.own
	return &both.Node
}

// Unseal returns a copy of n without chunks, whose entries can be set.
func (n *Node) Unseal() *Node { return NewDir(n.Meta, slices.Clone(n.Children())) }

// Len counts the entries. n may be nil.
func (n *Node) Len() int {
	switch {
	case n == nil || n.entries == nil:
		return 0
	case n.compact == "":
		return len(n.nodes)
	}
	return n.offset(0) / 4
}

func (e *entries) offset(i int) int {
	return int(binary.LittleEndian.Uint32([]byte(e.compact[4*i:][:4])))
}

// record returns that of entry i, or "" if it has none, or is a directory.
func (n *Node) record(i int) string {
	if i >= n.Len() || n.compact == "" {
		return ""
	}
	record := n.compact[n.offset(i):]
	if i+1 < n.Len() {
		record = n.compact[n.offset(i):n.offset(i+1)]
	}
	d := decoder{rest: record}
	if d.bytes("name"); Kind(d.rest[0]) == Dir {
		return ""
	}
	return record
}

// at returns entry i, or nil past the end.
func (n *Node) at(i int) *Node {
	if i >= n.Len() {
		return nil
	} else if n.compact == "" {
		return n.nodes[i]
	}
	d := decoder{rest: n.compact[n.offset(i):]}
	name, kind := d.bytes("name"), Kind(d.take(1)[0])
	if kind == Dir {
		return n.nodes[d.number("index", MaxEntries)]
	}
	child := d.entryOf(name, kind)
	child.Stamp = Stamp{d.number("inode", 1<<64-1), child.MTime.nanoseconds() + d.signed("time")}
	return child
}

// Children returns the entries, which must not be changed if n is sealed. n may be nil.
func (n *Node) Children() []*Node {
	if n.Len() == 0 {
		return nil
	} else if n.compact == "" {
		return n.nodes
	}
	children := make([]*Node, n.Len())
	for i := range children {
		children[i] = n.at(i)
	}
	return children
}

// Child returns the entry with this name, or nil. n may be nil.
func (n *Node) Child(name string) *Node {
	if i, ok := n.search(name); ok {
		return n.at(i)
	}
	return nil
}

func (n *Node) search(name string) (int, bool) {
	return sort.Find(n.Len(), func(i int) int {
		if n.compact == "" {
			return strings.Compare(name, n.nodes[i].Name)
		}
		d := decoder{rest: n.compact[n.offset(i):]}
		return strings.Compare(name, d.bytes("name"))
	})
}

// SetChild adds or replaces an entry of an unsealed directory, or for nil removes it.
func (n *Node) SetChild(name string, child *Node) {
	i, ok := n.search(name)
	if ok {
		n.nodes = slices.Delete(n.nodes, i, i+1)
	}
	if child != nil {
		n.nodes = slices.Insert(n.nodes, i, child)
	}
}

// Compact gives a loaded tree the form that Seal does. Nobody else may be using it.
func (n *Node) Compact() {
	for _, c := range n.nodes {
		if c.Kind == Dir {
			c.Compact()
		}
	}
	n.shrink(nil)
}

// shrink makes n's own entries compact, with buf to work in, which it returns.
func (n *Node) shrink(buf []byte) []byte {
	var dirs []*Node
	buf = append(buf[:0], make([]byte, 4*len(n.nodes))...)
	for i, c := range n.nodes {
		binary.LittleEndian.PutUint32(buf[4*i:], uint32(len(buf)))
		if c.Kind == Dir {
			buf, dirs = binary.AppendUvarint(append(appendString(buf, c.Name), byte(Dir)), uint64(len(dirs))), append(dirs, c)
		} else {
			// A file's two times are mostly the same.
			buf = binary.AppendVarint(binary.AppendUvarint(appendEntry(buf, c), c.Stamp.Inode), c.Stamp.CTime-c.MTime.nanoseconds())
		}
	}
	// Where n's name and chunks lay, among those of files, they would keep whole pages from being freed.
	n.nodes, n.compact = dirs, string(append(buf, n.Name...))
	n.Name, n.compact = n.compact[len(buf):], n.compact[:len(buf)]
	if len(n.Chunks) == 1 {
		n.Chunks = append(n.listing[:0], n.Chunks...)
	}
	return buf
}
