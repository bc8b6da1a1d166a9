//go:build !linux

package watch

import (
	"errors"
	"fmt"

	"agent-sidecar/checkpoint/internal/dirfd"
)

type source struct{}

func openSource() (*source, error) {
	return nil, fmt.Errorf("%w: change events are used on Linux only", errors.ErrUnsupported)
}

func sendsEvents(dirfd.Dir) bool                        { return false }
func (*source) add(dirfd.Dir, int) (int32, error)       { return 0, errors.ErrUnsupported }
func (*source) remove(int32)                            {}
func (*source) wait() bool                              { return false }
func (*source) drain(func(event)) bool                  { return false }
func (*source) mountsBelow(dirfd.Dir) ([]string, error) { return nil, errors.ErrUnsupported }
func (*source) close()                                  {}
