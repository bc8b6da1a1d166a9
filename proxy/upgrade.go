package proxy

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"

	"golang.org/x/net/http/httpguts"

	"agent-sidecar/proxy/internal/upstream"
)

func isWebSocket(req *http.Request) bool {
	return httpguts.HeaderValuesContainsToken(req.Header["Upgrade"], "websocket")
}

// upgrade answers a WebSocket handshake. On a model's path it would bypass
// recovery, and 426 is what makes clients fall back to HTTP at once.
func (r *relay) upgrade(w http.ResponseWriter, req *http.Request) {
	defer r.cancel(nil)
	reply := func(status int, message string) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, r.dialect.ErrorBody(status, "agent-sidecar: "+message))
	}
	if _, op := r.proxy.recognise(r.route.Protocol, http.MethodPost, r.original.Path, r.original.Query); op != "" {
		reply(http.StatusUpgradeRequired, "model calls are relayed over HTTP, not WebSocket")
		return
	}

	t := r.route.targets[0]
	r.original.Header.Set("Connection", "Upgrade")
	r.original.Header.Set("Upgrade", "websocket")
	out, _, err := r.route.address(r.original, t, r.dialect.KeyHeader)
	if err != nil {
		reply(http.StatusInternalServerError, err.Error())
		return
	}
	defer context.AfterFunc(r.proxy.closing, func() { r.cancel(nil) })()
	(&httputil.ReverseProxy{
		Transport: t.server.Transport(),
		ErrorLog:  log.New(io.Discard, "", 0),
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.Out.URL, pr.Out.Host, pr.Out.Header = t.server.URL(out), "", out.Header
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			reply(http.StatusBadGateway, upstream.Classify(err).Message)
		},
	}).ServeHTTP(w, req.WithContext(r.ctx))
}
