package export

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// A destination is where and how one signal is sent.
type destination struct {
	url              string
	header           http.Header
	client           *http.Client
	grpc, json, gzip bool
}

// destinationOf reads a signal's OTEL_EXPORTER_OTLP_* variables. It returns nil if
// the signal is off, and an error beside a destination if only a part is unusable.
func destinationOf(s Signal) (*destination, error) {
	endpointKey, endpoint := otlpSetting(s, "ENDPOINT")
	wanted, unknown := isWanted(s, endpoint != "")
	if !wanted {
		return nil, unknown
	}
	d := new(destination)
	switch key, protocol := otlpSetting(s, "PROTOCOL"); strings.ToLower(protocol) {
	case "", "http/protobuf":
	case "http/json":
		d.json = true
	case "grpc":
		d.grpc = true
	default:
		return nil, fmt.Errorf("%s is %q; use http/protobuf or grpc", key, protocol)
	}
	u, err := url.Parse(cmp.Or(endpoint, localCollector(d.grpc)))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, fmt.Errorf("%s must be a URL that starts with http:// or https://, such as http://collector:4318", endpointKey)
	}
	if _, insecure := otlpSetting(s, "INSECURE"); endpoint == "" && strings.EqualFold(insecure, "true") {
		u.Scheme = "http"
	}
	if u.User, u.RawQuery, u.Path = nil, "", cmp.Or(u.Path, "/"); d.grpc {
		u.Path = grpcMethod(s)
	} else if endpointKey == otlpPrefix+"ENDPOINT" {
		u = u.JoinPath("v1", string(s))
	}
	if d.client, err = newClient(s, d.grpc, u.Scheme == "https"); err != nil {
		return nil, err
	}
	_, compression := otlpSetting(s, "COMPRESSION")
	d.url, d.gzip = u.String(), compression == "gzip"
	d.header, err = headersOf(s)
	return d, errors.Join(unknown, err)
}

func localCollector(grpc bool) string {
	if grpc {
		return "https://localhost:4317"
	}
	return "https://localhost:4318"
}

func headersOf(s Signal) (header http.Header, bad error) {
	key, pairs := otlpSetting(s, "HEADERS")
	header = http.Header{}
	for pair := range strings.FieldsFuncSeq(pairs, func(r rune) bool { return r == ',' }) {
		name, escaped, ok := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		if name = strings.TrimSpace(name); ok && err == nil && httpguts.ValidHeaderFieldName(name) {
			header.Set(name, value)
		} else {
			bad = fmt.Errorf("%s must be NAME=VALUE pairs, separated by commas", key) // not quoted: it holds a token
		}
	}
	return header, bad
}

func newClient(s Signal, grpc, secure bool) (*http.Client, error) {
	config := new(tls.Config)
	if key, file := otlpSetting(s, "CERTIFICATE"); file != "" {
		pem, err := os.ReadFile(file)
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s: %w", key, cmp.Or(err, errors.New("the file has no PEM certificate")))
		}
	}
	if key, file := otlpSetting(s, "CLIENT_CERTIFICATE"); file != "" {
		_, keyFile := otlpSetting(s, "CLIENT_KEY")
		own, err := tls.LoadX509KeyPair(file, keyFile)
		if err != nil {
			return nil, fmt.Errorf("%s and its key: %w", key, err)
		}
		config.Certificates = []tls.Certificate{own}
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, ForceAttemptHTTP2: true, IdleConnTimeout: 90 * time.Second}
	client := &http.Client{Transport: transport, Timeout: exportTimeout}
	_, timeout := otlpSetting(s, "TIMEOUT")
	if ms, err := strconv.Atoi(timeout); err == nil && ms > 0 {
		client.Timeout = time.Duration(ms) * time.Millisecond
	}
	if grpc {
		// A connection that has died in silence would take every later call.
		transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 5 * time.Minute}
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP2(true)
		transport.Protocols.SetUnencryptedHTTP2(true)
		if client.Transport = (overGRPC{transport}); !secure {
			transport.Proxy = nil
		}
	}
	return client, nil
}
