package checkpoint

import "errors"

// Errors that callers tell apart with [errors.Is]. Each comes wrapped in a
// message that gives the particulars.
var (
	// ErrFenced means that another sidecar has claimed the run. It is final.
	ErrFenced = errors.New("fenced")
	// ErrNotFound means that the store was read, and has no such run,
	// generation or path. A store that cannot be read never gives it.
	ErrNotFound = errors.New("not found")
	// ErrTooLarge means that the workspace is over the size cap.
	ErrTooLarge = errors.New("the workspace is too large")
	// ErrDamaged means that an object is missing or is not what was written.
	ErrDamaged = errors.New("the store is damaged")
	// ErrNotEmpty means that a restore refused a target that holds files.
	ErrNotEmpty = errors.New("the target is not empty")
	// ErrInvalid means that a store URL, run id, pattern or option is wrong, so
	// that trying again cannot help.
	ErrInvalid = errors.New("invalid")
)
