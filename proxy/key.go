package proxy

import (
	"net/http"
	"regexp"
	"slices"

	"agent-sidecar/proxy/internal/scrub"
)

// KeyUse says what became of a route's own key on a request that is no model call.
type KeyUse string

// The uses.
const (
	KeyAdded    KeyUse = "added"
	KeyWithheld KeyUse = "withheld" // the request went with the agent's own credentials
)

var (
	modelList = regexp.MustCompile(`/models(/[^/]+)?$`)
	// A server may end the path at one of these, short of the part that made it a model's.
	pathBreak = regexp.MustCompile(`(?i);|%(3b|3f|23|00|25)`)
)

// noteKeyUse records what a request that is not plainly a model call gets of the route's key.
func (in *inbound) noteKeyUse(req *http.Request) {
	if !slices.ContainsFunc(in.route.targets, (*target).hasKey) {
		return
	}
	switch listing := req.Method == http.MethodGet && modelList.MatchString(req.URL.Path); {
	case !in.passthrough() && !disguised(req):
		return
	case in.route.KeyForModelsOnly && (disguised(req) || !listing):
		in.record.Key = KeyWithheld
	default:
		in.record.Key = KeyAdded
	}
	in.record.Path = scrub.Path(req.URL.EscapedPath())
}

// disguised reports whether a server could read another path or method in the request.
func disguised(req *http.Request) bool {
	query := req.URL.Query()
	return pathBreak.MatchString(req.URL.EscapedPath()) ||
		req.Header.Get("X-Http-Method-Override")+req.Header.Get("X-Http-Method")+req.Header.Get("X-Method-Override") != "" ||
		query.Has("_method") || query.Has("$httpMethod")
}

func (u Upstream) hasKey() bool { return u.Key != "" || u.KeyFile != "" }
