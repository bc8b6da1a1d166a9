// Package tree holds a directory tree in memory, and turns its directories into
// listings and back.
package tree

import (
	"iter"
	"strings"
	"time"

	"agent-sidecar/checkpoint/internal/pack"
)

// Kind says what a Node is. The values are those of the format.
type Kind byte

// The kinds.
const (
	File    Kind = 'f'
	Dir     Kind = 'd'
	Symlink Kind = 'l'
	// LeftOut records only that a name existed, and why it was not saved.
	LeftOut Kind = 'x'
)

func (k Kind) String() string {
	return map[Kind]string{File: "file", Dir: "dir", Symlink: "symlink", LeftOut: "left_out"}[k]
}

// Flags qualify a Node. The values are those of the format.
type Flags byte

// The flags.
const (
	// Unstable is a file that kept changing while it was read.
	Unstable Flags = 1 << iota
	// Unreadable is a path that holds its last good content, if there was any.
	Unreadable
	// Declared is a path that the agent asked to have saved.
	Declared
)

// Reason says why a path was left out. The values are those of the format.
type Reason byte

// The reasons.
const (
	Excluded Reason = iota + 1
	GitIgnored
	Cache
	Credential
	GitLock
	Special
	Own
	Failed
)

func (r Reason) String() string {
	names := [...]string{"other", "excluded", "git-ignored", "cache", "credential", "git-lock", "special", "sidecar", "unreadable"}
	if int(r) >= len(names) {
		r = 0
	}
	return names[r]
}

// Time is a file's time, which may lie outside the range of nanoseconds in an int64.
type Time struct{ Sec, Nsec int64 }

// Time returns t as the standard library has it.
func (t Time) Time() time.Time { return time.Unix(t.Sec, t.Nsec) }

// nanoseconds may wrap around.
func (t Time) nanoseconds() int64 { return t.Sec*1e9 + t.Nsec }

// A Stamp tells, with the size and the mtime, that a file on this machine still
// has a Node's content. It is never stored in a checkpoint. The zero Stamp
// vouches for nothing.
type Stamp struct {
	Inode uint64
	CTime int64
}

// Doubted returns the form of s for a file that may change through a memory
// mapping. It equals no stamp that a file has.
func (s Stamp) Doubted() Stamp { return Stamp{s.Inode, ^s.CTime} }

// Meta is what a listing says of an entry, apart from its chunks.
type Meta struct {
	Name   string
	Target string // of a Symlink
	MTime  Time
	Size   int64 // of a File
	Mode   uint16
	Kind   Kind
	Flags  Flags
	Reason Reason // of a LeftOut
}

// A Node is an entry of a directory. Once its tree is sealed it never changes,
// so trees share the directories that they have in common. A compact directory makes
// its other nodes anew for whoever asks, so it takes [Same] to compare those.
type Node struct {
	Meta
	// Chunks make up a File's content, or a Dir's listing.
	Chunks []pack.Hash
	Stamp  Stamp
	// entries is nil unless it is a Dir.
	*entries
}

// Permissions returns the bits of mode that a node of this kind keeps. Owners
// are not restored, so a set-user-ID file would run as whoever restored it.
func (k Kind) Permissions(mode uint32) uint16 {
	switch k {
	case File:
		return uint16(mode & 0o1777)
	case Dir:
		return uint16(mode & 0o3777)
	default:
		return 0
	}
}

// Find returns the node at a relative path, or nil. n may be nil.
func (n *Node) Find(path string) *Node {
	for name := range strings.SplitSeq(path, "/") {
		n = n.Child(name)
	}
	return n
}

// Paths yields every node below n with its path, given n's own; parents first.
func (n *Node) Paths(path string) iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) { n.eachPath(path, yield) }
}

func (n *Node) eachPath(dir string, yield func(string, *Node) bool) bool {
	for _, c := range n.Children() {
		if path := Join(dir, c.Name); !yield(path, c) || !c.eachPath(path, yield) {
			return false
		}
	}
	return true
}

// Join returns the path of an entry. A tree's top has the path "".
func Join(dir, name string) string {
	if dir == "" || dir == "/" {
		return dir + name
	}
	return dir + "/" + name
}

// Select returns the part of the tree that holds these relative paths. A directory among
// them comes with all that it holds if deep is set. Those that only lead to them are left unsealed.
func (n *Node) Select(paths []string, deep bool) *Node {
	if n.Kind != Dir {
		return n
	}
	part, below := NewDir(n.Meta, nil), map[string][]string{}
	for _, path := range paths {
		if name, rest, _ := strings.Cut(path, "/"); path != "" {
			below[name] = append(below[name], rest)
		} else if part.Chunks = n.Chunks; deep {
			return n
		}
	}
	for _, c := range n.Children() {
		if rest, ok := below[c.Name]; ok {
			part.nodes = append(part.nodes, c.Select(rest, deep))
		}
	}
	return part
}

// Class returns what the chunks of n are.
func (n *Node) Class() pack.Class {
	if n.Kind == Dir {
		return pack.Listing
	}
	return pack.Content
}

// Unsealed reports whether n is a directory that has no listing yet.
func (n *Node) Unsealed() bool { return n.Chunks == nil && n.Len() > 0 }
