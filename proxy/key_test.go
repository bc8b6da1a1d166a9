package proxy_test

import (
	"net/http"
	"strings"
	"testing"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

func TestAHeldKey(t *testing.T) {
	for _, c := range []struct {
		name, method, path string
		header             []string
		modelsOnly         bool
		want               proxy.KeyUse
	}{
		{"goes on a model call unremarked", "POST", "/v1/messages", nil, true, ""},
		{"is recorded on another request", "DELETE", "/v1/files/x", nil, false, proxy.KeyAdded},
		{"can be kept from it", "DELETE", "/v1/files/x", nil, true, proxy.KeyWithheld},
		{"and from another method on a model's path", "DELETE", "/v1/responses", nil, true, proxy.KeyWithheld},
		{"and from a path that only ends like one", "POST", "/v1/files;/v1/messages", nil, true, proxy.KeyWithheld},
		{"and from an overridden method", "POST", "/v1/messages", []string{"X-HTTP-Method-Override", "DELETE"}, true, proxy.KeyWithheld},
		{"and from a WebSocket", "GET", "/v1/realtime", []string{"Upgrade", "websocket"}, true, proxy.KeyWithheld},
		{"but lists the models", "GET", "/v1/models", nil, true, proxy.KeyAdded},
	} {
		story(t, c.name, func(t *testing.T) {
			var sent string
			r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				sent = req.Header.Get("X-Api-Key")
				w.WriteHeader(http.StatusNotFound)
			}), func(o *proxy.Options) { o.Routes[0].Upstream.Key, o.Routes[0].KeyForModelsOnly = "held", c.modelsOnly })
			got := r.do(c.method, c.path+"?private=1", "", append(c.header, "X-Api-Key", "own")...)
			equal(t, "the use", got.request.Key, c.want)
			equal(t, "the key", sent, map[bool]string{false: "held", true: "own"}[c.want == proxy.KeyWithheld])
			if c.want != "" {
				equal(t, "the path", got.request.Path, strings.Replace(c.path, "files;", "*", 1))
			}
		})
	}
}

func TestARefusedKeyIsNotTheAgentsMistake(t *testing.T) {
	for name, c := range map[string]struct {
		status  int
		message string
		want    recovery.Cause
		state   string
	}{
		"revoked":          {401, "invalid x-api-key", recovery.CauseKeyRefused, "failing"},
		"not allowed":      {403, "This organization has been disabled.", recovery.CauseKeyRefused, "failing"},
		"Google's":         {400, "API key not valid. Please pass a valid API key.", recovery.CauseKeyRefused, "failing"},
		"a flagged prompt": {403, "Your input was flagged.", recovery.CauseRejected, "ok"},
	} {
		story(t, name, func(t *testing.T) {
			r := newRig(t, fm.Script(fm.Refuse(c.status).Body(`{"error":{"message":"`+c.message+`"}}`)))
			got := r.ask(fakeagent.Anthropic())
			equal(t, "the status", got.status, c.status)
			equal(t, "the decisions", got.decided(), string(c.want)+":none/not_recoverable")
			equal(t, "the upstream's state", r.proxy.Status().Upstreams[0].State, c.state)
		})
	}
}
