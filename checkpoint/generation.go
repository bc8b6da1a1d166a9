package checkpoint

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/store"
	"agent-sidecar/checkpoint/internal/tree"
)

const (
	formatVersion = 1
	maxCommitSize = 16 << 20
)

// A Generation describes one committed checkpoint.
type Generation struct {
	// Number counts from 1.
	Number uint64 `json:"generation"`
	// Time is when the workspace was read.
	Time    time.Time `json:"time"`
	Trigger Trigger   `json:"trigger"`
	// Clean is whether the agent was quiet for the whole read.
	Clean bool `json:"clean"`
	// Forced is whether the read went ahead although the agent was busy.
	Forced bool `json:"forced"`
	// TraceID is that of the model request whose step this is, or "".
	TraceID string `json:"trace_id,omitempty"`
	// Steps is nil if the writer did not follow the agent's steps.
	Steps *Steps `json:"steps,omitempty"`
	Contents
}

// Contents counts what a generation holds.
type Contents struct {
	// Files includes symbolic links.
	Files int64 `json:"files"`
	Dirs  int64 `json:"dirs"`
	Bytes int64 `json:"bytes"`
	// LeftOut counts the paths that were not saved; a whole directory counts once.
	LeftOut int64 `json:"left_out"`
	// Unstable files kept changing while they were read.
	Unstable int64 `json:"unstable"`
	// Unreadable paths hold their last good content, if there was any.
	Unreadable int64 `json:"unreadable"`
}

// Partial reports whether some path could not be read.
func (c Contents) Partial() bool { return c.Unreadable > 0 }

func contentsOf(c tree.Counts) Contents {
	return Contents{c.Files, c.Dirs, c.Bytes, c.LeftOut, c.Unstable, c.Unreadable}
}

// A commit is the stored record of a generation.
type commit struct {
	Version int `json:"version"`
	Generation
	// Nonce lets a writer tell its own record from an equal one of another's.
	Nonce string       `json:"nonce"`
	Roots []commitRoot `json:"roots"`
	// Packs together hold every blob of the generation.
	Packs []pack.ID `json:"packs"`
}

type commitRoot struct {
	// Path is empty for the workspace, which comes first, and absolute for an extra root.
	Path    string      `json:"path"`
	Listing []pack.Hash `json:"listing"`
}

func sameRoots(a, b []commitRoot) bool {
	return slices.EqualFunc(a, b, func(a, b commitRoot) bool { return a.Path == b.Path && slices.Equal(a.Listing, b.Listing) })
}

func checksumLine(line []byte) []byte {
	return fmt.Appendf(nil, "{\"sha256\":%q}\n", pack.Sum(line))
}

func (c *commit) encode() ([]byte, error) {
	line, err := json.Marshal(c)
	line = append(line, '\n')
	return append(line, checksumLine(line)...), err
}

func decodeCommit(data []byte, number uint64) (*commit, error) {
	end := bytes.IndexByte(data, '\n') + 1
	if !bytes.Equal(data[end:], checksumLine(data[:end])) {
		return nil, pack.Damaged("the record of generation %d does not match its checksum", number)
	}
	c := new(commit)
	// A field of the wrong type does not keep the others from being decoded.
	err := json.Unmarshal(data[:end], c)
	if c.Version > formatVersion {
		return nil, fmt.Errorf("generation %d has format version %d, and this sidecar knows only version %d; upgrade it", number, c.Version, formatVersion)
	}
	if err == nil {
		err = c.validate(number)
	}
	if err != nil {
		return nil, pack.Damaged("the record of generation %d: %w", number, err)
	}
	return c, nil
}

func (c *commit) validate(number uint64) error {
	switch {
	case c.Version != formatVersion:
		return errors.New("it has no version")
	case c.Number != number:
		return fmt.Errorf("it calls itself generation %d", c.Number)
	case len(c.Roots) == 0 || c.Roots[0].Path != "":
		return errors.New("it has no workspace")
	case c.Steps != nil && !c.Steps.valid():
		return errors.New("its steps are out of order")
	}
	for i, root := range c.Roots[1:] {
		if !path.IsAbs(root.Path) || path.Clean(root.Path) != root.Path || len(root.Path) > tree.MaxPath || root.Path <= c.Roots[i].Path {
			return fmt.Errorf("%.200q cannot be its next root", root.Path)
		}
	}
	return nil
}

// numberName names a generation or a claim, so that names sort as numbers do.
func numberName(number uint64) string { return fmt.Sprintf("%012d", number) }

func parseNumber(name string) (uint64, bool) {
	number, err := strconv.ParseUint(name, 10, 64)
	return number, err == nil && number > 0 && len(name) == 12
}

// numbers returns the numbers in a folder of the run, in ascending order.
func (r *Run) numbers(ctx context.Context, folder string) ([]uint64, error) {
	names, err := r.store.backend.Names(ctx, r.folder(folder))
	numbers := make([]uint64, 0, len(names))
	for _, name := range names {
		if number, ok := parseNumber(name); ok {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

func lastOf(numbers []uint64) uint64 {
	if len(numbers) == 0 {
		return 0
	}
	return numbers[len(numbers)-1]
}

// readCommit returns store.ErrMissing for a generation that has just been pruned.
func (r *Run) readCommit(ctx context.Context, number uint64) (*commit, error) {
	data, err := r.store.backend.Read(ctx, r.key(generationsFolder, numberName(number)), 0, maxCommitSize)
	if err != nil {
		return nil, err
	}
	return decodeCommit(data, number)
}

// relisting calls use with the generations' numbers, and again if one of them is
// pruned before use has read it.
func relisting[T any](ctx context.Context, r *Run, use func(numbers []uint64) (T, error)) (result T, err error) {
	var before []uint64
	for {
		numbers, listErr := r.numbers(ctx, generationsFolder)
		if listErr != nil {
			return result, listErr
		}
		if err != nil && slices.Equal(numbers, before) {
			return result, pack.Damaged("a generation is listed but cannot be read: %w", err)
		}
		if result, err = use(numbers); !errors.Is(err, store.ErrMissing) {
			return result, err
		}
		before = numbers
	}
}

// findCommit returns the record with this number, or the newest for 0.
func (r *Run) findCommit(ctx context.Context, number uint64) (*commit, error) {
	return relisting(ctx, r, func(numbers []uint64) (*commit, error) {
		switch {
		case len(numbers) == 0:
			return nil, r.notFound()
		case number == 0:
			return r.readCommit(ctx, lastOf(numbers))
		case !slices.Contains(numbers, number):
			return nil, errorOf(ErrNotFound, "run %q has no generation %d; its oldest is %d, and its newest %d", r.id, number, numbers[0], lastOf(numbers))
		}
		return r.readCommit(ctx, number)
	})
}

// allCommits returns the records, oldest first. If some are damaged it returns
// the others, with ErrDamaged.
func (r *Run) allCommits(ctx context.Context) ([]*commit, error) {
	return relisting(ctx, r, func(numbers []uint64) ([]*commit, error) {
		commits, damage := make([]*commit, len(numbers)), make([]error, len(numbers))
		err := inParallel(ctx, parallelRequests, numbers, func(ctx context.Context, i int, number uint64) (err error) {
			if commits[i], err = r.readCommit(ctx, number); errors.Is(err, ErrDamaged) {
				damage[i], err = err, nil
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		return slices.DeleteFunc(commits, func(c *commit) bool { return c == nil }), errors.Join(damage...)
	})
}

// Generation returns the generation with this number, or the newest for 0.
func (r *Run) Generation(ctx context.Context, number uint64) (Generation, error) {
	c, err := r.findCommit(ctx, number)
	if err != nil {
		return Generation{}, err
	}
	return c.Generation, nil
}

// Generations returns the run's generations, oldest first, or ErrNotFound if it
// has none. If some records are damaged it returns the others, with ErrDamaged.
func (r *Run) Generations(ctx context.Context) ([]Generation, error) {
	commits, err := r.allCommits(ctx)
	if err == nil && len(commits) == 0 {
		return nil, r.notFound()
	}
	generations := make([]Generation, len(commits))
	for i, c := range commits {
		generations[i] = c.Generation
	}
	return generations, err
}

// StartingGeneration returns the generation that a starting pod should restore.
// Of those that hold every finished step, it is the newest that was read while
// no tool was at work. It is the newest of all if there is none, or if a tool
// had run for over 10 minutes. Among generations that name no steps, it is the
// newest clean one, unless that is over 10 minutes older than the newest.
//
// It returns ErrNotFound only if the store was read and the run has no history.
func (r *Run) StartingGeneration(ctx context.Context) (Generation, error) {
	return relisting(ctx, r, func(numbers []uint64) (g Generation, err error) {
		if len(numbers) == 0 {
			return g, r.notFound()
		}
		g = startingGeneration(func(yield func(Generation) bool) {
			for _, number := range slices.Backward(numbers) {
				var c *commit
				if c, err = r.readCommit(ctx, number); err != nil || !yield(c.Generation) {
					return
				}
			}
		})
		return g, err
	})
}
