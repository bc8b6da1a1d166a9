package upstream

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

func TestARefusalNamesTheEgressProxy(t *testing.T) {
	for scheme, status := range map[string]int{"https": http.StatusForbidden, "http": http.StatusProxyAuthRequired} {
		egress := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		defer egress.Close()
		address := egress.Listener.Addr().String()
		s := New(&url.URL{Scheme: scheme, Host: "models.test"}, nil, nil)
		s.transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: address, User: url.UserPassword("me", "hunter2")})
		for _, fresh := range []bool{false, true} {
			_, err := s.Send(t.Context(), Request{Method: http.MethodGet, Path: "/", Header: http.Header{}}, fresh) //nolint:bodyclose // there is none
			if err == nil {
				t.Fatalf("%s: the refusal passed for the upstream's answer", scheme)
			}
			if got := Classify(err).Message; !strings.Contains(got, "proxy "+address+" refused the connection to models.test") || strings.Contains(got, "hunter2") {
				t.Errorf("%s: %s", scheme, got)
			}
		}
	}
}
