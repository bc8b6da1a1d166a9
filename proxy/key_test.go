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
		{"can be lent to another request, which is recorded", "DELETE", "/v1/files/x", nil, false, proxy.KeyAdded},
		{"is otherwise kept from it", "DELETE", "/v1/files/x", nil, true, proxy.KeyWithheld},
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
			}), func(o *proxy.Options) { o.Routes[0].Upstream.Key, o.Routes[0].KeyForAnyRequest = "held", !c.modelsOnly })
			got := r.do(c.method, c.path+"?private=1", "", append(c.header, "X-Api-Key", "own")...)
			equal(t, "the use", got.request.Key, c.want)
			equal(t, "the key", sent, map[bool]string{false: "held", true: "own"}[c.want == proxy.KeyWithheld])
			if c.want != "" {
				equal(t, "the path", got.request.Path, strings.Replace(c.path, "files;", "*", 1))
			}
		})
	}
}

func TestAHeldKeyNeedsTheWholePathOfAModelCall(t *testing.T) {
	for request, lent := range map[string]bool{
		"POST /v1/messages?beta=true": true, "POST //v1/messages": true, "POST /chat/completions": true, "POST /api/v1/chat/completions": true,
		"POST /openai/deployments/gpt-4.1/embeddings?api-version=1": true, "POST /v1/responses/compact": true, "GET /v1/models/gpt-5": true,
		"POST /v1beta/models/gemini-2.5-pro%3AstreamGenerateContent?alt=sse": true, "POST /v1beta/models/gemini-2.5-pro:streamGenerateContent": true,
		"POST /v1/projects/p/locations/global/publishers/anthropic/models/claude@1:streamRawPredict": true, "POST /ai/multi-agent": true,
		"POST /model/arn:aws:bedrock:eu-west-1:1:application-inference-profile%2Fa1/converse-stream": true,

		"DELETE /v1/files/f": false, "POST /v1/files": false, "POST /v1/messages/batches": false, "GET /v1/files/models": false, "POST /": false,
		"POST /v1/threads/t/messages": false, "POST /v1/vector_stores/responses": false, "POST /v1/files/f/v1/messages": false,
		"POST /admin/v1/chat/completions": false, "POST /v1/files/f%2Fchat/completions": false, "GET /v1/models/a%2Fb": false,
		"POST /v1/./messages": false, "POST /v1/files/%2e%2e/messages": false, "GET /v1/models/..%5Cfiles": false,
		"POST /v1beta/tunedModels/m:transferOwnership": false, "POST /model/x%2Fagents%2Fa/converse": false,
		"POST /v1/responses?a=1;_method=DELETE": false, "POST /v1/responses?%24httpMethod=DELETE": false, "GET /v1/models/m?_method=DELETE": false,
		"POST /v1/responses X_HTTP_Method_Override": false, "POST /v1/responses X-Original-URL": false,
	} {
		for _, protocol := range []proxy.Protocol{"", proxy.ProtocolAnthropic} {
			story(t, request+" "+string(protocol), func(t *testing.T) {
				var sent string
				r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					sent = req.Header.Get("X-Api-Key")
					w.WriteHeader(http.StatusUnauthorized)
				}), func(o *proxy.Options) { o.Routes[0].Upstream.Key, o.Routes[0].Protocol = "held", protocol })
				words := append(strings.Fields(request), "X-Other")
				got := r.do(words[0], words[1], "{}", "X-Api-Key", "own", "Anthropic-Version", "1", words[2], "DELETE")
				// A route with a protocol may have the endpoint itself as its URL.
				equal(t, "lent", sent == "held", lent || protocol != "" && request == "POST /")
				if sent == "own" && got.request.Operation != "" {
					contains(t, "the failure", got.attempts[0].Failure.Message, "key_scope")
				}
			})
		}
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
