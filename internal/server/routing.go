package server

import (
	"net/http"
	"sync/atomic"

	"agent-sidecar/internal/config"
	"agent-sidecar/proxy"
)

// routing is the proxy, which can be replaced until the agent starts.
type routing struct {
	options proxy.Options
	current atomic.Pointer[proxy.Proxy]
}

func newRouting(options proxy.Options) (*routing, error) {
	r := &routing{options: options}
	return r, r.use(options.Routes)
}

func (r *routing) use(routes []proxy.Route) error {
	options := r.options
	options.Routes = routes
	p, err := proxy.New(options)
	if err != nil {
		return err
	}
	if old := r.current.Swap(p); old != nil {
		old.Close()
	}
	return nil
}

func (r *routing) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.current.Load().ServeHTTP(w, req)
}

func (r *routing) Status() proxy.Status { return r.current.Load().Status() }

func (r *routing) Close() { r.current.Load().Close() }

// Reroute takes cfg's routes in place of the first ones. It is for before the agent
// starts: the settings that name its gateway may be among the files that were restored.
func (s *Server) Reroute(cfg *config.Config, environ []string) error {
	options, err := cfg.ProxyOptions(environ)
	if err != nil {
		return err
	}
	return blame(cfg, s.proxy.use(options.Routes))
}
