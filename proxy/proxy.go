// Package proxy stands between an agent and its model providers. It ends each
// model stream locally, and retries or resumes it under one recovery budget,
// so that the agent gets one whole answer or an explicit error.
package proxy

import (
	"context"
	"hash/maphash"
	"net/http"
	"strings"
	"sync"
)

// TraceHeader is the response header that carries the request's trace id.
const TraceHeader = "X-Sidecar-Trace-Id"

const controlPrefix = "/_sidecar/"

// Proxy is an [http.Handler]. Serve it on loopback only: it adds its routes'
// keys to the requests of whoever can reach it.
type Proxy struct {
	opts     Options
	routes   routes
	dialects dialects
	ledger   ledger
	failed   failedRequests
	seed     maphash.Seed

	closing context.Context
	close   context.CancelFunc

	mu     sync.Mutex
	relays map[*relay]struct{}
	idle   *sync.Cond // signalled when a relay ends
}

// New returns a Proxy, or the error of [Options.Validate].
func New(opts Options) (*Proxy, error) {
	opts = opts.withDefaults()
	routes, err := opts.build()
	if err != nil {
		return nil, err
	}
	p := &Proxy{opts: opts, routes: routes, dialects: modelDialects(), seed: maphash.MakeSeed(), relays: map[*relay]struct{}{}}
	p.ledger.limit, p.failed.seed = opts.MaxBufferedBytes, p.seed
	p.idle = sync.NewCond(&p.mu)
	p.closing, p.close = context.WithCancel(context.Background())
	return p, nil
}

// ServeHTTP relays one request.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	refusal := screen(req)
	if refusal == nil && p.opts.Control != nil && strings.HasPrefix(req.URL.Path, controlPrefix) {
		p.opts.Control.ServeHTTP(w, req)
		return
	}

	in := newInbound(req)
	if refusal == nil {
		refusal = in.locate(req, p.routes, p.dialects)
	}
	if refusal == nil && isWebSocket(req) {
		p.upgrade(w, req, in)
		return
	}
	p.newRelay(w, req, in).serve(req, refusal)
}

// Close ends each request in flight with its protocol's error, waits for them,
// and refuses those that come later. To drain, shut the server down first.
func (p *Proxy) Close() {
	p.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	for r := range p.relays {
		r.stop()
	}
	for len(p.relays) > 0 {
		p.idle.Wait()
	}
	for _, t := range p.routes.targets() {
		t.server.Close()
	}
}

// track adds a relay to those in flight, unless the proxy is closed.
func (p *Proxy) track(r *relay) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closing.Err() != nil {
		return false
	}
	p.relays[r] = struct{}{}
	return true
}

func (p *Proxy) forget(r *relay) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.relays, r)
	p.idle.Broadcast()
}
