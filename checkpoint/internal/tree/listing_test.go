package tree

import (
	"context"
	"errors"
	"path/filepath"
	"reflect"
	"testing"

	"agent-sidecar/checkpoint/internal/pack"
)

// FuzzListing answers every hash with the same listing, so one with a directory holds itself.
func FuzzListing(f *testing.F) {
	var seed []byte
	for _, n := range []*Node{
		{Meta: Meta{Name: "a\xff", Kind: File, Mode: 0o644, Size: 3, MTime: Time{-1 << 40, 5}, Flags: Unstable}, Chunks: []pack.Hash{{1}, {2}}},
		{Meta: Meta{Name: "b", Kind: Symlink, Target: "../x"}},
		{Meta: Meta{Name: "c", Kind: LeftOut, Reason: Cache}},
		{Meta: Meta{Name: "d", Kind: Dir, Mode: 0o1777}},
		{Meta: Meta{Name: "e", Kind: Dir}, Chunks: []pack.Hash{{3}}},
	} {
		seed = appendEntry(seed, n)
		f.Add(append([]byte(nil), seed...))
	}
	f.Fuzz(func(t *testing.T, listing []byte) {
		loader := Loader{Entries: 200, Blob: func(context.Context, pack.Hash) ([]byte, error) { return listing, nil }}
		root, err := loader.Load(t.Context(), []pack.Hash{{}})
		if errors.Is(err, pack.ErrDamaged) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		seen := map[string]bool{}
		for path, n := range root.Paths("") {
			if !filepath.IsLocal(path) || filepath.Clean(path) != path || seen[path] {
				t.Fatalf("the path %q was accepted", path)
			}
			seen[path] = true
			d := decoder{rest: string(appendEntry(nil, n))}
			if again := d.entry(); d.err != nil || len(d.rest) > 0 || again.Meta != n.Meta || !reflect.DeepEqual(again.Chunks, n.Chunks) {
				t.Fatalf("%+v came back as %+v, %v", n, again, d.err)
			}
		}
	})
}
