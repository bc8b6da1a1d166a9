package proxy

import (
	"cmp"
	"strings"
	"sync"
	"time"

	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// route is a Route that is ready for use. Its prefix has no trailing slash.
type route struct {
	Route
	targets []*target // the upstream, then its fallbacks
}

// target is one upstream of a route.
type target struct {
	Upstream
	server *upstream.Server
	// foreign means that the agent's credentials were not meant for this server.
	foreign bool

	mu       sync.Mutex
	answered bool
	status   UpstreamStatus
}

func (r *route) add(u Upstream, server *upstream.Server) {
	t := &target{Upstream: u, server: server}
	t.status = UpstreamStatus{Route: r.Name, Host: server.Host(), Fallback: len(r.targets) > 0, State: "unused"}
	if t.status.Fallback {
		first := r.targets[0]
		sameHost := first.server.Origin() == server.Origin()
		t.foreign = !sameHost && !u.ForwardCredentials
		if sameHost && u.Key == "" && u.KeyFile == "" {
			t.Key, t.KeyFile, t.KeyHeader = first.Key, first.KeyFile, first.KeyHeader
		}
	}
	r.targets = append(r.targets, t)
}

// route returns the route for an escaped path, and the path on its first upstream.
func (p *Proxy) route(path string) (*route, string) {
	for _, r := range p.routes {
		if rest, ok := strings.CutPrefix(path, r.Prefix); ok && (rest == "" || rest[0] == '/') {
			return r, r.targets[0].server.Path(rest)
		}
	}
	return nil, ""
}

// address readies a request, made as if for the first upstream, for one of the
// targets. It also returns the key that it added, if any.
func (r *route) address(req upstream.Request, t *target, usualHeader string) (upstream.Request, string, error) {
	if first := r.targets[0]; t != first {
		if rest, ok := strings.CutPrefix(req.Path, strings.TrimSuffix(first.server.Path(""), "/")); ok {
			req.Path = t.server.Path(rest)
		}
	}
	key, err := t.key()
	if err != nil || key == "" && !t.foreign {
		return req, "", err
	}
	header := cmp.Or(t.KeyHeader, req.KeyHeader(), usualHeader)
	req.Header = req.Header.Clone()
	if t.foreign {
		req.DropCredentials()
	}
	if key != "" {
		req.SetKey(header, key)
	}
	return req, key, nil
}

// key returns the upstream's own key, or "" if it has none.
func (u Upstream) key() (string, error) {
	switch {
	case u.KeyFile != "":
		return upstream.ReadKey(u.KeyFile)
	case u.Key != "":
		key := strings.TrimSpace(u.Key) // a secret made with echo ends in a line break
		return key, upstream.CheckKey(key)
	}
	return "", nil
}

// hasAnswered reports whether any of the route's upstreams has ever sent a response.
func (r *route) hasAnswered() bool {
	for _, t := range r.targets {
		t.mu.Lock()
		answered := t.answered
		t.mu.Unlock()
		if answered {
			return true
		}
	}
	return false
}

func (t *target) noteAnswer() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.answered = true
}

// noteAttempt keeps what Status shows.
func (t *target) noteAttempt(at time.Time, f *recovery.Failure) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.status
	s.Sends++
	if f == nil || f.Cause == recovery.CauseRejected { // the agent's own mistake says nothing about the server
		s.State, s.LastSuccess = "ok", at
		return
	}
	s.Failures++
	s.State, s.LastFailure, s.LastError = "failing", at, f.Message
	if f.Cause == recovery.CauseDial && t.answered {
		s.State = "offline"
	}
}
