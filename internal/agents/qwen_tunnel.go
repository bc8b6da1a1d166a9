package agents

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
)

// tunnel is a proxy for an agent that sends all its calls to one. It connects those for the
// sidecar itself, and hands the others to the user's proxy as they came, credentials included.
type tunnel struct {
	sidecar string // host:port
	proxy   *url.URL
}

// openTunnel returns its URL. It lasts as long as the process.
func openTunnel(sidecar, proxy string) (string, error) {
	if !strings.Contains(proxy, "://") {
		proxy = "http://" + proxy
	}
	u, err := url.Parse(proxy)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("want an http:// or https:// URL")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	t := tunnel{sidecar: strings.TrimPrefix(sidecar, "http://"), proxy: u}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go t.serve(conn)
		}
	}()
	return (&url.URL{Scheme: "http", User: u.User, Host: listener.Addr().String()}).String(), nil
}

func (t tunnel) serve(agent net.Conn) {
	defer agent.Close()
	in := bufio.NewReader(agent)
	first, err := in.ReadSlice('\n')
	if err != nil {
		return
	}
	first = bytes.Clone(first)
	own := bytes.HasPrefix(first, []byte("CONNECT "+t.sidecar+" "))
	far, err := t.dial(own)
	if err != nil {
		fmt.Fprint(agent, "HTTP/1.1 502 Bad Gateway\r\n\r\n")
		return
	}
	defer far.Close()
	if own {
		for line := first; err == nil && len(bytes.TrimSpace(line)) > 0; {
			line, err = in.ReadSlice('\n')
		}
		fmt.Fprint(agent, "HTTP/1.1 200 OK\r\n\r\n")
		first = nil
	}
	go func() {
		_, _ = io.Copy(far, io.MultiReader(bytes.NewReader(first), in)) // either side's end is the other's
		_ = far.Close()
	}()
	_, _ = io.Copy(agent, far)
}

func (t tunnel) dial(own bool) (net.Conn, error) {
	address := net.JoinHostPort(t.proxy.Hostname(), cmp.Or(t.proxy.Port(), t.proxy.Scheme))
	switch {
	case own:
		return net.Dial("tcp", t.sidecar)
	case t.proxy.Scheme == "https":
		return tls.Dial("tcp", address, nil)
	}
	return net.Dial("tcp", address)
}
