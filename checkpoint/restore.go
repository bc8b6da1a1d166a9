package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/gitfiles"
	"agent-sidecar/checkpoint/internal/scan"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/checkpoint/internal/unpack"
)

// restoreMarker lies in a workspace for as long as it is being restored. It is
// there, and not in the state directory, so that it cannot be parted from the files.
const restoreMarker = ".sidecar-restoring"

type restoreNote struct {
	Run        string `json:"run_id"`
	Generation uint64 `json:"generation"`
	// AllPaths is false if only some paths were asked for.
	AllPaths bool `json:"whole"`
}

// WorkspaceState says what a directory holds.
type WorkspaceState int

// The states of a workspace.
const (
	// WorkspaceEmpty does not exist, or holds at most lost+found.
	WorkspaceEmpty WorkspaceState = iota
	// WorkspaceInterrupted holds a restore that was begun and not finished.
	WorkspaceInterrupted
	// WorkspaceFilled holds anything else.
	WorkspaceFilled
)

// InspectWorkspace says what dir holds.
func InspectWorkspace(dir string) (WorkspaceState, error) {
	state, _, err := inspectWorkspace(dir)
	return state, err
}

func inspectWorkspace(path string) (state WorkspaceState, note restoreNote, err error) {
	dir, err := dirfd.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return WorkspaceEmpty, note, nil
	} else if err != nil {
		return 0, note, err
	}
	defer dir.Close()
	names, err := dir.Names()
	if err != nil {
		return 0, note, fmt.Errorf("read %s: %w", path, err)
	}
	if slices.Contains(names, restoreMarker) {
		// A marker that is cut short was the first and only thing written.
		if data, _ := dir.ReadStart(restoreMarker, 4<<10); json.Unmarshal(data, &note) == nil && note.Generation > 0 {
			return WorkspaceInterrupted, note, nil
		}
	}
	if slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" && name != restoreMarker }) {
		return WorkspaceFilled, restoreNote{}, nil
	}
	return WorkspaceEmpty, restoreNote{}, nil
}

// RestoreOptions describes a restore.
type RestoreOptions struct {
	// Workspace is the target. It is made if it does not exist.
	Workspace string
	// Generation 0 means the one whose restore was interrupted, or else the newest.
	Generation uint64
	// StateDir, if set, gets a stat cache, so that the next Saver reads nothing again.
	StateDir string
	// ExtraRoots are those that may be written to. The declared files there are replaced.
	ExtraRoots []string
	// Conversation, if set, is where the files under [ConversationRoot] go.
	Conversation string
	// Paths, if set, selects files and directories: from the workspace's top, or absolute.
	Paths []string
	// Checkouts are other copies of the workspace. Git's credentials, which no checkpoint
	// holds, are those in the workspace, or else in the first of these that has the repository.
	Checkouts []string
	// CloneFrom, if set, is a copy of the workspace whose files are cloned where that is possible. It is only read.
	CloneFrom string
	// Overwrite allows a target that holds files. Those at saved paths are replaced.
	Overwrite bool
	// Sync makes the files durable before the restore counts as finished.
	Sync     bool
	Progress Progress
}

// RestoreResult describes a finished restore.
type RestoreResult struct {
	Generation Generation `json:"generation"`
	// Files and Bytes count what was asked for, and is now in place.
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Resumed is whether this finished an interrupted restore.
	Resumed bool `json:"resumed"`
	// SkippedRoots are the generation's extra roots that were not allowed.
	SkippedRoots []string `json:"skipped_roots"`
	// Missing holds up to 100 of the paths that the restore lacks, the gravest first, and MissingCount counts them all.
	Missing      []MissingPath `json:"missing"`
	MissingCount int64         `json:"missing_count"`
}

// Restore writes a generation into a directory, and checks every hash on the
// way. It never deletes a path that the generation lacks. After an interruption
// the same call carries on, and keeps the files that are right already.
func (r *Run) Restore(ctx context.Context, opts RestoreOptions) (result RestoreResult, err error) {
	if opts.Workspace, opts.ExtraRoots, err = absoluteRoots(opts.Workspace, opts.ExtraRoots); err != nil {
		return result, err
	}
	state, note, err := inspectWorkspace(opts.Workspace)
	if err != nil {
		return result, err
	}
	result.Resumed = state == WorkspaceInterrupted && note.Run == r.id && (opts.Generation == 0 || opts.Generation == note.Generation)
	switch {
	case result.Resumed:
		opts.Generation = note.Generation
	case opts.Overwrite:
	case state == WorkspaceFilled:
		return result, fmt.Errorf("%w: %s holds files", ErrNotEmpty, opts.Workspace)
	case state == WorkspaceInterrupted:
		return result, fmt.Errorf("%w: %s holds part of generation %d of run %q", ErrNotEmpty, opts.Workspace, note.Generation, note.Run)
	}

	o, err := r.open(ctx, opts.Generation)
	if result.Resumed && errors.Is(err, ErrNotFound) {
		// Not ErrNotFound, which would tell a starting pod that it may begin afresh.
		return result, fmt.Errorf("%s holds part of generation %d, which the store no longer has; empty it, and restore another", opts.Workspace, note.Generation)
	} else if err != nil {
		return result, err
	}
	trees, err := o.trees.selectPaths(opts.Workspace, opts.Paths)
	if err != nil {
		return result, fmt.Errorf("generation %d %w", o.Number, err)
	}
	result.Generation, result.SkippedRoots = o.Generation, []string{}
	trees = slices.DeleteFunc(trees, func(root rootTree) bool {
		if root.path == ConversationRoot {
			return opts.Conversation == ""
		}
		skip := root.path != "" && !slices.Contains(opts.ExtraRoots, root.path)
		if skip {
			result.SkippedRoots = append(result.SkippedRoots, root.path)
		}
		return skip
	})
	if err := trees.checkChunks(o.reader); err != nil {
		return result, o.explain(err)
	}
	counts := trees.count()
	result.Files, result.Bytes = counts.Files, counts.Bytes
	result.Missing, result.MissingCount = trees.missingPaths()

	allPaths := len(opts.Paths) == 0
	err = withRestoreMarker(opts, state, note, restoreNote{r.id, o.Number, allPaths}, func() error {
		return o.explain(o.unpack(ctx, trees, opts, counts.Bytes))
	})
	if err == nil && allPaths {
		r.restored.Store(&restoredAt{opts.Workspace, o.Record, o.packs})
	}
	if err == nil && allPaths && opts.StateDir != "" {
		// The stamps hold only once a further write would change them.
		settled := time.After(scan.Tick)
		// Without a stat cache the next save is only slower.
		if dir, err := r.openState(opts.StateDir); err == nil {
			_ = dir.saveStamps(trees)
		}
		<-settled
	}
	return result, err
}

// withRestoreMarker marks the workspace as half restored until restore succeeds.
// A filled one gets no marker: it may be in use, and needs Overwrite again anyway.
func withRestoreMarker(opts RestoreOptions, state WorkspaceState, old, note restoreNote, restore func() error) error {
	if err := os.MkdirAll(opts.Workspace, 0o777); err != nil {
		return err
	}
	marker := filepath.Join(opts.Workspace, restoreMarker)
	if state == WorkspaceEmpty || (state == WorkspaceInterrupted && note.AllPaths && note != old) {
		data, err := json.Marshal(note)
		if err == nil {
			err = writeDurably(marker, append(data, '\n'))
		}
		if err != nil {
			return err
		}
	}
	// A few paths do not finish the restore of a whole generation.
	if err := restore(); err != nil || (old.AllPaths && !note.AllPaths) {
		return err
	}
	if err := os.Remove(marker); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if opts.Sync {
		return syncDirectory(opts.Workspace)
	}
	return nil
}

func (o *openGeneration) unpack(ctx context.Context, trees rootTrees, opts RestoreOptions, total int64) error {
	wrote := opts.Progress.Counter(total)
	for _, root := range trees {
		dir := root.path
		var checkouts []string
		var origin string
		switch dir {
		case "":
			dir, checkouts, origin = opts.Workspace, opts.Checkouts, opts.CloneFrom
		case ConversationRoot:
			dir = opts.Conversation
		}
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
		// A selection of paths may lack what shows them to be git's.
		local, err := gitfiles.Restore{Tree: o.trees.tree(root.path), Blobs: o.reader, Dir: dir, Checkouts: checkouts}.Local(ctx)
		if err != nil {
			return err
		}
		if err := unpack.Directory(ctx, root.Node, unpack.Options{Dir: dir, Reader: o.reader, Credentials: local, CloneFrom: origin, Sync: opts.Sync, Wrote: wrote}); err != nil {
			return err
		}
	}
	return nil
}

// Counter returns a function that takes each further amount of work that is done.
func (p Progress) Counter(total int64) func(int64) {
	var done atomic.Int64
	return func(n int64) {
		if p != nil {
			p(done.Add(n), total)
		}
	}
}

// selectPaths returns the parts of f that hold these paths, or all of f if there are none.
func (f rootTrees) selectPaths(workspace string, paths []string) (rootTrees, error) {
	if len(paths) == 0 {
		return slices.Clone(f), nil
	}
	chosen := make([][]string, len(f))
	for _, path := range paths {
		i, rel, n := f.find(workspace, path)
		if n == nil {
			return nil, errorOf(ErrNotFound, "has no path %q", path)
		}
		if n.Kind == tree.LeftOut {
			return nil, errorOf(ErrNotFound, "left out %q (%s)", path, n.Reason)
		}
		chosen[i] = append(chosen[i], rel)
	}
	var parts rootTrees
	for i, root := range f {
		if chosen[i] != nil {
			parts = append(parts, rootTree{root.path, root.Select(chosen[i], true)})
		}
	}
	return parts, nil
}

// find returns the root that holds a path, the path from that root, and its node or nil.
func (f rootTrees) find(workspace, path string) (index int, rel string, n *tree.Node) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(workspace, path)
	}
	for i, root := range f {
		if rel, ok := relativeTo(cmp.Or(root.path, workspace), path); ok && rel == "" {
			return i, "", root.Node
		} else if n := root.Find(rel); ok && n != nil {
			return i, rel, n
		}
	}
	return 0, "", nil
}
