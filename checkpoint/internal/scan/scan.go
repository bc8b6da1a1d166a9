// Package scan reads a workspace into a tree, and its changed files into packs.
// It never writes to the workspace.
//
// It first walks the whole tree with stat calls, and only then reads. So a
// workspace that is too large is refused before anything is read.
package scan

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/pace"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

const (
	// lostAndFound at the top of a volume belongs to the file system.
	lostAndFound = "lost+found"
	// maxNamed bounds the problems and the missed paths that a Report names.
	maxNamed = 10
)

// A Root is a directory to scan.
type Root struct {
	Dir string
	// Name, if set, is what the root is saved under. The agent can replace such a Dir, so it must not be a link.
	Name string
	// Extra is a root of which only the declared paths are saved.
	Extra bool
	// Declared holds relative paths. "" is the whole root.
	Declared map[string]bool
	// Previous is the root's last tree, or nil.
	Previous *tree.Node
}

func (r Root) open() (dirfd.Dir, error) {
	if r.Name == "" {
		return dirfd.Open(r.Dir)
	}
	parent, err := dirfd.Open(path.Dir(r.Dir))
	if err != nil {
		return parent, err
	}
	defer parent.Close()
	dir, err := parent.Sub(path.Base(r.Dir))
	if err != nil {
		err = &fs.PathError{Op: "open", Path: r.Dir, Err: err}
	}
	return dir, err
}

// Options describes a scan.
type Options struct {
	Roots []Root
	Rules Rules
	// Own are directories of the sidecar's, which are left out wherever they turn up.
	Own     []string
	MaxSize int64
	// Workers says how many goroutines may be at work just now.
	Workers func() int
	Pacer   *pace.Pacer
	// Thorough also reads every file that may have changed through a memory
	// mapping. It is for the reads that no tool call waits for.
	Thorough bool
	// Hints may be nil. A scan that is not Thorough goes by them, and one that is checks them.
	Hints *Hints
	// Only, if set, picks the paths to look at. The others keep their previous nodes, and so does what a
	// pattern left out. A directory that is not to be read whole keeps even those that have gone from it.
	Only func(path string) (look, whole bool)
	// Counts sums up the roots' previous trees.
	Counts tree.Counts

	// Known holds the blobs that need not be written again.
	Known *pack.Catalog
	// PreviousKnown promises that Known has all the blobs of the previous trees,
	// which saves looking up each.
	PreviousKnown bool
	Writer        *pack.Writer
	// Progress, if set, is called from several goroutines with bytes read and to read.
	Progress func(done, total int64)
}

// A Problem is a path that was unreadable or unstable.
type Problem struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// A Report describes a finished scan.
type Report struct {
	// Moved is whether some entry changed or vanished during the scan, in a root without a Name.
	Moved bool
	// FilesRead and BytesRead count what the stat cache could not vouch for.
	FilesRead, BytesRead int64
	// Problems holds the first few, by path.
	Problems []Problem
	Hints    HintReport
}

// A HintReport says what became of the change hints in one scan.
type HintReport struct {
	// Used is whether the workspace was read by them. Examined counts the paths that were looked at.
	Used     bool
	Examined int64
	// Missed counts the paths that changed without an event, and FirstMissed names
	// a few. The scan has them, but earlier ones may lack their changes.
	Missed      int
	FirstMissed []string
	// Stopped is the reason why every later scan will look at every file, or nil.
	Stopped error
}

// Result is a finished scan.
type Result struct {
	// Trees has an unsealed tree for each root, or nil for an extra root with nothing to save.
	Trees []*tree.Node
	Report
}

type scanner struct {
	Options
	ctx   context.Context
	abort context.CancelCauseFunc
	crew  crew

	began   time.Time
	chunker *pack.Chunker
	// zeros stores the chunk that holes are made of, once.
	zeros    func() (pack.Hash, error)
	mappings func() map[uint64]bool

	jobs   []*job
	toRead int64

	entries, examined, size, filesRead, bytesRead atomic.Int64
	// rechecked weighs the files that are read only because nothing tells whether they are mapped.
	rechecked atomic.Int64
	holes     holeSizes

	mu        sync.Mutex
	databases []database
	problems  []Problem
}

// Scan reads the roots. The first is the workspace.
func Scan(ctx context.Context, opts Options) (Result, error) {
	result, err := scan(ctx, opts)
	if errors.Is(err, errLinked) {
		// The hints have been used up, so this one looks at everything.
		return scan(ctx, opts)
	}
	return result, err
}

func scan(ctx context.Context, opts Options) (Result, error) {
	s := &scanner{Options: opts, crew: crew{size: opts.Workers}, began: time.Now(), chunker: pack.FileChunker()}
	s.zeros = sync.OnceValues(func() (pack.Hash, error) { return s.Writer.Add(pack.Content, make([]byte, pack.MaxChunk)) })
	s.mappings, s.holes.sizes = sync.OnceValue(dirfd.SharedMappings), map[string]int64{}
	s.ctx, s.abort = context.WithCancelCause(ctx)
	defer s.abort(nil)
	s.crew.join()

	var result Result
	var walkers []*walker
	counts, covered := opts.Counts, s.Hints.begin(opts.Roots, opts.Thorough)
	for _, root := range opts.Roots {
		dir, err := root.open()
		if root.Extra && errors.Is(err, fs.ErrNotExist) {
			result.Trees = append(result.Trees, nil)
			counts.Replace(root.Previous, nil)
			continue
		} else if err != nil {
			return Result{}, err
		}
		defer dir.Close()
		w, err := s.walk(root, dir, opts.PreviousKnown && slices.Contains(covered, root.Previous))
		if err != nil {
			return Result{}, err
		}
		walkers = append(walkers, w)
		counts.Replace(root.Previous, w.tree)
		if result.Trees = append(result.Trees, w.tree); w.tree != nil {
			w.collect("", w.tree, root.Previous)
		}
	}
	if s.holes.tooLarge() {
		s.abort(errTooSparse)
	}
	if s.size.Add(counts.Bytes-s.holes.total) > opts.MaxSize {
		s.abort(errOverCap)
	}
	if !counts.WithinLimits() {
		s.abort(errTooMany)
	}
	s.readAll()

	if err := context.Cause(s.ctx); errors.Is(err, errOverCap) {
		return Result{}, s.overCap(result.Trees)
	} else if err != nil {
		return Result{}, err
	}
	result.FilesRead, result.BytesRead, result.Problems = s.filesRead.Load(), s.bytesRead.Load(), s.problems
	result.Moved = slices.ContainsFunc(walkers, func(w *walker) bool { return w.root.Name == "" && w.moved.Load() })
	result.Hints = HintReport{Used: walkers[0].hinted && walkers[0].watched != nil, Examined: s.examined.Load()}
	if s.Hints != nil {
		missed := s.Hints.end(walkers)
		result.Hints.Missed, result.Hints.FirstMissed, result.Hints.Stopped = len(missed), slices.Clone(missed[:min(len(missed), maxNamed)]), s.Hints.Err()
	}
	return result, nil
}

func (s *scanner) walk(root Root, dir dirfd.Dir, covered bool) (*walker, error) {
	w := &walker{scanner: s, root: root, dir: dir, previous: root.Previous, declared: map[string]bool{}, leadsToDeclared: map[string]bool{"": true}}
	w.watched, w.covered = s.Hints.enter(root, dir), covered && s.Counts.Entries() >= s.Hints.MinEntries
	w.hinted = w.covered && !s.Thorough
	for p := range root.Declared {
		for _, suffix := range databaseSuffixes {
			w.declared[p+suffix] = p != "" || suffix == ""
		}
		for p = path.Dir(p); p != "."; p = path.Dir(p) {
			w.leadsToDeclared[p] = true
		}
	}
	own := s.Own
	top := scope{wanted: root.Declared[""], watched: w.watched}
	if root.Extra {
		w.prefix, own = root.Dir, append(slices.Clip(own), s.Roots[0].Dir)
		if !top.wanted {
			top.out = undeclared
		}
	} else {
		w.rules = s.Rules
	}
	for _, dir := range own {
		if id, err := dirfd.Identify(dir); err == nil {
			w.own = append(w.own, id)
		}
	}
	var err error
	if w.rules.gitIgnore {
		if w.gitRoot, err = os.OpenRoot(root.Dir); err != nil {
			return nil, err
		}
		defer func() { _ = w.gitRoot.Close() }()
	}
	w.tree, err = w.directory(top, dir, tree.Meta{Kind: tree.Dir}, root.Previous)
	if cause := context.Cause(s.ctx); cause != nil {
		return nil, cause
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", root.Dir, err)
	}
	if w.tree != nil {
		w.findGitFiles()
	}
	return w, nil
}

func (s *scanner) report(path, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.problems = append(s.problems, Problem{path, reason})
	slices.SortFunc(s.problems, func(a, b Problem) int { return strings.Compare(a.Path, b.Path) })
	s.problems = s.problems[:min(len(s.problems), maxNamed)]
}
