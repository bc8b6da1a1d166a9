package scan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"agent-sidecar/checkpoint/internal/tree"
)

// ErrTooLarge means that the roots hold more than may be saved.
var ErrTooLarge = errors.New("the workspace is too large")

var (
	errOverCap = errors.New("over the size cap")
	errTooMany = fmt.Errorf("%w: a checkpoint holds at most %s paths, and 512 MiB of listings; exclude some",
		ErrTooLarge, humanize.Comma(tree.MaxEntries))
	errTooSparse = fmt.Errorf("%w: the holes in its sparse files come to over %s; exclude some", ErrTooLarge, humanize.IBytes(maxHoles))
)

type weighed struct {
	path string
	size int64
}

// overCap returns the error that names the largest paths.
func (s *scanner) overCap(trees []*tree.Node) error {
	var largest []weighed
	for i, root := range trees {
		if root == nil {
			continue
		}
		prefix := ""
		if s.Roots[i].Extra {
			prefix = s.Roots[i].Dir
		}
		for _, n := range root.Children() {
			largest = append(largest, s.weigh(prefix, n))
		}
	}
	slices.SortStableFunc(largest, func(a, b weighed) int { return cmp.Compare(b.size, a.size) })
	var names []string
	for _, w := range largest[:min(len(largest), 5)] {
		names = append(names, fmt.Sprintf("%q (%s)", w.path, humanize.IBytes(uint64(w.size))))
	}
	return fmt.Errorf("%w: it holds %s, and the cap is %s; the largest paths are %s; exclude some, or raise the cap",
		ErrTooLarge, humanize.IBytes(uint64(s.size.Load())), humanize.IBytes(uint64(s.MaxSize)), strings.Join(names, ", "))
}

// weigh returns the size of n, under the deepest path that holds nearly all of it.
func (s *scanner) weigh(dir string, n *tree.Node) weighed {
	path := tree.Join(dir, n.Name)
	total := weighed{path, n.Size - s.holes.sizes[path]}
	var heaviest weighed
	for _, c := range n.Children() {
		child := s.weigh(path, c)
		if total.size += child.size; child.size > heaviest.size {
			heaviest = child
		}
	}
	if heaviest.size > 0 && heaviest.size >= total.size-total.size/100 {
		total.path = heaviest.path
	}
	return total
}
