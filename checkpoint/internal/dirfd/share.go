package dirfd

import "golang.org/x/sys/unix"

// A FileSystem is a kind that matters to writes through a memory mapping.
type FileSystem int

// The kinds.
const (
	OtherFileSystem FileSystem = iota
	// InMemory may not change a file's times for such a write at all.
	InMemory
	// Overlay is a container's own.
	Overlay
)

// LockShared takes a shared lock on n bytes until f is closed, if that needs no wait.
func (f File) LockShared(start, n int64) bool {
	return unix.FcntlFlock(uintptr(f), setLock, &unix.Flock_t{Type: unix.F_RDLCK, Start: start, Len: n}) == nil
}

// LockedForWriting reports whether another holds an exclusive lock on any of n bytes.
func (f File) LockedForWriting(start, n int64) bool {
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: start, Len: n}
	return unix.FcntlFlock(uintptr(f), getLock, &lock) == nil && lock.Type != unix.F_UNLCK
}
