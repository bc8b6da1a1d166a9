//go:build interop

package agents_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"
)

// certificate returns one for 127.0.0.1, and its issuer's as PEM. Codex refuses httptest's, which is its own issuer.
func certificate(t *testing.T) (tls.Certificate, string) {
	public, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: "issuer"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	root, err := x509.CreateCertificate(rand.Reader, issuer, issuer, public, key)
	check(t, err)
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: "server"}, NotBefore: issuer.NotBefore, NotAfter: issuer.NotAfter, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}, issuer, public, key)
	check(t, err)
	return tls.Certificate{Certificate: [][]byte{leaf}, PrivateKey: key}, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root}))
}

func TestCodexKeepsItsWorkspacesRegion(t *testing.T) {
	slow(t)
	t.Parallel()
	b := newBench(t)
	cert, issuer := certificate(t)
	serve := func(h http.HandlerFunc) string {
		server := httptest.NewUnstartedServer(h)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
		server.StartTLS()
		t.Cleanup(server.Close)
		return server.URL
	}
	model, _ := url.Parse(b.server.url)
	forward := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(model) }}
	regional := serve(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method != http.MethodPost:
			w.WriteHeader(http.StatusUpgradeRequired) // to a WebSocket
		case r.Header.Get("X-OpenAI-Account-Routing-Override") != "us":
			w.WriteHeader(http.StatusBadRequest)
		default:
			forward.ServeHTTP(w, r)
		}
	})
	backend := serve(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/accounts/check"):
			fmt.Fprintf(w, `{"accounts":[{"id":"a","workspace_backend_origin":%q,"account_routing_override":"us"}]}`, regional)
		case strings.HasSuffix(r.URL.Path, "/config/bundle"):
			fmt.Fprint(w, "{}")
		case strings.HasSuffix(r.URL.Path, "/responses"):
			b.strays.Add(1)
			fallthrough
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})

	claims := `{"exp":4102444800,"email":"a@example.com","https://api.openai.com/auth":{"chatgpt_plan_type":"enterprise","chatgpt_account_id":"a","chatgpt_user_id":"u"}}`
	token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".unsigned"
	b.compare(way{
		agent: "codex", env: []string{"CODEX_API_KEY=", "SSL_CERT_FILE=" + b.home + "/issuer.pem", "HTTPS_PROXY={proxy}", "NO_PROXY=127.0.0.1"},
		files: files{
			"~/issuer.pem":         issuer,
			"~/.codex/config.toml": fmt.Sprintf("chatgpt_base_url = '%s/backend-api'\nopenai_base_url = '%[1]s/backend-api/codex'\nfeatures.enable_request_compression = false", backend),
			"~/.codex/auth.json": fmt.Sprintf(`{"auth_mode":"chatgpt","tokens":{"id_token":%q,"access_token":%[1]q,"refresh_token":"r","account_id":"a"},"last_refresh":%q}`,
				token, time.Now().UTC().Format(time.RFC3339)),
		},
	})
}
