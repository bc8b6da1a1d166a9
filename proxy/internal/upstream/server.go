// Package upstream sends requests to one server: exactly once each, with the
// right credentials, and with failures told apart.
package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"agent-sidecar/internal/sock"
)

const (
	dialTimeout  = 10 * time.Second
	pingAfter    = 20 * time.Second // of silence on an HTTP/2 connection
	pingTimeout  = 15 * time.Second
	idleTimeout  = 90 * time.Second
	maxIdleConns = 256
	// The default window of 4 MiB a stream would sit outside the cap on buffered bytes.
	streamWindow   = 256 << 10
	maxHeaderBytes = 1 << 20
	probeTimeout   = 3 * time.Second
)

// ProbeEvery is how often a server that is down is dialled, however many requests wait for it.
const ProbeEvery = 250 * time.Millisecond

// Server is one upstream.
type Server struct {
	base      *url.URL
	transport *http.Transport

	probing  sync.Mutex
	probed   time.Time
	dialable bool
}

// ParseURL checks an upstream's URL. Its errors never quote it, since it may hold a key.
func ParseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	switch {
	case raw == "":
		return nil, errors.New("the URL is missing")
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" && u.Scheme != "h2c":
		return nil, errors.New("want a URL such as https://HOST, http://HOST:PORT or h2c://HOST:PORT")
	case u.User != nil:
		return nil, errors.New("the URL must not hold a user or password; give the upstream a key")
	case u.Fragment != "":
		return nil, errors.New("the URL must not have a #fragment")
	}
	return u, nil
}

// LoadRoots returns the system's certificates together with those in a PEM file.
func LoadRoots(file string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("load the system's certificates: %w", err)
	}
	if !roots.AppendCertsFromPEM(trimBOM(pem)) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return roots, nil
}

// Dialer opens connections.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

func dialNetwork(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return sock.Wrap(conn), nil
}

// New returns a Server for a URL from ParseURL. Nil roots are the system's, and a nil Dialer is the network.
func New(u *url.URL, roots *x509.CertPool, dial Dialer) *Server {
	if dial == nil {
		dial = dialNetwork
	}
	base := *u
	t := &http.Transport{
		Protocols:              new(http.Protocols),
		DialContext:            dial,
		TLSClientConfig:        &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    dialTimeout,
		DisableCompression:     true,
		IdleConnTimeout:        idleTimeout,
		MaxIdleConnsPerHost:    maxIdleConns,
		MaxResponseHeaderBytes: maxHeaderBytes,
		HTTP2: &http.HTTP2Config{
			SendPingTimeout:           pingAfter,
			PingTimeout:               pingTimeout,
			MaxReceiveBufferPerStream: streamWindow,
		},
	}
	if base.Scheme == "h2c" {
		base.Scheme = "http"
		t.Protocols.SetUnencryptedHTTP2(true)
	} else {
		t.Proxy, t.OnProxyConnectResponse = http.ProxyFromEnvironment, checkTunnel
		t.Protocols.SetHTTP1(true)
		t.Protocols.SetHTTP2(true)
	}
	return &Server{base: &base, transport: t}
}

// UseEgress chooses the proxy in place of the environment. It is for before the first request.
func (s *Server) UseEgress(proxy func(*url.URL) (*url.URL, error)) {
	if s.transport.Proxy != nil {
		s.transport.Proxy = func(req *http.Request) (*url.URL, error) { return proxy(req.URL) }
	}
}

// Host returns the server's host[:port].
func (s *Server) Host() string { return s.base.Host }

// Is reports whether a URL names this server's host.
func (s *Server) Is(u *url.URL) bool {
	return strings.EqualFold((&Server{base: u}).address(), s.address())
}

// Origin is the same for two servers only if a credential for one is safe with the other.
func (s *Server) Origin() string { return s.base.Scheme + "://" + strings.ToLower(s.address()) }

// Path returns the escaped path on this server of a path under its URL.
func (s *Server) Path(escaped string) string {
	if escaped == "" {
		return s.base.EscapedPath()
	}
	return strings.TrimSuffix(s.base.EscapedPath(), "/") + escaped
}

// Transport returns the pool, for connections that are upgraded and so never recovered.
func (s *Server) Transport() http.RoundTripper { return s.transport }

// Close drops the idle connections.
func (s *Server) Close() { s.transport.CloseIdleConnections() }

// Dialable reports whether a connection can be made now. It sends no request.
func (s *Server) Dialable(ctx context.Context) bool {
	s.probing.Lock()
	defer s.probing.Unlock()
	if time.Since(s.probed) < ProbeEvery {
		return s.dialable
	}
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := s.dial(limited)
	if err == nil {
		_ = conn.Close()
	} else if ctx.Err() != nil {
		return false // says nothing about the server
	}
	s.probed, s.dialable = time.Now(), err == nil
	return s.dialable
}

// dial makes a connection outside the pool, with the pool's proxy and TLS settings.
func (s *Server) dial(ctx context.Context) (*http.ClientConn, error) {
	return s.transport.NewClientConn(ctx, s.base.Scheme, s.address())
}

func (s *Server) address() string {
	port := s.base.Port()
	if port == "" && s.base.Scheme == "https" {
		port = "443"
	} else if port == "" {
		port = "80"
	}
	return net.JoinHostPort(s.base.Hostname(), port)
}
