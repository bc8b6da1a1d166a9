package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/scan"
	"agent-sidecar/checkpoint/internal/tree"
)

// Progress is told how many bytes of a long operation are done. It may be
// called from several goroutines at once, and must be quick.
type Progress func(done, total int64)

// ReadOptions describes one read. Trigger, Forced and TraceID go into the generation.
// Any trigger but a step or idle also finds what was written through a memory mapping.
type ReadOptions struct {
	Trigger Trigger
	Forced  bool
	TraceID string
	// Declared are absolute paths to save, even if they are excluded. Those that lie
	// neither in the workspace nor under an extra root are ignored. A declaration
	// lasts, and passes on to a new Saver if its path has been saved.
	Declared []string
	// Quiet is called once, just after the last file is read, and reports whether
	// the agent was quiet all along. If it is nil, the agent counts as quiet.
	Quiet func() bool
	// Steps, if set, is called just before Quiet, and its result goes into the
	// generation. changes returns how the workspace differs from the last read.
	Steps func(changes func() Changes) *Steps
	// Overflow is called if the spool fills up. From then on the read goes at the
	// store's pace, so nobody should be kept waiting for it.
	Overflow func()
	Progress Progress

	// direct uploads each pack at once, and spools none.
	direct bool
}

// ReadResult describes a finished read.
type ReadResult struct {
	// Clean is whether the agent was quiet, no file moved, and the read was not forced.
	Clean bool
	Contents
	scan.Report
}

type (
	// A HintReport says what became of [SaveOptions.ChangeHints] in one read. Only one says that they have stopped.
	HintReport = scan.HintReport
	// A Problem is a path that was unreadable or unstable.
	Problem = scan.Problem
)

// A Snapshot is a read that waits to be committed.
type Snapshot struct {
	// Generation lacks only its number.
	Generation Generation
	Result     ReadResult
	// BeforeCommit, if set, is called between the upload of the data and that of the record. If it
	// writes to the run's journal, that takes the place of a look at the claim.
	BeforeCommit func(generation uint64, changes Changes)
	changes      *Changes
	trees        rootTrees
	undo         *Undo
}

// thorough reports whether a checkpoint may take longer to be sure, because it does not come at every step.
func (t Trigger) thorough() bool { return t != TriggerStep && t != TriggerIdle && t != TriggerOutside }

// A capturer reads the workspace into snapshots, one at a time.
type capturer struct {
	// scan has the options that are the same for every read.
	scan scan.Options
	// dirs are the workspace, and then the extra roots.
	dirs    []string
	packs   *packSet
	spooler spooler
	// These two are as in SaveOptions.
	conversation string
	beforeRead   func(context.Context)

	mu sync.Mutex
	// previous is the last tree read, or at first a stored one. It is the stat
	// cache, and has the last good content of unreadable files.
	previous rootTrees
	counts   tree.Counts
	// declared holds the absolute paths that were ever declared.
	declared map[string]bool
	reads    uint64
	// losses is the packSet's count when the last read began.
	losses int
	// source and took are the last read's.
	source Source
	took   time.Duration
}

// startFrom makes the first read build on trees that have just been loaded, and carry on their declarations.
func (c *capturer) startFrom(trees rootTrees) {
	c.previous, c.counts, c.declared = trees, trees.count(), map[string]bool{}
	for _, root := range trees {
		for path, n := range root.Paths(cmp.Or(root.path, c.dirs[0])) {
			if n.Flags&tree.Declared != 0 {
				c.declared[path] = true
			}
		}
		root.Compact()
	}
}

func (c *capturer) capture(ctx context.Context, opts ReadOptions) (snap *Snapshot, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := os.Lstat(filepath.Join(c.dirs[0], restoreMarker)); err == nil {
		return nil, fmt.Errorf("%s is only half restored; finish the restore before saving it", c.dirs[0])
	}
	for _, path := range opts.Declared {
		c.declared[filepath.Clean(path)] = true
	}
	if c.beforeRead != nil && opts.Trigger != TriggerOutside {
		c.beforeRead(ctx)
	}
	losses := c.packs.beginRead()
	defer func() { c.packs.endRead(snap) }()

	g := Generation{Time: time.Now().UTC(), Trigger: cmp.Or(opts.Trigger, TriggerManual), Forced: opts.Forced, TraceID: opts.TraceID, Source: SourceOf(c.dirs[0])}
	scanning, spooler := c.scan, c.spooler
	scanning.Roots, scanning.Progress, scanning.PreviousKnown = c.scanRoots(), opts.Progress, c.reads > 0 && c.losses == losses
	scanning.Thorough, scanning.Counts = g.Trigger.thorough(), c.countsOf(scanning.Roots)
	if spooler.overflow = opts.Overflow; opts.direct {
		spooler.room = 0
	}
	var scanned scan.Result
	var trees rootTrees
	err = spooler.write(ctx, scanning.Known, func(ctx context.Context, w *pack.Writer) (err error) {
		scanning.Writer = w
		if scanned, err = scan.Scan(ctx, scanning); err != nil {
			return err
		}
		// Tool calls wait for Quiet, so the trees are sealed before it only if their changes are asked for.
		sealed := sync.OnceValues(func() (rootTrees, error) { return seal(scanning.Roots, scanned.Trees, w) })
		if opts.Steps != nil {
			g.Steps = opts.Steps(func() Changes {
				if trees, err := sealed(); err == nil && c.previous != nil {
					return c.previous.changesTo(trees)
				}
				return Changes{}
			})
		}
		g.Clean = (opts.Quiet == nil || opts.Quiet()) && !opts.Forced && !scanned.Moved
		trees, err = sealed()
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, path := range c.previous.pathsWith(trees) {
		c.counts.Replace(c.previous.tree(path), trees.tree(path))
	}
	g.Contents = c.counts.Contents
	c.previous, c.losses, c.source, c.took = trees, losses, g.Source, time.Since(g.Time)
	c.reads++

	if scanned.Hints.Stopped != nil {
		c.closeHints()
	}
	return &Snapshot{Generation: g, Result: ReadResult{g.Clean, g.Contents, scanned.Report}, trees: trees}, nil
}

// quickRead is the longest that is worth making only to find out whether anything has changed.
const quickRead = 200 * time.Millisecond

// changed is as [Saver.Changed].
func (c *capturer) changed(spare func(path string) bool) bool {
	if !c.mu.TryLock() {
		return false // a read is under way
	}
	defer c.mu.Unlock()
	if c.reads == 0 {
		return false
	}
	top, complete := c.previous.tree(""), false
	var paths []string
	if c.scan.Hints != nil {
		paths, complete = c.scan.Hints.Pending(c.dirs[0])
	}
	return !complete && c.took < quickRead || SourceOf(c.dirs[0]) != c.source || slices.ContainsFunc(paths, func(path string) bool {
		for dir := path; dir != "."; dir = filepath.Dir(dir) {
			if n := top.Find(dir); n != nil && n.Kind == tree.LeftOut {
				return false
			}
		}
		return !spare(path)
	})
}

// countsOf sums up the previous trees of roots, which some of the last read's may have left.
func (c *capturer) countsOf(roots []scan.Root) tree.Counts {
	counts := c.counts
	for _, old := range c.previous {
		if !slices.ContainsFunc(roots, func(root scan.Root) bool { return root.Previous == old.Node }) {
			counts.Replace(old.Node, nil)
		}
	}
	return counts
}

// closeHints needs c.mu.
func (c *capturer) closeHints() {
	if c.scan.Hints != nil {
		c.scan.Hints.Close()
		c.scan.Hints = nil
	}
}

func seal(roots []scan.Root, tops []*tree.Node, w *pack.Writer) (trees rootTrees, err error) {
	for i, top := range tops {
		if top == nil {
			continue
		}
		if err := tree.Seal(top, w); err != nil {
			return nil, err
		}
		path := ""
		if roots[i].Extra {
			path = cmp.Or(roots[i].Name, roots[i].Dir)
		}
		trees = append(trees, rootTree{path, top})
	}
	slices.SortFunc(trees, func(a, b rootTree) int { return cmp.Compare(a.path, b.path) })
	return trees, nil
}

// scanRoots shares out the declared paths, each to the first root that holds it.
func (c *capturer) scanRoots() []scan.Root {
	roots := []scan.Root{{Dir: c.dirs[0], Declared: map[string]bool{}, Previous: c.previous.tree("")}}
	for _, dir := range c.dirs[1:] {
		roots = append(roots, scan.Root{Dir: dir, Extra: true, Declared: map[string]bool{}, Previous: c.previous.tree(dir)})
	}
	for path := range c.declared {
		for _, root := range roots {
			if rel, ok := relativeTo(root.Dir, path); ok {
				root.Declared[rel] = true
				break
			}
		}
	}
	roots = slices.DeleteFunc(roots, func(root scan.Root) bool { return root.Extra && len(root.Declared) == 0 })
	return append(roots, conversationRoot(c.conversation, c.previous)...)
}

// relativeTo returns path from dir, if it lies there. For dir itself that is "".
func relativeTo(dir, path string) (string, bool) {
	rel, err := filepath.Rel(dir, path)
	if rel == "." {
		return "", true
	}
	return rel, err == nil && filepath.IsLocal(rel)
}
