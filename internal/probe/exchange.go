package probe

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"

	"agent-sidecar/proxy"
)

const uncut = math.MaxInt

var errCut = errors.New("cut on purpose")

// exchange is one request through a proxy. It stands in for the agent and the observer, and cuts the first stream.
type exchange struct {
	at int // the length of that stream

	attempts []proxy.Attempt
	result   proxy.Result
	received bytes.Buffer    // by the agent
	streams  []*bytes.Buffer // as the upstream sent them
	cut      bool
}

// send uses a proxy of its own, so that no stale connection and no earlier failure takes from the request's budget.
func (p *prober) send(ctx context.Context, body string, at int) (x *exchange, err error) {
	x = &exchange{at: at}
	options, route := p.Proxy, p.Route
	route.Prefix, route.Fallbacks = "/", nil
	options.Routes, options.Observer, options.Tap, options.Hold, options.DrillShare = []proxy.Route{route}, x, x.tap, 0, 0
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.api.endpoint(p.upstream, p.Model), strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = p.api.header(p.Key)
	relay, err := proxy.New(options)
	if err != nil {
		return nil, err
	}
	defer relay.Close()
	defer func() {
		if value := recover(); value != nil && value != any(http.ErrAbortHandler) { // the result says that it was aborted
			panic(value)
		}
		err = ctx.Err()
	}()
	relay.ServeHTTP(x, req)
	return x, nil
}

// tap keeps a stream, and has the first one fail once it passes its length.
func (x *exchange) tap(answer io.Reader) io.Reader {
	if len(x.streams) == 0 {
		answer = &cutter{answer, x}
	}
	x.streams = append(x.streams, new(bytes.Buffer))
	return io.TeeReader(answer, x.streams[len(x.streams)-1])
}

type cutter struct {
	src io.Reader
	*exchange
}

func (c *cutter) Read(p []byte) (int, error) {
	if c.cut {
		return 0, errCut
	}
	n, err := c.src.Read(p)
	if room := c.at - c.streams[0].Len(); n > room {
		n, err, c.cut = room, errCut, true
	}
	return n, err
}

func (*exchange) Header() http.Header           { return http.Header{} }
func (*exchange) WriteHeader(int)               {}
func (x *exchange) Write(p []byte) (int, error) { return x.received.Write(p) }

func (x *exchange) Begin(proxy.Request) proxy.Recorder { return x }
func (*exchange) TraceID() string                      { return "" }
func (*exchange) Sending(proxy.Attempt)                {}
func (*exchange) Progressed(proxy.Attempt)             {}
func (*exchange) Decided(proxy.Decision)               {}
func (*exchange) Waited(proxy.Wait)                    {}
func (x *exchange) Attempted(a proxy.Attempt)          { x.attempts = append(x.attempts, a) }
func (x *exchange) Ended(result proxy.Result)          { x.result = result }
