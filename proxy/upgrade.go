package proxy

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"time"

	"golang.org/x/net/http/httpguts"

	"agent-sidecar/internal/agents"
	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

func isWebSocket(req *http.Request) bool {
	return httpguts.HeaderValuesContainsToken(req.Header["Upgrade"], "websocket")
}

// upgrade passes a WebSocket through. On a model's path that bypasses recovery, steps and
// usage, so a client that would fall back to HTTP gets the 426 which makes it do so.
func (p *Proxy) upgrade(w http.ResponseWriter, req *http.Request, in *inbound) {
	reply := func(status int, message string) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, in.dialect.ErrorBody(status, "agent-sidecar: "+message))
	}
	asPost := in.original
	asPost.Method = http.MethodPost
	d, op := p.dialects.recognise(in.route.Protocol, asPost)
	if p.opts.RefuseUncounted && (op != "" || billedPath.MatchString(asPost.Path)) {
		reply(http.StatusUpgradeRequired, "model calls over WebSocket cannot be counted, so they are refused while a run limit is set; use HTTP")
		return
	}
	if op != "" {
		if agents.Recognise(req.Header).FallsBackFromWebSocket {
			reply(http.StatusUpgradeRequired, "model calls are relayed over HTTP, not WebSocket")
			return
		}
		in.record.Protocol, in.record.WebSocket, in.record.Side = Protocol(d.Name), true, true
		if !disguised(req) {
			in.record.Key, in.record.Path = "", ""
		}
	}
	result := Result{Outcome: OutcomeComplete}
	fail := func(status int, f recovery.Failure) {
		result = Result{Outcome: OutcomeFailed, Status: status, Failure: &f}
		reply(status, f.Message)
	}
	if in.record.WebSocket || in.record.Key != "" {
		recorder := p.opts.begin(in.record)
		defer func() {
			result.End = time.Now()
			recorder.Ended(result)
		}()
	}

	t := in.route.targets[0]
	in.original.Header.Set("Connection", "Upgrade")
	in.original.Header.Set("Upgrade", "websocket")
	out, _, err := in.address(in.original, t)
	if err != nil {
		fail(http.StatusInternalServerError, recovery.Failure{Cause: recovery.CauseConfig, Message: err.Error()})
		return
	}
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	defer context.AfterFunc(p.closing, cancel)()
	(&httputil.ReverseProxy{
		Transport: t.server.Transport(),
		ErrorLog:  log.New(io.Discard, "", 0),
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.Out.URL, pr.Out.Host, pr.Out.Header = t.server.URL(out), "", out.Header
		},
		ModifyResponse: func(resp *http.Response) error {
			if result.Status = resp.StatusCode; resp.StatusCode != http.StatusSwitchingProtocols {
				f := recovery.FromStatus(resp.StatusCode)
				f.Message = answered(resp.StatusCode) + " to a WebSocket's handshake"
				result.Outcome, result.Failure = OutcomeFailed, &f
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			fail(http.StatusBadGateway, upstream.Classify(err))
		},
	}).ServeHTTP(w, req.WithContext(ctx))
}
