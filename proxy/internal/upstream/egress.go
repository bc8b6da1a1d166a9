package upstream

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
)

// egressRefusal names the proxy that turned a request away. Left to net/http,
// the error would be a bare "Forbidden", which reads like the upstream's.
func egressRefusal(proxy *url.URL, host string, status int) error {
	return fmt.Errorf("the egress proxy %s refused the connection to %s with %d %s; see HTTPS_PROXY and NO_PROXY",
		proxy.Host, host, status, http.StatusText(status))
}

func checkTunnel(_ context.Context, proxy *url.URL, req *http.Request, res *http.Response) error {
	if res.StatusCode == http.StatusOK {
		return nil
	}
	return egressRefusal(proxy, req.Host, res.StatusCode)
}

// checkForwarded is checkTunnel for plain HTTP, where only a 407 is surely the proxy's own.
func (s *Server) checkForwarded(req *http.Request, res *http.Response) error {
	if res.StatusCode != http.StatusProxyAuthRequired || s.transport.Proxy == nil {
		return nil
	}
	if proxy, _ := s.transport.Proxy(req); proxy != nil {
		return egressRefusal(proxy, s.Host(), res.StatusCode)
	}
	return nil
}
