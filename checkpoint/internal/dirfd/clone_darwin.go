package dirfd

import "golang.org/x/sys/unix"

// Clone makes a file that shares the data of another, under a name that must be free.
func (d Dir) Clone(from File, name string) error {
	return unix.Fclonefileat(int(from), int(d), name, 0)
}
