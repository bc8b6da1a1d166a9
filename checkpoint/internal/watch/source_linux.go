package watch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-sidecar/checkpoint/internal/dirfd"
)

// A write through a memory mapping has no event, but it lies between an open and a close.
const eventMask = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_OPEN | unix.IN_CLOSE | unix.IN_CREATE | unix.IN_DELETE |
	unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK

const zfsMagic = 0x2fc12fc1

// A source is an inotify instance. Libraries deliver its events through a
// channel, and so cannot say when all those of a finished tool call have arrived.
type source struct {
	fd int
	// closed is an eventfd that ends a wait.
	closed int
	// mounts can be polled for a mount or an unmount, of which inotify says nothing.
	mounts int
	// mounted holds the mount points, and is nil once they have changed.
	mounted []string
	// limit is the most watches to take. The user's other programs, such as a bundler, need the rest.
	limit int
	buf   []byte
}

func openSource() (*source, error) {
	s := &source{buf: make([]byte, 32<<10)}
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	if err == nil {
		s.limit, err = strconv.Atoi(string(bytes.TrimSpace(text)))
	}
	if err != nil {
		return nil, fmt.Errorf("the limit on watches is not known: %w", err)
	}
	s.limit /= 2
	if s.mounts, err = unix.Open("/proc/self/mounts", unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return nil, fmt.Errorf("open /proc/self/mounts: %w", err)
	}
	if s.fd, err = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err != nil {
		_ = unix.Close(s.mounts)
		return nil, fmt.Errorf("inotify cannot be used (see the sysctl fs.inotify.max_user_instances): %w", err)
	}
	if s.closed, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		_, _ = unix.Close(s.mounts), unix.Close(s.fd)
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	return s, nil
}

// sendsEvents reports whether dir lies on a file system that only this kernel writes to.
func sendsEvents(dir dirfd.Dir) bool {
	var st unix.Statfs_t
	_ = unix.Fstatfs(int(dir), &st) // After a failure the type is none of these.
	switch uint32(st.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, zfsMagic,
		unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return true
	}
	return false
}

// add returns the id of dir's watch, which may exist already, or 0 if dir alone cannot have one.
func (s *source) add(dir dirfd.Dir, watches int) (int32, error) {
	if watches > s.limit {
		return 0, fmt.Errorf("there are over %d directories, which is half of the sysctl fs.inotify.max_user_watches; raise that, or exclude some", s.limit)
	}
	// By its descriptor, since the path may lead elsewhere by now.
	id, err := unix.InotifyAddWatch(s.fd, descriptorPath(dir), eventMask)
	switch {
	case errors.Is(err, unix.EACCES):
		return 0, nil
	case errors.Is(err, unix.ENOSPC):
		return 0, errors.New("this user has no inotify watches left; raise the sysctl fs.inotify.max_user_watches")
	case err != nil:
		return 0, fmt.Errorf("watch a directory: %w", err)
	}
	return int32(id), nil
}

// remove may find that the watch has gone with its directory.
func (s *source) remove(id int32) { _, _ = unix.InotifyRmWatch(s.fd, uint32(id)) }

// wait returns true once there may be events, and false, for the last time, when s is closed. The
// runtime's poller would be woken by each event, at the cost of whoever opens a file in the workspace.
func (s *source) wait() bool {
	fds := []unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}, {Fd: int32(s.closed), Events: unix.POLLIN}}
	if _, _ = unix.Poll(fds, -1); fds[1].Revents != 0 {
		_, _, _ = unix.Close(s.fd), unix.Close(s.mounts), unix.Close(s.closed)
	}
	return fds[1].Revents == 0
}

// queued returns the size of the events that wait, or -1.
func queued(fd int) int {
	n, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
	if err != nil {
		return -1
	}
	return int(n)
}

// sameMounts reports whether nothing was mounted or unmounted since the last call.
func (s *source) sameMounts() bool {
	for {
		// Any signal interrupts a poll, and the runtime sends its own.
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.mounts), Events: unix.POLLPRI}}, 0); !errors.Is(err, unix.EINTR) {
			return n == 0 && err == nil
		}
	}
}

// mountsBelow returns the paths from dir of all that is mounted there.
func (s *source) mountsBelow(dir dirfd.Dir) (paths []string, err error) {
	if s.mounted == nil {
		table, err := os.ReadFile("/proc/self/mounts")
		if err != nil {
			return nil, err
		}
		unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
		for line := range strings.Lines(string(table)) {
			if fields := strings.Split(line, " "); len(fields) > 1 {
				s.mounted = append(s.mounted, unescape.Replace(fields[1]))
			}
		}
	}
	top, err := os.Readlink(descriptorPath(dir))
	for _, point := range s.mounted {
		if path, below := strings.CutPrefix(point, strings.TrimSuffix(top, "/")+"/"); below && path != "" {
			paths = append(paths, path)
		}
	}
	return paths, err
}

func descriptorPath(dir dirfd.Dir) string { return "/proc/self/fd/" + strconv.Itoa(int(dir)) }

// drain visits the events that wait, and reports whether none was lost.
func (s *source) drain(visit func(event)) (complete bool) {
	sameMounts := s.sameMounts()
	if !sameMounts {
		s.mounted = nil
	}
	// No more than that, or a busy writer could keep this from ending.
	left := queued(s.fd)
	complete = sameMounts && left >= 0
	for left > 0 {
		n, err := unix.Read(s.fd, s.buf)
		if err != nil {
			return false
		}
		left -= n
		for b := s.buf[:n]; len(b) > 0; {
			id, mask, size := int32(binary.NativeEndian.Uint32(b)), binary.NativeEndian.Uint32(b[4:]), binary.NativeEndian.Uint32(b[12:])
			b = b[unix.SizeofInotifyEvent:]
			if mask&(unix.IN_Q_OVERFLOW|unix.IN_UNMOUNT) != 0 {
				complete = false
			}
			if mask&unix.IN_ISDIR == 0 || mask&(unix.IN_OPEN|unix.IN_CLOSE) == 0 {
				visit(event{
					entry: entry{id, unix.ByteSliceToString(b[:size])}, changed: mask&(unix.IN_OPEN|unix.IN_CLOSE_NOWRITE) == 0,
					opened: mask&unix.IN_OPEN != 0, closed: mask&unix.IN_CLOSE != 0, removed: mask&(unix.IN_DELETE|unix.IN_MOVED_FROM) != 0,
				})
			}
			b = b[size:]
		}
	}
	return complete
}

// close has wait give everything back.
func (s *source) close() { _, _ = unix.Write(s.closed, binary.NativeEndian.AppendUint64(nil, 1)) }
