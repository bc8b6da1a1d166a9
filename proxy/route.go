package proxy

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-sidecar/proxy/internal/sigv4"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// route is a Route that is ready for use. Its prefix has no trailing slash.
type route struct {
	Route
	targets []*target // the upstream, then its fallbacks
	regions *regions  // nil without AWSFollow
}

// target is one upstream of a route.
type target struct {
	Upstream
	server *upstream.Server
	// foreign means that the agent's credentials were not meant for this server.
	foreign     bool
	signer      *sigv4.Signer // nil if nothing is signed for it
	usageOption usageOption
	answered    atomic.Bool // it has sent a response at some time

	mu     sync.Mutex
	status UpstreamStatus
	// coolDownUntil is, by model, when a long wait that the upstream asked for ends.
	coolDownUntil map[string]time.Time
}

func (r *route) add(u Upstream, server *upstream.Server) {
	if r.Egress != nil {
		server.UseEgress(r.Egress)
	}
	t := &target{Upstream: u, server: server}
	t.status = UpstreamStatus{Route: r.Name, Host: server.Host(), Fallback: len(r.targets) > 0, State: "unused"}
	if t.status.Fallback {
		first := r.targets[0]
		sameHost := first.server.Origin() == server.Origin()
		t.foreign = !sameHost && !u.ForwardCredentials
		if sameHost && !u.hasKey() && !u.AWSSign {
			t.Key, t.KeyFile, t.KeyHeader = first.Key, first.KeyFile, first.KeyHeader
			t.AWSSign, t.AWSRegion, t.AWSProfile = first.AWSSign, first.AWSRegion, first.AWSProfile
		}
	}
	t.signer = t.newSigner(r.AWSResign)
	r.targets = append(r.targets, t)
}

// routes has the longest prefix first.
type routes []*route

// find returns a request's route, and its path on that route's first upstream.
func (all routes) find(req *http.Request) (*route, string) {
	if strings.HasPrefix(req.URL.Path, controlPrefix) {
		return nil, ""
	}
	for _, r := range all {
		if rest, ok := strings.CutPrefix(req.URL.EscapedPath(), r.Prefix); ok && (rest == "" || rest[0] == '/') {
			if r.lacksVersion(rest, req.Header) {
				rest = "/v1" + rest
			}
			return r.regions.follow(r, req.Header, rest), r.targets[0].server.Path(rest)
		}
	}
	return nil, ""
}

// lacksVersion recognises a client that takes Anthropic's base URL to end in /v1,
// which it adds by itself only to the provider's own address.
func (r *route) lacksVersion(path string, header http.Header) bool {
	if path != "/messages" && path != "/messages/count_tokens" {
		return false
	}
	base := strings.TrimSuffix(r.targets[0].server.Path(""), "/")
	return (base == "" || strings.HasSuffix(base, "/anthropic")) && (header.Get("Anthropic-Version") != "" || r.Name == string(ProtocolAnthropic))
}

// targets returns the upstreams of every route, in every region that has been used.
func (all routes) targets() (targets []*target) {
	for _, r := range all {
		targets = slices.Concat(targets, r.targets, r.regions.targets())
	}
	return targets
}

func (all routes) prefixes() string {
	var prefixes []string
	for _, r := range all {
		prefixes = append(prefixes, r.Prefix+"/")
	}
	slices.Sort(prefixes)
	return strings.Join(prefixes, ", ")
}

// local turns a URL or an absolute path that an upstream gave into the one under
// which an agent reaches it through host. What the route does not lead to is left as it is.
func (r *route) local(address, host string) string {
	u, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(u.Path, "/") {
		return address
	}
	for _, t := range r.targets {
		rest, under := strings.CutPrefix(u.EscapedPath(), strings.TrimSuffix(t.server.Path(""), "/")+"/")
		if !under || u.Host != "" && !t.server.Is(u) {
			continue
		}
		local := r.Prefix + "/" + rest
		if u.Host != "" {
			local = "http://" + host + local
		}
		if u.RawQuery != "" {
			local += "?" + u.RawQuery
		}
		return local
	}
	return address
}

// address readies a request, made as if for the first upstream, for one of the
// targets. It also returns the key that it added, if any.
func (in *inbound) address(req upstream.Request, t *target) (upstream.Request, string, error) {
	if first := in.route.targets[0]; t != first {
		if rest, ok := strings.CutPrefix(req.Path, strings.TrimSuffix(first.server.Path(""), "/")); ok {
			req.Path = t.server.Path(rest)
		}
	} else if in.route.Header != nil {
		req.Header = req.Header.Clone()
		maps.Copy(req.Header, in.route.Header)
	}
	key, err := t.key()
	if in.record.Key == KeyWithheld {
		key, err = "", nil
	}
	if err != nil || key == "" && !t.foreign {
		return req, "", err
	}
	header := cmp.Or(t.KeyHeader, req.KeyHeader(), in.dialect.KeyHeader)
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
	return slices.ContainsFunc(r.targets, func(t *target) bool { return t.answered.Load() })
}

func (t *target) coolDown(model string, d time.Duration) {
	const mostModels = 256
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.coolDownUntil == nil || len(t.coolDownUntil) >= mostModels {
		t.coolDownUntil = map[string]time.Time{}
	}
	t.coolDownUntil[model] = time.Now().Add(d)
}

func (t *target) coolingDown(model string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Now().Before(t.coolDownUntil[model])
}

// failing reports whether the last send failed.
func (t *target) failing() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.status.LastFailure.After(t.status.LastSuccess)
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
	if f.Cause == recovery.CauseDial && t.answered.Load() {
		s.State = "offline"
	}
}
