//go:build !linux

package dirfd

import "golang.org/x/sys/unix"

// SyncAll makes every write to d's file system durable.
func (Dir) SyncAll() error { return unix.Sync() }
