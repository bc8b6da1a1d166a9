package checkpoint

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"
)

// LockWorkspace keeps an undo, which asks for it exclusively, apart from the sidecars that release tool
// calls there. It waits until ctx ends. The lock is on the directory itself, so it leaves no file and
// dies with its process. Where the file system has no locks, it does nothing.
func LockWorkspace(ctx context.Context, dir string, exclusive bool) (unlock func(), err error) {
	f, err := os.Open(dir)
	if err != nil {
		return func() {}, err
	}
	how := syscall.LOCK_SH
	if exclusive {
		how = syscall.LOCK_EX
	}
	for err == nil && errors.Is(syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	return func() { _ = f.Close() }, err
}
