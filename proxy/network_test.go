package proxy_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"syscall"
	"testing"
)

// network is an in-memory network, on which a synctest bubble's clock can run.
type network struct {
	t     *testing.T
	mu    sync.Mutex
	hosts map[string]*listener
	dials int
	// buffers makes a writer independent of its reader.
	buffers bool
}

// serve puts a handler at host:80 until the test ends or stop is called.
func (n *network) serve(host string, h http.Handler) (stop func()) {
	l := &listener{conns: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{Handler: h}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.hosts[host+":80"] = l
	go func() { _ = server.Serve(l) }()
	stop = func() { _, _ = l.Close(), server.Close() }
	n.t.Cleanup(stop)
	return stop
}

func (n *network) dial(ctx context.Context, _, address string) (net.Conn, error) {
	n.mu.Lock()
	l := n.hosts[address]
	n.dials++
	peer := pipeAddr("client:" + strconv.Itoa(n.dials))
	n.mu.Unlock()
	if l != nil {
		client, server := net.Pipe()
		select {
		case l.conns <- peerConn{server, peer}:
			if n.buffers {
				return buffered(client), nil
			}
			return client, nil
		case <-l.closed:
		case <-ctx.Done():
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
}

type listener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return pipeAddr("server") }

type pipeAddr string

func (pipeAddr) Network() string  { return "pipe" }
func (a pipeAddr) String() string { return string(a) }

type peerConn struct {
	net.Conn
	peer pipeAddr
}

func (c peerConn) RemoteAddr() net.Addr { return c.peer }

// bufferedConn takes bytes in before they are read, as a socket does and a pipe does not.
type bufferedConn struct {
	net.Conn
	arrived chan byte
}

func buffered(conn net.Conn) net.Conn {
	c := bufferedConn{conn, make(chan byte, 64<<10)}
	go func() {
		defer close(c.arrived)
		in := bufio.NewReader(conn)
		for b, err := in.ReadByte(); err == nil; b, err = in.ReadByte() {
			c.arrived <- b
		}
	}()
	return c
}

func (c bufferedConn) Read(p []byte) (n int, _ error) {
	for ; n < len(p) && (n == 0 || len(c.arrived) > 0); n++ {
		var open bool
		if p[n], open = <-c.arrived; !open {
			return 0, io.EOF
		}
	}
	return n, nil
}
