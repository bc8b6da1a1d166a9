package dirfd

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"agent-sidecar/checkpoint/internal/tree"
)

// ErrNotRegular means that a name does not hold a regular file.
var ErrNotRegular = errors.New("not a regular file")

// An Identity tells one file or directory from all others on the machine.
type Identity struct{ Device, Inode uint64 }

// Identify returns the identity of what path leads to.
func Identify(path string) (Identity, error) {
	var st unix.Stat_t
	err := do(func() error { return unix.Stat(path, &st) })
	return infoOf(&st).Identity(), err
}

// Info describes an entry.
type Info struct {
	// Kind is tree.LeftOut for sockets, pipes and devices.
	Kind tree.Kind
	Mode uint16
	Size int64 // of a regular file
	// Allocated is the space that it takes, which can change while the content does not.
	Allocated int64
	MTime     tree.Time
	Stamp     tree.Stamp
	// Linked is whether the entry has other names too.
	Linked bool

	device uint64
}

// Identity returns the identity of the entry.
func (i Info) Identity() Identity { return Identity{i.device, i.Stamp.Inode} }

//nolint:unconvert // the fields' types differ between systems
func infoOf(st *unix.Stat_t) Info {
	info := Info{
		Kind:   tree.LeftOut,
		MTime:  tree.Time{Sec: int64(st.Mtim.Sec), Nsec: int64(st.Mtim.Nsec)},
		Stamp:  tree.Stamp{Inode: st.Ino, CTime: st.Ctim.Nano()},
		Linked: st.Nlink > 1,
		device: uint64(st.Dev),
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		info.Kind, info.Size, info.Allocated = tree.File, st.Size, int64(st.Blocks)*512
	case unix.S_IFDIR:
		info.Kind = tree.Dir
	case unix.S_IFLNK:
		info.Kind = tree.Symlink
	}
	info.Mode = info.Kind.Permissions(uint32(st.Mode))
	return info
}

// A File is an open regular file.
type File int

// regular opens an existing file. It does not block if that has become a pipe.
func (d Dir) regular(name string, flags int) (File, Info, error) {
	fd, err := d.openExisting(name, flags|unix.O_NONBLOCK|unix.O_NOCTTY)
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO) {
		err = ErrNotRegular
	}
	if err != nil {
		return -1, Info{}, err
	}
	info, err := File(fd).Stat()
	if err == nil && info.Kind != tree.File {
		err = ErrNotRegular
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, Info{}, err
	}
	return File(fd), info, nil
}

// OpenRead opens a regular file for reading.
func (d Dir) OpenRead(name string) (File, Info, error) { return d.regular(name, unix.O_RDONLY) }

// OpenWrite opens a regular file for writing.
func (d Dir) OpenWrite(name string) (File, Info, error) { return d.regular(name, unix.O_WRONLY) }

// Create makes a file under a name that must be free.
func (d Dir) Create(name string, mode uint16) (File, error) {
	fd, err := d.open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode)
	return File(fd), err
}

// ReadStart returns the first bytes of a regular file, up to limit.
func (d Dir) ReadStart(name string, limit int64) ([]byte, error) {
	f, info, err := d.OpenRead(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	buf := make([]byte, min(limit, info.Size))
	n, err := f.ReadAt(buf, 0)
	return buf[:n], err
}

// Stat describes f.
func (f File) Stat() (Info, error) {
	var st unix.Stat_t
	err := do(func() error { return unix.Fstat(int(f), &st) })
	return infoOf(&st), err
}

// ReadAt fills buf, unless the file ends first, which is no error.
func (f File) ReadAt(buf []byte, offset int64) (int, error) {
	done := 0
	for done < len(buf) {
		n, err := again(func() (int, error) { return unix.Pread(int(f), buf[done:], offset+int64(done)) })
		if n <= 0 {
			return done, err
		}
		done += n
	}
	return done, nil
}

// NextData returns where the first data from offset on lies, or else size.
func (f File) NextData(offset, size int64) int64 {
	at, err := unix.Seek(int(f), offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size
	} else if err != nil {
		return offset
	}
	return min(at, size)
}

// NextHole returns where the first hole from offset on begins, or else size.
func (f File) NextHole(offset, size int64) int64 {
	at, err := unix.Seek(int(f), offset, unix.SEEK_HOLE)
	if err != nil {
		return size
	}
	return min(at, size)
}

// WriteAt writes all of data.
func (f File) WriteAt(data []byte, offset int64) error {
	for len(data) > 0 {
		n, err := again(func() (int, error) { return unix.Pwrite(int(f), data, offset) })
		if err != nil {
			return err
		}
		if n == 0 {
			return io.ErrShortWrite
		}
		data, offset = data[n:], offset+int64(n)
	}
	return nil
}

// Sync has the kernel write out what has changed in f, whoever changed it.
func (f File) Sync() error { return do(func() error { return unix.Fsync(int(f)) }) }

// Truncate sets the size of f.
func (f File) Truncate(size int64) error {
	return do(func() error { return unix.Ftruncate(int(f), size) })
}

// Chmod sets the mode of f.
func (f File) Chmod(mode uint16) error {
	return do(func() error { return unix.Fchmod(int(f), uint32(mode)) })
}

// Close closes f.
func (f File) Close() error { return unix.Close(int(f)) }
