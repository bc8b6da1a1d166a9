package server

import (
	"net/http"
	"sync/atomic"

	"agent-sidecar/internal/config"
	"agent-sidecar/proxy"
)

// routing is the proxy, which is nil until it has its routes.
type routing struct {
	options proxy.Options
	proxy   atomic.Pointer[proxy.Proxy]
}

func (r *routing) build(routes []proxy.Route) error {
	options := r.options
	options.Routes = routes
	p, err := proxy.New(options)
	r.proxy.Store(p)
	return err
}

func (r *routing) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if p := r.proxy.Load(); p != nil {
		p.ServeHTTP(w, req)
	} else {
		http.Error(w, "the sidecar's agent has not started yet", http.StatusServiceUnavailable)
	}
}

func (r *routing) Status() (status proxy.Status) {
	if p := r.proxy.Load(); p != nil {
		status = p.Status()
	}
	return status
}

func (r *routing) Close() {
	if p := r.proxy.Load(); p != nil {
		p.Close()
	}
}

// Route gives cfg's routes to a server that was started with a Command. It is called once.
func (s *Server) Route(cfg *config.Config, environ []string) error {
	options, err := cfg.ProxyOptions(environ)
	if err != nil {
		return err
	}
	return blame(cfg, s.proxy.build(options.Routes))
}
