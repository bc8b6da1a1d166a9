// Package dirfd reaches files through open directories, one name at a time, and
// never follows a symbolic link. So nothing outside a root is read or written,
// however the paths below it are swapped meanwhile.
//
// It works as os.Root does, but is stricter: os.Root follows the links that stay
// inside the root, which would let a swap pull in a file that is left out.
package dirfd

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-sidecar/checkpoint/internal/tree"
)

// A Dir is an open directory. Its methods take single names, and return bare
// errno values, since only the caller knows the path.
type Dir int

const dirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

// Network and FUSE file systems can be interrupted by the runtime's signals.
func again[T any](call func() (T, error)) (T, error) {
	for {
		if v, err := call(); !errors.Is(err, unix.EINTR) {
			return v, err
		}
	}
}

func do(call func() error) error {
	_, err := again(func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// Open opens a root. Links in this path, which the operator gave, are followed.
func Open(path string) (Dir, error) {
	fd, err := again(func() (int, error) { return unix.Open(path, dirFlags, 0) })
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return Dir(fd), nil
}

func (d Dir) open(name string, flags int, mode uint16) (int, error) {
	return again(func() (int, error) {
		return unix.Openat(int(d), name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, uint32(mode))
	})
}

// openExisting leaves the access time alone where it may. Otherwise a first save would write every inode.
func (d Dir) openExisting(name string, flags int) (int, error) {
	fd, err := d.open(name, flags|keepAccessTime, 0)
	if errors.Is(err, unix.EPERM) {
		return d.open(name, flags, 0)
	}
	return fd, err
}

// Sub opens a directory in d.
func (d Dir) Sub(name string) (Dir, error) {
	fd, err := d.openExisting(name, dirFlags)
	return Dir(fd), err
}

// Close closes d.
func (d Dir) Close() { _ = unix.Close(int(d)) }

// Names returns the sorted entries of a directory that has not been read yet.
func (d Dir) Names() ([]string, error) {
	var buf [16 << 10]byte
	var names []string
	for {
		n, err := again(func() (int, error) { return unix.ReadDirent(int(d), buf[:]) })
		if err != nil {
			return nil, err
		}
		if n == 0 {
			slices.Sort(names)
			// A name that is removed and made again during the read may come twice.
			return slices.Compact(names), nil
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, slices.Grow(names, n/24)) // an entry takes at least about that
	}
}

// Stat describes the entry with this name.
func (d Dir) Stat(name string) (Info, error) {
	var st unix.Stat_t
	err := do(func() error { return unix.Fstatat(int(d), name, &st, unix.AT_SYMLINK_NOFOLLOW) })
	return infoOf(&st), err
}

// Readlink returns the target of a link.
func (d Dir) Readlink(name string) (string, error) {
	var buf [tree.MaxPath]byte
	n, err := again(func() (int, error) { return unix.Readlinkat(int(d), name, buf[:]) })
	return string(buf[:max(n, 0)]), err
}

// Mkdir makes a directory that only its owner can use.
func (d Dir) Mkdir(name string) error {
	return do(func() error { return unix.Mkdirat(int(d), name, 0o700) })
}

// Symlink makes a link.
func (d Dir) Symlink(target, name string) error {
	return do(func() error { return unix.Symlinkat(target, int(d), name) })
}

// Rename renames an entry within d.
func (d Dir) Rename(from, to string) error {
	return do(func() error { return unix.Renameat(int(d), from, int(d), to) })
}

// Unlink removes an entry that is not a directory.
func (d Dir) Unlink(name string) error {
	return do(func() error { return unix.Unlinkat(int(d), name, 0) })
}

// Rmdir removes an empty directory.
func (d Dir) Rmdir(name string) error {
	return do(func() error { return unix.Unlinkat(int(d), name, unix.AT_REMOVEDIR) })
}

// Chmod sets the mode of d itself.
func (d Dir) Chmod(mode uint16) error { return File(d).Chmod(mode) }

// SetTime sets the mtime of an entry.
func (d Dir) SetTime(name string, t tree.Time) error {
	mtime, err := unix.TimeToTimespec(t.Time())
	if err != nil {
		return err
	}
	times := []unix.Timespec{unix.NsecToTimespec(time.Now().UnixNano()), mtime}
	return do(func() error { return unix.UtimesNanoAt(int(d), name, times, unix.AT_SYMLINK_NOFOLLOW) })
}

// A Cursor opens the directories below a root by their paths. It keeps the way
// to the last one open, so neighbours are cheap. It is for one goroutine.
type Cursor struct {
	Root  Dir
	names []string
	open  []Dir
}

// At returns the directory at a relative path. It stays open until the next call.
func (c *Cursor) At(path string) (Dir, error) {
	dir, depth := c.Root, 0
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if depth == len(c.names) || c.names[depth] != name {
			c.closeFrom(depth)
			sub, err := dir.Sub(name)
			if err != nil {
				return -1, err
			}
			c.names, c.open = append(c.names, name), append(c.open, sub)
		}
		dir = c.open[depth]
		depth++
	}
	return dir, nil
}

func (c *Cursor) closeFrom(depth int) {
	for _, d := range c.open[depth:] {
		d.Close()
	}
	c.names, c.open = c.names[:depth], c.open[:depth]
}

// Close closes all but the root.
func (c *Cursor) Close() { c.closeFrom(0) }
