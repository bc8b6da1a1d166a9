package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"unicode/utf8"

	"agent-sidecar/checkpoint/internal/pace"
	"agent-sidecar/checkpoint/internal/scan"
)

// Defaults of [SaveOptions].
const (
	DefaultMaxSize   = 20 << 30
	DefaultSpoolSize = 512 << 20
)

// maxWorkers bounds a read's memory on a large machine: each takes about 6 MiB.
const maxWorkers = 4

// SaveOptions says what a Saver saves, and with what means.
type SaveOptions struct {
	Workspace string
	// StateDir holds the stat cache and the spool, under checkpoint/. If it is
	// empty, a temporary directory serves until Close.
	StateDir string
	// ExtraRoots are the directories outside the workspace under which paths may be declared.
	ExtraRoots []string
	// Conversation is a directory that is saved whole, under [ConversationRoot], if it holds anything.
	Conversation string
	// BeforeRead, if set, is called at the start of each read, to bring Conversation up to date.
	BeforeRead func(context.Context)
	// Include and Exclude are gitignore-style patterns. Include wins.
	Include, Exclude []string
	// GitIgnore leaves out what git ignores, though never a tracked file.
	GitIgnore bool
	// NoDeclaredCredentials leaves a credential file out even if it is declared. Include can still name it.
	NoDeclaredCredentials bool
	// MaxSize caps the sum of the files' sizes, and SpoolSize the compressed data
	// that waits on the local disk. Zero means the default.
	MaxSize, SpoolSize int64
	// Streaming is set in a sidecar, and reports whether tokens may be on their way. While they are, a
	// Saver leaves them one processor. It always leaves the program part of a container's CPU limit.
	Streaming func() bool
	// ChangeHints lets the read of a step, or of an idle agent, look only at what the
	// kernel's change events have named. Any other read looks at every file.
	ChangeHints bool
	// Reupload trusts nothing that the store holds, which heals a damaged run.
	Reupload bool
}

// Check returns ErrInvalid if a pattern or a limit is wrong. It does no I/O.
func (o SaveOptions) Check() error {
	_, err := o.rules()
	return err
}

func (o SaveOptions) rules() (scan.Rules, error) {
	rules, err := scan.NewRules(o.Include, o.Exclude, o.GitIgnore)
	rules.NoDeclaredCredentials = o.NoDeclaredCredentials
	if o.MaxSize < 0 || o.SpoolSize < 0 {
		err = errors.New("a size limit is negative")
	}
	for _, root := range o.ExtraRoots {
		if root == "" || !utf8.ValidString(root) {
			err = fmt.Errorf("%q cannot be an extra root", root)
		}
	}
	if err != nil {
		return rules, kindError{err, ErrInvalid}
	}
	return rules, nil
}

// workers keeps a processor idle for the streams, because the runtime polls the network promptly only on an idle one.
func (o SaveOptions) workers() func() int {
	processors := runtime.GOMAXPROCS(0)
	return func() int {
		if o.Streaming != nil && o.Streaming() {
			return min(max(processors-1, 1), maxWorkers)
		}
		return min(processors, maxWorkers)
	}
}

func (o SaveOptions) pacer() *pace.Pacer {
	cgroup, processors := os.DirFS("/sys/fs/cgroup"), runtime.GOMAXPROCS(0)
	beside, alone := pace.Cores(cgroup, processors), pace.Cores(cgroup, processors+1)
	p := pace.New(func() float64 {
		if o.Streaming() {
			return beside
		}
		return alone
	}, pace.ProcessCPU)
	if o.Streaming == nil {
		p.Lift()
	}
	return p
}

// absoluteRoots also sorts the extra roots, so that an outer one comes before those within it.
func absoluteRoots(workspace string, extra []string) (string, []string, error) {
	if workspace == "" {
		return "", nil, errorOf(ErrInvalid, "no workspace is set")
	}
	all := append([]string{workspace}, extra...)
	for i := range all {
		var err error
		if all[i], err = filepath.Abs(all[i]); err != nil {
			return "", nil, err
		}
	}
	slices.Sort(all[1:])
	return all[0], slices.Compact(all[1:]), nil
}

// checkApart refuses a workspace that would save its own checkpoints. Deeper
// down, the store and the state directory are simply left out.
func (o SaveOptions) checkApart(storeDir string) error {
	workspace, err := os.Stat(o.Workspace)
	if err != nil {
		return nil //nolint:nilerr // Read reports it, and by then it may exist
	}
	for _, dir := range []string{storeDir, o.StateDir} {
		if info, err := os.Stat(dir); err == nil && os.SameFile(info, workspace) {
			return errorOf(ErrInvalid, "%s cannot be both the workspace and the store or the state directory", dir)
		}
	}
	return nil
}
