package multiagent

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

type number = protowire.Number

// message is an encoded protobuf message, or the content of a string field.
// It is read in place, so fields that this package does not know keep their bytes.
type message []byte

// field is one field of a message.
type field struct {
	num number
	typ protowire.Type
	// body is the value without its tag or length. Appending to it makes a copy.
	body message
}

// next returns the first field and its length, which is negative if it is broken.
func (m message) next() (field, int) {
	num, typ, tag := protowire.ConsumeTag(m)
	if tag < 0 || typ == protowire.StartGroupType { // the protocol has no groups, and skipping one recurses
		return field{}, -1
	}
	var body []byte
	var n int
	if typ == protowire.BytesType {
		body, n = protowire.ConsumeBytes(m[tag:])
	} else if n = protowire.ConsumeFieldValue(num, typ, m[tag:]); n >= 0 {
		body = m[tag : tag+n]
	}
	if n < 0 {
		return field{}, -1
	}
	return field{num, typ, slices.Clip(body)}, tag + n
}

// fields yields the fields up to the first broken one.
func (m message) fields(yield func(field) bool) {
	for len(m) > 0 {
		f, n := m.next()
		if n < 0 || !yield(f) {
			return
		}
		m = m[n:]
	}
}

// valid reports whether no field is broken. It does not look inside them.
func (m message) valid() bool {
	for len(m) > 0 {
		_, n := m.next()
		if n < 0 {
			return false
		}
		m = m[n:]
	}
	return true
}

// all yields the values of a repeated field.
func (m message) all(num number) iter.Seq[message] {
	return func(yield func(message) bool) {
		for f := range m.fields {
			if f.num == num && f.typ == protowire.BytesType && !yield(f.body) {
				return
			}
		}
	}
}

// get follows a path of field numbers. The result is nil only if a field is absent.
func (m message) get(path ...number) message {
	for _, num := range path {
		var last message
		for body := range m.all(num) {
			last = body
		}
		m = last
	}
	return m
}

// member returns the field of a message that is one oneof and nothing else.
// Its number is 0 if the message has no field, or several.
func (m message) member() field {
	if f, n := m.next(); n == len(m) && f.typ == protowire.BytesType {
		return f
	}
	return field{}
}

// without returns a copy that lacks the given fields.
func (m message) without(nums ...number) message {
	var out message
	for f := range m.fields {
		if !slices.Contains(nums, f.num) {
			out = out.add(f)
		}
	}
	return out
}

// put appends a string or message field, even an empty one.
func (m message) put(num number, body []byte) message {
	return m.add(field{num, protowire.BytesType, body})
}

func (m message) putVarint(num number, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, num, protowire.VarintType), value)
}

func (m message) add(f field) message {
	m = protowire.AppendTag(m, f.num, f.typ)
	if f.typ == protowire.BytesType {
		return protowire.AppendBytes(m, f.body)
	}
	return append(m, f.body...)
}

// varint returns a number field, or 0.
func (m message) varint(num number) (value uint64) {
	for f := range m.fields {
		if f.num == num && f.typ == protowire.VarintType {
			value, _ = protowire.ConsumeVarint(f.body)
		}
	}
	return value
}

// nest returns the message that has body at a path, and nothing else.
func nest(body []byte, path ...number) message {
	for _, num := range slices.Backward(path) {
		body = message(nil).put(num, body)
	}
	return body
}
