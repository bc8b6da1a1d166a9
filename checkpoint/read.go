package checkpoint

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"agent-sidecar/checkpoint/internal/pace"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/scan"
	"agent-sidecar/checkpoint/internal/tree"
)

// maxWorkers bounds a read's memory on a large machine: each takes about 6 MiB.
const maxWorkers = 4

// Progress is told how many bytes of a long operation are done. It may be
// called from several goroutines at once, and must be quick.
type Progress func(done, total int64)

// ReadOptions describes one read. Trigger, Forced and TraceID go into the generation.
type ReadOptions struct {
	Trigger Trigger
	Forced  bool
	TraceID string
	// Declared are absolute paths to save, even if they are excluded. Those that lie
	// neither in the workspace nor under an extra root are ignored. A declaration
	// lasts, and passes on to a new Saver if its path has been saved.
	Declared []string
	// Quiet is called once, just after the last file is read, and reports whether
	// the agent was quiet all along. If it is nil, the agent counts as quiet if
	// the files held still.
	Quiet func() bool
	// Steps, if set, is called after Quiet, and its result goes into the generation.
	Steps func() *Steps
	// Overflow is called if the spool fills up. From then on the read goes at the
	// store's pace, so nobody should be kept waiting for it.
	Overflow func()
	Progress Progress
}

// ReadResult describes a finished read.
type ReadResult struct {
	// Seq counts this Saver's reads from 1.
	Seq uint64
	// Clean is whether the agent was quiet, and the read was not forced.
	Clean bool
	Contents
	// FilesRead and BytesRead count what the stat cache could not vouch for.
	FilesRead, BytesRead int64
	// Problems holds the first few unreadable or unstable paths.
	Problems []Problem
}

// A Problem is a path that was unreadable or unstable.
type Problem struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// A snapshot is a read that waits to be committed.
type snapshot struct {
	seq   uint64
	trees forest
	// generation lacks only its number.
	generation Generation
	bytesRead  int64
}

// Read takes a snapshot of the workspace, and queues it for Upload in place of
// older ones. An unclean snapshot never displaces a clean one, since a starting
// pod would rather have that.
//
// Read does not use the network unless the spool fills up. If uploads are
// failing by then, it fails at once.
func (s *Saver) Read(ctx context.Context, opts ReadOptions) (ReadResult, error) {
	return s.read(ctx, opts, false)
}

func (s *Saver) read(ctx context.Context, opts ReadOptions, eager bool) (ReadResult, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	if _, err := os.Lstat(filepath.Join(s.opts.Workspace, restoreMarker)); err == nil {
		return ReadResult{}, fmt.Errorf("%s is only half restored; finish the restore before saving it", s.opts.Workspace)
	}
	for _, path := range opts.Declared {
		s.declared[filepath.Clean(path)] = true
	}

	g := Generation{Time: time.Now().UTC(), Trigger: opts.Trigger, Forced: opts.Forced, TraceID: opts.TraceID}
	s.mu.Lock()
	losses := s.losses
	s.mu.Unlock()
	var scanned scan.Result
	var trees forest
	err := s.write(ctx, spooler{eager: eager, overflow: opts.Overflow}, &s.catalog, func(ctx context.Context, w *pack.Writer) (err error) {
		roots := s.scanRoots()
		scanned, err = scan.Scan(ctx, scan.Options{
			Roots: roots, Rules: s.rules, Own: []string{s.opts.StateDir, s.run.store.location.Dir},
			MaxSize: s.opts.MaxSize, Workers: s.opts.workers(), Pacer: s.pacer,
			Known: &s.catalog, PreviousKnown: s.knownAt == losses, Writer: w, Progress: opts.Progress,
		})
		if err != nil {
			return err
		}
		g.Clean = (opts.Quiet == nil || opts.Quiet()) && !opts.Forced
		if opts.Steps != nil {
			g.Steps = opts.Steps()
		}
		trees, err = seal(roots, scanned.Trees, w)
		return err
	})
	if err != nil {
		return ReadResult{}, err
	}
	g.Contents = contentsOf(trees.count())
	// Where the agent's state is known, a server's growing log must not count
	// against a step: a starting pod would fall back to an older one.
	if opts.Quiet == nil && (scanned.Shifted || g.Unstable > 0) {
		g.Clean = false
	}
	s.previous, s.knownAt = trees, losses
	s.reads++
	s.enqueue(&snapshot{s.reads, trees, g, scanned.BytesRead})

	result := ReadResult{Seq: s.reads, Clean: g.Clean, Contents: g.Contents, FilesRead: scanned.FilesRead, BytesRead: scanned.BytesRead}
	for _, p := range scanned.Problems {
		result.Problems = append(result.Problems, Problem(p))
	}
	return result, nil
}

func seal(roots []scan.Root, tops []*tree.Node, w *pack.Writer) (trees forest, err error) {
	for i, top := range tops {
		if top == nil {
			continue
		}
		if err := tree.Seal(top, w); err != nil {
			return nil, err
		}
		path := ""
		if roots[i].Extra {
			path = roots[i].Dir
		}
		trees = append(trees, rootTree{path, top})
	}
	return trees, nil
}

// workers keeps a processor idle for a Saver in the background, because the
// runtime polls the network promptly only on an idle one.
func (o SaveOptions) workers() int {
	n := runtime.GOMAXPROCS(0)
	if o.Background {
		n--
	}
	return min(max(n, 1), maxWorkers)
}

func (o SaveOptions) pacer() *pace.Pacer {
	p := pace.New(pace.Cores(os.DirFS("/sys/fs/cgroup"), runtime.GOMAXPROCS(0)), pace.ProcessCPU)
	if !o.Background {
		p.Lift()
	}
	return p
}

// scanRoots shares out the declared paths, each to the first root that holds it.
func (s *Saver) scanRoots() []scan.Root {
	roots := []scan.Root{{Dir: s.opts.Workspace, Declared: map[string]bool{}, Previous: s.previous.tree("")}}
	for _, dir := range s.opts.ExtraRoots {
		roots = append(roots, scan.Root{Dir: dir, Extra: true, Declared: map[string]bool{}, Previous: s.previous.tree(dir)})
	}
	for path := range s.declared {
		for _, root := range roots {
			if rel, ok := relativeTo(root.Dir, path); ok {
				root.Declared[rel] = true
				break
			}
		}
	}
	return slices.DeleteFunc(roots, func(root scan.Root) bool { return root.Extra && len(root.Declared) == 0 })
}

// relativeTo returns path from dir, if it lies there. For dir itself that is "".
func relativeTo(dir, path string) (string, bool) {
	rel, err := filepath.Rel(dir, path)
	if rel == "." {
		return "", true
	}
	return rel, err == nil && filepath.IsLocal(rel)
}

func (s *Saver) enqueue(snap *snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = append(slices.DeleteFunc(s.queue, func(older *snapshot) bool {
		return snap.generation.Clean || !older.generation.Clean
	}), snap)
	s.collect()
}
