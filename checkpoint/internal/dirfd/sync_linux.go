package dirfd

import "golang.org/x/sys/unix"

// SyncAll makes every write to d's file system durable.
func (d Dir) SyncAll() error { return unix.Syncfs(int(d)) }
