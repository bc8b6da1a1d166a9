//go:build interop

package viewers_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/testkit/sidecartest"
)

// A phoenix is a real viewer of traces, with an empty database.
type phoenix struct {
	t         *testing.T
	url, grpc string
}

func startPhoenix(t *testing.T) *phoenix {
	dir, address, grpc := t.TempDir(), sidecartest.FreeAddress(t), sidecartest.FreeAddress(t)
	port := func(address string) string { _, port, _ := net.SplitHostPort(address); return port }
	log, err := os.Create(filepath.Join(dir, "log"))
	check(t, err)
	defer log.Close()
	server := exec.Command(filepath.Join(venv("phoenix"), "bin", "phoenix"), "serve")
	server.Dir, server.Stdout, server.Stderr, server.SysProcAttr = dir, log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	server.Env = []string{
		"HOME=" + dir, "TMPDIR=" + dir, "PHOENIX_TELEMETRY_ENABLED=false", "PHOENIX_ALLOW_EXTERNAL_RESOURCES=false",
		"PHOENIX_HOST=127.0.0.1", "PHOENIX_PORT=" + port(address), "PHOENIX_GRPC_PORT=" + port(grpc),
	}
	check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	p := &phoenix{t: t, url: "http://" + address, grpc: "http://" + grpc}
	// Its first start compiles all of its Python.
	for deadline := time.Now().Add(10 * time.Minute); !p.get("/v1/projects").Get("data").Exists(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			said, _ := os.ReadFile(log.Name())
			t.Fatalf("Phoenix has not started:\n%s", said)
		}
	}
	return p
}

// get returns nothing if the server does not answer.
func (p *phoenix) get(path string) gjson.Result {
	resp, err := http.Get(p.url + path)
	if err != nil {
		return gjson.Result{}
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return gjson.ParseBytes(body)
}

// spans returns those that have an attribute, given as KEY:VALUE, or for "" all.
func (p *phoenix) spans(attribute string) []gjson.Result {
	query := url.Values{"limit": {"1000"}}
	if attribute != "" {
		query.Set("attribute", attribute)
	}
	return p.get("/v1/projects/default/spans?" + query.Encode()).Get("data").Array()
}

// trace asks for some fields of a trace, in GraphQL.
func (p *phoenix) trace(id, fields string) gjson.Result {
	query, _ := json.Marshal(map[string]string{"query": `{getTraceByOtelId(traceId:"` + id + `"){` + fields + `}}`})
	resp, err := http.Post(p.url+"/graphql", "application/json", bytes.NewReader(query))
	check(p.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if check(p.t, err); gjson.GetBytes(body, "errors").Exists() {
		p.t.Fatalf("Phoenix answers %s", body)
	}
	return gjson.GetBytes(body, "data.getTraceByOtelId")
}
