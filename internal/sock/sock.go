// Package sock makes a TCP connection cheaper for a proxy's many small reads and writes.
package sock

import (
	"bytes"
	"io"
	"net"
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

// ReadFrom sends a body that is in memory with one write. net/http hands it
// over in a form that would otherwise be copied 32 KiB at a time.
func (c *tcpConn) ReadFrom(src io.Reader) (int64, error) {
	if limited, ok := src.(*io.LimitedReader); ok {
		if body, ok := limited.R.(*bytes.Reader); ok && int64(body.Len()) <= limited.N {
			n, err := body.WriteTo(c.TCPConn)
			limited.N -= n
			return n, err
		}
	}
	return c.TCPConn.ReadFrom(src)
}
