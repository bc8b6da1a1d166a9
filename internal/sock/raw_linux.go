package sock

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A read or write of up to this many bytes on a non-blocking socket is over in
// microseconds. Announcing it to Go's scheduler, as package net does, wakes the
// monitor thread and has it hand the processor about, which costs more than the call.
const maxQuick = 256 << 10

type raw struct {
	conn        syscall.RawConn
	read, write transfer
}

// transfer is one direction's call. It is kept, so that a call allocates nothing.
type transfer struct {
	mu    sync.Mutex
	trap  uintptr
	buf   []byte
	n     int
	errno syscall.Errno
	try   func(fd uintptr) (done bool)
}

// init chooses the sockets' own calls, which do not pass through the kernel's file layer as read and write do.
func (r *raw) init(tcp *net.TCPConn) (err error) {
	r.read.trap, r.read.try = unix.SYS_RECVFROM, r.read.call
	r.write.trap, r.write.try = unix.SYS_SENDTO, r.write.call
	r.conn, err = tcp.SyscallConn()
	return err
}

func (t *transfer) call(fd uintptr) bool {
	for {
		rest := t.buf[t.n:]
		n, _, errno := syscall.RawSyscall6(t.trap, fd, uintptr(unsafe.Pointer(&rest[0])), uintptr(min(len(rest), maxQuick)), 0, 0, 0)
		switch errno {
		case 0:
			if t.n += int(n); t.trap == unix.SYS_RECVFROM || t.n == len(t.buf) {
				return true
			}
		case syscall.EINTR:
		case syscall.EAGAIN:
			return false
		default:
			t.errno = errno
			return true
		}
	}
}

// run makes the call, and words its error as package net would.
func (c *tcpConn) run(t *transfer, op string, wait func(func(uintptr) bool) error, p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buf, t.n, t.errno = p, 0, 0
	err := wait(t.try)
	t.buf = nil
	if waiting, ok := errors.AsType[*net.OpError](err); ok {
		err = waiting.Err
	} else if t.errno != 0 {
		err = os.NewSyscallError(op, t.errno)
	}
	if err != nil {
		return t.n, &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
	}
	return t.n, nil
}

func (c *tcpConn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.run(&c.raw.read, "read", c.raw.conn.Read, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *tcpConn) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	return c.run(&c.raw.write, "write", c.raw.conn.Write, p)
}
