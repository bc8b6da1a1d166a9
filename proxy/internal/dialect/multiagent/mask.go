package multiagent

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// node is a field that is taken apart only where a mask reaches into it.
// Appending a word to a long text then costs the word, and not the text.
type node struct {
	field
	opened   bool
	children []*node // in place of body, once opened
}

func newNode(num number, body message) *node {
	return &node{field: field{num, protowire.BytesType, slices.Clip(body)}}
}

// encoded returns the node's content, and closes it, so that the result never changes.
func (n *node) encoded() message {
	if n.opened {
		n.body = message{}
		for _, child := range n.children {
			n.body = n.body.add(field{child.num, child.typ, child.encoded()})
		}
		n.opened, n.children = false, nil
	}
	return n.body
}

// edit applies one path of a mask as the client does. Like all of the
// mirror's steps, it returns false unless it knows that the client's result is the same.
type edit struct {
	*allowance
	appends bool
}

func (e edit) apply(n *node, patch message, s schema, path string) bool {
	name, rest, deeper := strings.Cut(path, ".")
	f, known := s.find(func(f spec) bool { return f.name == name })
	if !known || !e.open(n) || !e.spend(len(patch)+len(n.children)) || !patch.valid() {
		return false
	}
	var own []*node
	for _, child := range n.children {
		if child.num == f.num {
			own = append(own, child)
		}
	}
	if f.shape == variant && len(own) == 0 && !clearVariants(n, s) || f.shape != repeated && len(own) > 1 {
		return false
	}

	switch {
	case !deeper && !e.appends:
		return e.replace(n, patch, f)
	case deeper && f.shape == repeated:
		patches := slices.Collect(patch.all(f.num))
		for i := range min(len(own), len(patches)) {
			if !e.apply(own[i], patches[i], f.of, rest) {
				return false
			}
		}
		return len(own) == len(patches)
	case deeper == (f.shape == text), f.shape == scalar:
		return false // only a string can be appended to, and only a message entered
	}

	if len(own) == 0 {
		own = append(own, newNode(f.num, nil))
		n.children = append(n.children, own[0])
	}
	if deeper {
		return e.apply(own[0], patch.get(f.num), f.of, rest)
	}
	own[0].body = append(own[0].body, patch.get(f.num)...)
	return own[0].typ == protowire.BytesType
}

func (e edit) open(n *node) bool {
	if n.opened {
		return true
	}
	if n.typ != protowire.BytesType || !e.spend(len(n.body)) || !n.body.valid() {
		return false
	}
	for f := range n.body.fields {
		if !e.spend(nodeSize) {
			return false
		}
		n.children = append(n.children, &node{field: f})
	}
	n.opened, n.body = true, nil
	return true
}

// replace gives a field the patch's value, or the default if the patch has none.
func (e edit) replace(n *node, patch message, f spec) bool {
	n.children = slices.DeleteFunc(n.children, func(child *node) bool { return child.num == f.num })
	for value := range patch.fields {
		if value.num != f.num {
			continue
		}
		if !e.spend(nodeSize) {
			return false
		}
		n.children = append(n.children, &node{field: value})
	}
	if (f.shape == nested || f.shape == variant) && patch.get(f.num) == nil {
		n.children = append(n.children, newNode(f.num, nil))
	}
	return true
}

// clearVariants empties a message's oneof. A field that is not known may or may not be part of it.
func clearVariants(n *node, s schema) (sure bool) {
	sure = true
	n.children = slices.DeleteFunc(n.children, func(child *node) bool {
		f, known := s.find(func(f spec) bool { return f.num == child.num })
		sure = sure && known
		return f.shape == variant
	})
	return sure
}
