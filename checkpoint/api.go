package checkpoint

import (
	"context"
	"errors"
	"time"
)

// A Store is a directory or a bucket that holds runs. It is safe for concurrent use.
type Store struct{}

// Open opens a directory, or a file://, s3://, gs:// or azblob:// URL. It
// neither reads nor creates anything.
func Open(ctx context.Context, location string) (*Store, error) { return nil, errors.ErrUnsupported }

// String returns the store's location, without anything that could be secret.
func (s *Store) String() string { return "" }

// Close releases the store's connections.
func (s *Store) Close() error { return nil }

// Run returns the run with this id, which need not exist yet.
func (s *Store) Run(id string) (*Run, error) { return nil, errors.ErrUnsupported }

// A Run is the history of one workspace. It is safe for concurrent use.
type Run struct{}

// ID returns the run's id.
func (r *Run) ID() string { return "" }

// Claim makes this process the run's owner, and fences every earlier one.
func (r *Run) Claim(ctx context.Context, stateDir string) error { return errors.ErrUnsupported }

// CheckClaim returns ErrFenced if another process has claimed the run since.
func (r *Run) CheckClaim(ctx context.Context) error { return errors.ErrUnsupported }

// StartingGeneration returns the generation that a starting pod should restore.
func (r *Run) StartingGeneration(ctx context.Context) (Generation, error) {
	return Generation{}, errors.ErrUnsupported
}

// A Generation describes one committed checkpoint.
type Generation struct {
	Number  uint64    `json:"generation"`
	Time    time.Time `json:"time"`
	Trigger Trigger   `json:"trigger"`
	Clean   bool      `json:"clean"`
	Forced  bool      `json:"forced"`
	TraceID string    `json:"trace_id,omitempty"`
	Contents
}

// Contents counts what a generation holds.
type Contents struct {
	Files      int64 `json:"files"`
	Dirs       int64 `json:"dirs"`
	Bytes      int64 `json:"bytes"`
	LeftOut    int64 `json:"left_out"`
	Unstable   int64 `json:"unstable"`
	Unreadable int64 `json:"unreadable"`
}

// Partial reports whether some path could not be read.
func (c Contents) Partial() bool { return c.Unreadable > 0 }

// Defaults of [SaveOptions] and [Retention].
const (
	DefaultMaxSize    = 10 << 30
	DefaultSpoolSize  = 512 << 20
	DefaultKeepLast   = 20
	DefaultKeepHourly = 24 * time.Hour
)

// SaveOptions says what a Saver saves.
type SaveOptions struct {
	Workspace  string
	StateDir   string
	ExtraRoots []string
	Include    []string
	Exclude    []string
	GitIgnore  bool
	MaxSize    int64
	SpoolSize  int64
	Background bool
}

// Check returns ErrInvalid if a pattern or a limit is wrong.
func (o SaveOptions) Check() error { return nil }

// A Saver saves one workspace again and again.
type Saver struct{}

// NewSaver learns what the store holds already.
func (r *Run) NewSaver(ctx context.Context, opts SaveOptions) (*Saver, error) {
	return nil, errors.ErrUnsupported
}

// ReadOptions describes one read.
type ReadOptions struct {
	Trigger  Trigger
	Forced   bool
	TraceID  string
	Declared []string
	Quiet    func() bool
	Overflow func()
}

// ReadResult describes a finished read.
type ReadResult struct {
	Seq   uint64
	Clean bool
	Contents
	FilesRead int64
	BytesRead int64
	Problems  []Problem
}

// A Problem is a path that was unreadable or unstable.
type Problem struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// UploadResult describes a finished upload.
type UploadResult struct {
	Seq           uint64
	Generation    Generation
	Unchanged     bool
	BytesUploaded int64
}

// Read takes a snapshot of the workspace and queues it.
func (s *Saver) Read(ctx context.Context, opts ReadOptions) (ReadResult, error) {
	return ReadResult{}, errors.ErrUnsupported
}

// Pending reports whether Upload has work to do.
func (s *Saver) Pending() bool { return false }

// Upload commits the oldest queued snapshot.
func (s *Saver) Upload(ctx context.Context) (UploadResult, error) {
	return UploadResult{}, errors.ErrUnsupported
}

// Close writes the stat cache and drops the spool.
func (s *Saver) Close() error { return nil }

// Retention says which generations to keep.
type Retention struct {
	KeepLast   int
	KeepHourly time.Duration
}

// PruneOptions describes one pass of Prune.
type PruneOptions struct {
	Retention
	DryRun bool
}

// PruneResult says what Prune did.
type PruneResult struct {
	Kept         int      `json:"kept"`
	Removed      []uint64 `json:"removed"`
	BytesMarked  int64    `json:"bytes_marked"`
	BytesDeleted int64    `json:"bytes_deleted"`
}

// Prune applies retention and removes unused data.
func (r *Run) Prune(ctx context.Context, opts PruneOptions) (PruneResult, error) {
	return PruneResult{}, errors.ErrUnsupported
}

// RestoreOptions describes a restore.
type RestoreOptions struct {
	Workspace  string
	Generation uint64
	StateDir   string
	ExtraRoots []string
	Paths      []string
	Overwrite  bool
	Sync       bool
}

// RestoreResult describes a finished restore.
type RestoreResult struct {
	Generation   Generation
	Files        int64
	Bytes        int64
	Resumed      bool
	SkippedRoots []string
}

// Restore writes a generation into a directory.
func (r *Run) Restore(ctx context.Context, opts RestoreOptions) (RestoreResult, error) {
	return RestoreResult{}, errors.ErrUnsupported
}

// WorkspaceState says what a directory holds.
type WorkspaceState int

// The states of a workspace.
const (
	WorkspaceEmpty WorkspaceState = iota
	WorkspaceInterrupted
	WorkspaceFilled
)

// InspectWorkspace says what dir holds.
func InspectWorkspace(dir string) (WorkspaceState, error) { return 0, errors.ErrUnsupported }

// CheckLocation returns ErrInvalid if Open could never accept location. It does no I/O.
func CheckLocation(location string) error { return nil }

// CheckRunID returns ErrInvalid if id cannot name a run.
func CheckRunID(id string) error { return nil }

// Release records that this claim ended in order, with all its work saved.
func (r *Run) Release(ctx context.Context) error { return errors.ErrUnsupported }

// HandedOver reports whether the claim before this one was released.
func (r *Run) HandedOver(ctx context.Context) (bool, error) { return false, errors.ErrUnsupported }

// Generation returns the generation with this number, or the newest for 0.
func (r *Run) Generation(ctx context.Context, number uint64) (Generation, error) {
	return Generation{}, errors.ErrUnsupported
}
