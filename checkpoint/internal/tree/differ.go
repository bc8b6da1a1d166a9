package tree

import "iter"

// Differing yields, in order, the entries of the same name that two directories
// do not share. Either directory may be nil, and so may one of each pair.
func Differing(before, after *Node) iter.Seq2[*Node, *Node] {
	return func(yield func(*Node, *Node) bool) {
		if before == after {
			return
		}
		for a, b := before.children(), after.children(); len(a)+len(b) > 0; {
			var old, now *Node
			switch {
			case len(a) > 0 && len(b) > 0 && (a[0] == b[0] || a[0].Name == b[0].Name):
				old, now, a, b = a[0], b[0], a[1:], b[1:]
			case len(b) == 0 || (len(a) > 0 && a[0].Name < b[0].Name):
				old, a = a[0], a[1:]
			default:
				now, b = b[0], b[1:]
			}
			if old != now && !yield(old, now) {
				return
			}
		}
	}
}

func (n *Node) children() []*Node {
	if n == nil {
		return nil
	}
	return n.Children
}
