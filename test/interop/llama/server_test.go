//go:build interop

// Package llama tries the sidecar on a real server and model. Start it with ./run.
package llama

import (
	"flag"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/sidecartest"
)

var (
	serverPath = flag.String("server", "", "path of llama-server")
	modelPath  = flag.String("model", "", "path of a GGUF model")
	threads    = flag.Int("threads", 1, "threads of the server")

	binary sidecartest.Binary
)

func TestMain(m *testing.M) { os.Exit(sidecartest.Main(m, &binary)) }

// server is a llama-server that keeps its port when it is started again.
type server struct {
	t    *testing.T
	port string
	cmd  *exec.Cmd
}

func newServer(t *testing.T) *server {
	t.Helper()
	if *serverPath == "" || *modelPath == "" {
		t.Fatal("-server and -model are not set; use test/interop/llama/run")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &server{t: t, port: strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)}
	listener.Close()
	s.start()
	return s
}

func (s *server) url() string { return "http://127.0.0.1:" + s.port }

// start returns once the model is loaded.
func (s *server) start() {
	s.t.Helper()
	home := s.t.TempDir()
	log, err := os.Create(filepath.Join(home, "log"))
	if err != nil {
		s.t.Fatal(err)
	}
	defer log.Close()
	n := strconv.Itoa(*threads)
	s.cmd = exec.Command(*serverPath, "--model", *modelPath, "--port", s.port, "--threads", n, "--parallel", "4", "--ctx-size", "4096",
		"--cache-ram", "256", "--jinja", "--chat-template-file", "chat.jinja", "--no-webui")
	s.cmd.Env = []string{"HOME=" + home, "MKL_NUM_THREADS=" + n}
	s.cmd.Stdout, s.cmd.Stderr = log, log
	if err := s.cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(s.kill)
	for deadline := time.Now().Add(2 * sidecartest.Patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if res, err := http.Get(s.url() + "/health"); err == nil {
			if res.Body.Close(); res.StatusCode == http.StatusOK {
				return
			}
		}
	}
	out, _ := os.ReadFile(log.Name())
	s.t.Fatalf("llama-server did not start:\n%s", out)
}

func (s *server) kill() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}
