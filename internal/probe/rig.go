package probe

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"agent-sidecar/proxy"
)

// rig is a proxy in front of a cutter, in front of the upstream. It takes one request at a time.
type rig struct {
	url     string
	proxy   *proxy.Proxy
	cutter  *cutter
	servers []*http.Server
	ended   chan *exchange
}

func newRig(options proxy.Options, route proxy.Route, upstream *url.URL) (_ *rig, err error) {
	r := &rig{ended: make(chan *exchange, 1)}
	defer func() {
		if err != nil {
			r.close()
		}
	}()
	if r.cutter, err = newCutter(upstream, route.Upstream.CAFile); err != nil {
		return nil, err
	}
	viaCutter := *upstream
	viaCutter.Scheme = "http"
	if viaCutter.Host, err = r.serve(r.cutter); err != nil {
		return nil, err
	}
	// Other users of this machine cannot guess the prefix, so they cannot use the route's key.
	route.Prefix = "/" + rand.Text()
	route.Upstream.URL, route.Upstream.CAFile, route.Fallbacks = viaCutter.String(), "", nil
	options.Routes, options.Observer = []proxy.Route{route}, r
	options.Hold, options.DrillShare = 0, 0
	if r.proxy, err = proxy.New(options); err != nil {
		return nil, err
	}
	address, err := r.serve(r.proxy)
	r.url = "http://" + address + route.Prefix
	return r, err
}

func (r *rig) serve(h http.Handler) (address string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: h, ReadHeaderTimeout: time.Minute}
	r.servers = append(r.servers, server)
	go func() { _ = server.Serve(listener) }()
	return listener.Addr().String(), nil
}

func (r *rig) close() {
	for _, server := range r.servers {
		_ = server.Close()
	}
	if r.proxy != nil {
		r.proxy.Close()
	}
}

// exchange is all that is known of one request.
type exchange struct {
	ended chan<- *exchange

	attempts []proxy.Attempt
	result   proxy.Result
	received []byte   // by the agent
	streams  [][]byte // as the upstream sent them
	cut      bool
	dialErr  error
}

// send makes a request whose first stream is cut after so many bytes.
func (r *rig) send(ctx context.Context, path string, header http.Header, body string, at int) (*exchange, error) {
	r.cutter.arm(at)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = header
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	received, _ := io.ReadAll(res.Body) // the result says whether it was whole
	select {
	case x := <-r.ended:
		x.received = received
		x.streams, x.cut, x.dialErr = r.cutter.seen()
		return x, ctx.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Begin implements [proxy.Observer]. A request that matched no route is not ours.
func (r *rig) Begin(req proxy.Request) proxy.Recorder {
	if req.Route == "" {
		return &exchange{}
	}
	return &exchange{ended: r.ended}
}

func (*exchange) TraceID() string             { return "" }
func (*exchange) Sending(proxy.Attempt)       {}
func (*exchange) Progressed(proxy.Attempt)    {}
func (*exchange) Decided(proxy.Decision)      {}
func (*exchange) Waited(proxy.Wait)           {}
func (x *exchange) Attempted(a proxy.Attempt) { x.attempts = append(x.attempts, a) }

func (x *exchange) Ended(result proxy.Result) {
	x.result = result
	select {
	case x.ended <- x:
	default:
	}
}
