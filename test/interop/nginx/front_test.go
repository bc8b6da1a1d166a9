//go:build interop

package nginx_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/sidecartest"
)

// The listen line is in the form that every nginx since 1.9.5 takes.
const nginxConfig = `daemon off;
worker_processes 1;
pid nginx.pid;
error_log error.log notice;
%s
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	ssl_certificate server.pem;
	ssl_certificate_key server.key;
	server {
		listen %s ssl http2;
		%s
		location / {
			proxy_pass %s;
			proxy_http_version 1.1;
			proxy_buffering off;
			proxy_set_header X-Front-Protocol $server_protocol;
			proxy_set_header X-Front-Worker $pid;
		}
	}
}
`

// front is an nginx that ends TLS and HTTP/2 for a model.
type front struct {
	t            *testing.T
	dir, address string
	cmd          *exec.Cmd
}

// directives are added to nginx's main and server contexts.
type directives struct{ main, server string }

func startFront(t *testing.T, model string, extra directives) *front {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	f := &front{t: t, dir: t.TempDir(), address: free.Addr().String()}
	must(t, free.Close())
	writeCertificates(t, f.dir)
	must(t, os.WriteFile(filepath.Join(f.dir, "nginx.conf"), fmt.Appendf(nil, nginxConfig, extra.main, f.address, extra.server, model), 0o600))
	t.Cleanup(func() {
		f.kill()
		if t.Failed() {
			t.Logf("nginx's log:\n%s", f.log())
		}
	})
	f.start()
	return f
}

func (f *front) url() string    { return "https://" + f.address }
func (f *front) caFile() string { return filepath.Join(f.dir, "ca.pem") }

func (f *front) log() string {
	log, _ := os.ReadFile(filepath.Join(f.dir, "error.log"))
	return string(log)
}

// start returns once nginx listens.
func (f *front) start() {
	f.t.Helper()
	cmd := exec.Command("nginx", "-p", f.dir, "-e", "error.log", "-c", "nginx.conf")
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	must(f.t, cmd.Start())
	f.cmd = cmd
	waitUntil(f.t, "nginx listens", f.listens)
}

func (f *front) listens() bool {
	conn, err := net.Dial("tcp", f.address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// reload returns once the old worker has been told to finish, which is when it sends GOAWAY.
func (f *front) reload() {
	f.t.Helper()
	const notice = "gracefully shutting down"
	before := strings.Count(f.log(), notice)
	must(f.t, f.cmd.Process.Signal(syscall.SIGHUP))
	waitUntil(f.t, "nginx has reloaded", func() bool { return strings.Count(f.log(), notice) > before })
}

// kill ends the master and its workers with SIGKILL.
func (f *front) kill() {
	f.t.Helper()
	if f.cmd != nil {
		_ = syscall.Kill(-f.cmd.Process.Pid, syscall.SIGKILL)
		_ = f.cmd.Wait()
		f.cmd = nil
		waitUntil(f.t, "nginx's workers are gone", func() bool { return !f.listens() })
	}
}

// writeCertificates makes a private CA, and a certificate of its for 127.0.0.1.
func writeCertificates(t *testing.T, dir string) {
	t.Helper()
	save := func(name, kind string, der []byte, err error) {
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	}
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	from, until := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Test CA"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	server := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Test model"}, NotBefore: from, NotAfter: until,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	save("ca.pem", "CERTIFICATE", der, err)
	der, err = x509.CreateCertificate(rand.Reader, server, ca, key.Public(), caKey)
	save("server.pem", "CERTIFICATE", der, err)
	der, err = x509.MarshalPKCS8PrivateKey(key)
	save("server.key", "PRIVATE KEY", der, err)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func waitUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(sidecartest.Patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
