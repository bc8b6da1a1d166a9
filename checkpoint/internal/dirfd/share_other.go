//go:build !linux

package dirfd

import "golang.org/x/sys/unix"

const setLock, getLock = unix.F_SETLK, unix.F_GETLK

const keepAccessTime = 0

// FileSystem returns the kind that d lies on.
func (Dir) FileSystem() FileSystem { return OtherFileSystem }

// HasWriter cannot be known here.
func (File) HasWriter() (has, known bool) { return false, false }

// SharedMappings cannot be known here.
func SharedMappings() map[uint64]bool { return nil }
