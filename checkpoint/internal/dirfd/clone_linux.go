package dirfd

import "golang.org/x/sys/unix"

// Clone makes a file that shares the data of another, under a name that must be free.
func (d Dir) Clone(from File, name string) error {
	to, err := d.Create(name, 0o600)
	if err != nil {
		return err
	}
	if err = unix.IoctlFileClone(int(to), int(from)); err != nil {
		_ = d.Unlink(name)
	}
	_ = to.Close()
	return err
}
