package probe

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"sync"
)

const (
	uncut     = -1
	maxStream = 64 << 20
)

var errCut = errors.New("cut on purpose")

// cutter relays requests to the upstream, keeps the streams that come back, and
// breaks the connection part-way through the first of them.
type cutter struct {
	httputil.ReverseProxy

	mu      sync.Mutex
	at      int
	streams []*stream
	err     error // why the upstream could not be reached
}

func newCutter(upstream *url.URL, caFile string) (*cutter, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DisableKeepAlives = true // a pooled connection that has gone stale would spend a recovery beside the cut
	origin := &url.URL{Scheme: upstream.Scheme, Host: upstream.Host}
	if origin.Scheme == "h2c" {
		origin.Scheme, transport.Protocols = "http", new(http.Protocols)
		transport.Protocols.SetUnencryptedHTTP2(true)
	}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		roots, err := x509.SystemCertPool()
		if err != nil {
			return nil, err
		}
		roots.AppendCertsFromPEM(pem)
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	c := &cutter{}
	c.ReverseProxy = httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(origin)
			r.Out.Header.Del("Accept-Encoding") // so that the transport decodes
		},
		ModifyResponse: c.watch,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.err = err
			panic(http.ErrAbortHandler)
		},
	}
	return c, nil
}

// arm forgets the streams so far, and has the next one cut after so many bytes.
func (c *cutter) arm(at int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.at, c.streams, c.err = at, nil, nil
}

// seen returns the streams since arm, whether the first was cut, and the last failure to connect.
func (c *cutter) seen() (streams [][]byte, cut bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.streams {
		streams, cut = append(streams, bytes.Clone(s.kept)), cut || s.cut
	}
	return streams, cut, c.err
}

func (c *cutter) watch(res *http.Response) error {
	if res.StatusCode != http.StatusOK {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &stream{ReadCloser: res.Body, mu: &c.mu, limit: maxStream}
	if c.at != uncut {
		s.limit, c.at = c.at, uncut
	}
	res.Body, c.streams = s, append(c.streams, s)
	return nil
}

// stream is a response's body, which fails once it passes a limit.
type stream struct {
	io.ReadCloser
	limit int

	mu   *sync.Mutex
	kept []byte
	cut  bool
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	if room := s.limit - len(s.kept); n > room {
		n, err, s.cut = room, errCut, true
	}
	s.kept = append(s.kept, p[:n]...)
	return n, err
}
