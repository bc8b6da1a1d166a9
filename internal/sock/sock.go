// Package sock makes a TCP connection cheaper for a proxy's many small reads and writes.
package sock

import (
	"io"
	"net"
	"sync"
)

// Wrap returns a connection that behaves like conn.
func Wrap(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	c := &tcpConn{TCPConn: tcp}
	if c.raw.init(tcp) != nil {
		return conn
	}
	return c
}

// Listener wraps the connections that it accepts.
type Listener struct{ net.Listener }

// Accept returns the next connection.
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return Wrap(conn), nil
}

type tcpConn struct {
	*net.TCPConn
	raw raw
}

// buffers has nothing but memory in it, so all connections can share it.
var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// ReadFrom is how net/http sends a request's body. The usual one allocates a smaller buffer each time.
func (c *tcpConn) ReadFrom(src io.Reader) (int64, error) {
	buf := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{c}, src, buf[:])
}
