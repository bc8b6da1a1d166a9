package checkpoint

import (
	"errors"
	"fmt"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/repo"
	"agent-sidecar/checkpoint/internal/scan"
)

// Errors that callers tell apart with [errors.Is]. Each comes wrapped in a
// message that gives the particulars.
var (
	// ErrFenced means that another sidecar has claimed the run. It is final.
	ErrFenced = errors.New("fenced")
	// ErrNotFound means that the store was read, and has no such run,
	// generation or path. A store that cannot be read never gives it.
	ErrNotFound = errors.New("not found")
	// ErrTooLarge means that the workspace is over the size cap.
	ErrTooLarge = scan.ErrTooLarge
	// ErrDamaged means that an object is missing or is not what was written.
	ErrDamaged = pack.ErrDamaged
	// ErrStale means that a snapshot cannot be committed, and that a new one can.
	ErrStale = errors.New("data that was stored earlier has gone from the store, so the workspace has to be read again")
	// ErrNotEmpty means that a restore refused a target that holds files.
	ErrNotEmpty = errors.New("the target is not empty")
	// ErrKey means that the store key is missing or wrong: the run is encrypted for
	// others, or it is not encrypted and so cannot be added to with a key.
	ErrKey = repo.ErrKey
	// ErrInvalid means that a store URL, run id, pattern or option is wrong, so
	// that trying again cannot help.
	ErrInvalid = errors.New("invalid")
)

// kindError is one of the errors above, under a message that stands by itself.
type kindError struct {
	error
	kind error
}

func (e kindError) Unwrap() []error { return []error{e.kind, e.error} }

func errorOf(kind error, format string, args ...any) error {
	return kindError{fmt.Errorf(format, args...), kind}
}
