package dirfd

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// These locks belong to the descriptor, so closing another one of the same file does not drop them.
const setLock, getLock = unix.F_OFD_SETLK, unix.F_OFD_GETLK

const keepAccessTime = unix.O_NOATIME

// FileSystem returns the kind that d lies on.
func (d Dir) FileSystem() FileSystem {
	var st unix.Statfs_t
	_ = do(func() error { return unix.Fstatfs(int(d), &st) })
	switch uint32(st.Type) {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		return InMemory
	case unix.OVERLAYFS_SUPER_MAGIC:
		return Overlay
	}
	return OtherFileSystem
}

// HasWriter reports whether any process, in any container, has f open for writing
// or has mapped it so. Only a file's owner can know. On an [Overlay], a mapping
// whose descriptor was closed is not seen.
func (f File) HasWriter() (has, known bool) {
	// A read lease is refused while there is a writer. It is given back at once.
	_, err := unix.FcntlInt(uintptr(f), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(f), unix.F_SETLEASE, unix.F_UNLCK)
	}
	has = errors.Is(err, unix.EAGAIN)
	return has, has || err == nil
}

// SharedMappings returns the inodes of the files that the visible processes have mapped as shared.
func SharedMappings() map[uint64]bool {
	inodes := map[uint64]bool{}
	processes, _ := os.ReadDir("/proc")
	for _, p := range processes {
		if _, err := strconv.Atoi(p.Name()); err != nil {
			continue
		}
		maps, _ := os.ReadFile(filepath.Join("/proc", p.Name(), "maps"))
		for line := range bytes.Lines(maps) {
			// Addresses, permissions, offset, device, inode.
			if _, rest, _ := bytes.Cut(line, []byte(" ")); len(rest) > 3 && rest[3] == 's' {
				if fields := bytes.Fields(rest); len(fields) > 3 {
					inode, _ := strconv.ParseUint(string(fields[3]), 10, 64)
					inodes[inode] = true
				}
			}
		}
	}
	return inodes
}
