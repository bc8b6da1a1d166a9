package checkpoint

import (
	"context"
	"errors"
	"slices"
	"strings"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/checkpoint/store"
)

// A FileReader reads single files of a run's generations. It fetches only the
// directories on the way to a file, and each pack's index once, so it suits a
// walk through a long history. It is not safe for concurrent use.
type FileReader struct {
	run     *Run
	reader  *pack.Reader
	indexed map[pack.ID]bool
	// roots holds nil for a generation that is gone.
	roots map[uint64][]RecordRoot
	// listings holds recent directories, which most generations share.
	listings map[string]*tree.Node
	listed   int
}

// maxListed bounds the entries of [FileReader.listings].
const maxListed = 100_000

// NewFileReader returns a reader of r's files.
func (r *Run) NewFileReader() *FileReader {
	return &FileReader{
		run: r, reader: r.repo.NewReader(new(pack.Catalog)),
		indexed: map[pack.ID]bool{}, roots: map[uint64][]RecordRoot{}, listings: map[string]*tree.Node{},
	}
}

// Read returns what a generation holds at a path, or a zero Entry if it holds
// nothing there. The content comes only for a file of at most limit bytes. The
// error is ErrNotFound if the generation is gone.
func (f *FileReader) Read(ctx context.Context, generation uint64, path string, limit int64) (Entry, []byte, error) {
	n, err := f.find(ctx, generation, path)
	if n == nil || err != nil {
		return Entry{}, nil, err
	}
	entry := entryOf(path, n)
	if n.Kind != tree.File || n.Size > limit {
		return entry, nil, nil
	}
	content, err := n.Content(ctx, f.reader)
	if err != nil {
		return Entry{}, nil, err
	}
	return entry, content, nil
}

func (f *FileReader) find(ctx context.Context, generation uint64, path string) (*tree.Node, error) {
	roots, err := f.open(ctx, generation)
	if err != nil {
		return nil, err
	}
	for _, root := range slices.Backward(roots) {
		within, ok := strings.CutPrefix(path, tree.Join(root.Path, ""))
		if !ok {
			continue
		}
		n := &tree.Node{Meta: tree.Meta{Kind: tree.Dir}, Chunks: root.Listing}
		for name := range strings.SplitSeq(within, "/") {
			if n == nil || n.Kind != tree.Dir {
				return nil, nil
			}
			dir, err := f.list(ctx, n.Chunks)
			if err != nil {
				return nil, err
			}
			n = dir.Child(name)
		}
		return n, nil
	}
	return nil, nil
}

func (f *FileReader) list(ctx context.Context, listing []pack.Hash) (*tree.Node, error) {
	var key []byte
	for _, h := range listing {
		key = append(key, h[:]...)
	}
	if dir := f.listings[string(key)]; dir != nil {
		return dir, nil
	}
	loader := tree.Loader{Blob: f.reader.Blob, Entries: tree.MaxEntries, Shallow: true}
	dir, err := loader.Load(ctx, listing)
	if err != nil {
		return nil, err
	}
	if f.listed += dir.Len() + 1; f.listed > maxListed {
		clear(f.listings)
		f.listed = dir.Len()
	}
	f.listings[string(key)] = dir
	return dir, nil
}

// open returns a generation's roots, once the reader knows its packs.
func (f *FileReader) open(ctx context.Context, generation uint64) ([]RecordRoot, error) {
	if _, seen := f.roots[generation]; !seen {
		rec, err := f.run.readRecord(ctx, generation)
		if errors.Is(err, store.ErrMissing) {
			rec = new(Record)
		} else if err != nil {
			return nil, err
		}
		// A pack that cannot be read shows once a blob of it is wanted.
		packs, _, err := f.run.repo.Indexes(ctx, slices.DeleteFunc(rec.Packs, func(id pack.ID) bool { return f.indexed[id] }), false)
		if err != nil {
			return nil, err
		}
		for _, p := range packs {
			if p != nil {
				f.reader.Add(p)
				f.indexed[p.ID] = true
			}
		}
		f.roots[generation] = rec.Roots
	}
	if f.roots[generation] == nil {
		return nil, errorOf(ErrNotFound, "run %q has no generation %d", f.run.id, generation)
	}
	return f.roots[generation], nil
}
