package proxy

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"agent-sidecar/proxy/internal/sigv4"
	"agent-sidecar/proxy/internal/upstream"
)

// regions has a copy of an AWSFollow route for each of Bedrock's other hosts that has been asked for.
// A nil one has none.
type regions struct {
	dial upstream.Dialer

	mu     sync.Mutex
	byHost map[string]*route
}

// follow returns the route to the host that the client would have chosen by itself.
func (all *regions) follow(r *route, header http.Header, path string) *route {
	if all == nil {
		return r
	}
	first := r.targets[0]
	scope := first.hostScope()
	scope.Region = cmp.Or(sigv4.OfRequest(header).Region, scope.Region)
	host := scope.Host(path)
	if host == first.server.Host() {
		return r
	}

	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byHost[host] == nil {
		const most = 128 // more than there are
		if all.byHost == nil || len(all.byHost) == most {
			all.byHost = map[string]*route{}
		}
		other := &route{Route: r.Route}
		other.add(r.Upstream, upstream.New(&url.URL{Scheme: "https", Host: host, Path: first.server.Path("")}, nil, all.dial))
		all.byHost[host] = other
	}
	return all.byHost[host]
}

func (all *regions) targets() (targets []*target) {
	if all == nil {
		return nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, host := range slices.Sorted(maps.Keys(all.byHost)) {
		targets = append(targets, all.byHost[host].targets...)
	}
	return targets
}
