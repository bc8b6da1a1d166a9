// Package sidecartest builds the real binary and runs it for a test.
package sidecartest

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/fakemodel"
)

// Patience is how long a test waits for what should come at once, on a machine that may be very busy.
const Patience = 60 * time.Second

// Binary is the path of a built sidecar.
type Binary string

// Build compiles the sidecar into dir. It must be called from inside the repository.
func Build(dir string, flags ...string) (Binary, error) {
	path := filepath.Join(dir, "sidecar")
	root, err := Root()
	if err != nil {
		return "", err
	}
	if out, err := exec.Command("go", slices.Concat([]string{"build", "-C", root}, flags, []string{"-o", path, "./cmd/sidecar"})...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the sidecar: %w\n%s", err, out)
	}
	return Binary(path), nil
}

// Main is the body of a TestMain: it builds the binary, runs the tests and returns their exit code.
func Main(m *testing.M, binary *Binary) int {
	race := flag.Bool("race-sidecar", false, "build the sidecar under test with the race detector")
	flag.Parse()
	// Under nohup or a script's &, every child would inherit the ignoring, and take itself for a detached job.
	for _, number := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(number) {
			signal.Notify(make(chan os.Signal, 1), number)
		}
	}
	dir, err := os.MkdirTemp("", "sidecartest")
	if err == nil {
		defer os.RemoveAll(dir)
		*binary, err = Build(dir, fmt.Sprint("-race=", *race))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.Run()
}

// Command returns a command with a fresh home and no variables but PATH and
// env, so that nothing in the developer's shell can point it at a real service.
func (b Binary) Command(t testing.TB, env []string, args ...string) *exec.Cmd {
	t.Helper()
	DependOnSources()
	cmd := exec.Command(string(b), args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true", "GORACE=halt_on_error=1 atexit_sleep_ms=0"}, env...)
	return cmd
}

// Sidecar is a running `sidecar serve`.
type Sidecar struct {
	URL, AdminURL string
	Process       *os.Process

	t      testing.TB
	log    syncBuffer
	exited chan struct{}
	code   int
}

// Serve starts `sidecar serve` on free ports, with JSON logs, and returns once
// it listens. Args must name an upstream, or a file with routes. It is killed when the test ends.
func (b Binary) Serve(t testing.TB, env []string, args ...string) *Sidecar {
	t.Helper()
	if !slices.Contains(args, "--upstream") && !slices.Contains(args, "--config") {
		t.Fatal("without --upstream or --config the sidecar would have routes to real providers")
	}
	s := &Sidecar{t: t, exited: make(chan struct{})}
	cmd := b.Command(t, env, append([]string{"serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--log-format", "json"}, args...)...)
	cmd.Stdout, cmd.Stderr = &s.log, &s.log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	s.Process = cmd.Process
	go func() {
		_ = cmd.Wait()
		s.code = cmd.ProcessState.ExitCode()
		close(s.exited)
	}()
	t.Cleanup(func() {
		s.Kill()
		if t.Failed() {
			t.Logf("the sidecar's log:\n%s", s.Log())
		}
	})

	var bound struct {
		Listen string `json:"listen"`
		Admin  string `json:"admin_listen"`
	}
	if err := json.Unmarshal([]byte(s.WaitLog("admin_listen")), &bound); err != nil {
		t.Fatal(err)
	}
	s.URL, s.AdminURL = "http://"+bound.Listen, "http://"+bound.Admin
	return s
}

// ServeRoute starts a sidecar with the model under /NAME, over HTTP/2, as the default routes have the providers.
func (b Binary) ServeRoute(t testing.TB, name string, model http.Handler) *Sidecar {
	t.Helper()
	file := filepath.Join(t.TempDir(), "sidecar.yaml")
	routes := "routes:\n  - name: " + name + "\n    url: h2c://" + Upstream(t, model).Address() + "\n"
	if err := os.WriteFile(file, []byte(routes), 0o600); err != nil {
		t.Fatal(err)
	}
	return b.Serve(t, nil, "--config", file)
}

// Log returns all that the sidecar has written.
func (s *Sidecar) Log() string { return s.log.String() }

// TakeLog returns the whole lines that the sidecar has written, and forgets them.
func (s *Sidecar) TakeLog() string {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	return string(s.log.buf.Next(bytes.LastIndexByte(s.log.buf.Bytes(), '\n') + 1))
}

// WaitLog returns the first line of the log that holds the text, once there is one.
func (s *Sidecar) WaitLog(text string) string {
	s.t.Helper()
	var found string
	s.until("a log line with "+text, func() bool {
		for line := range strings.Lines(s.Log()) {
			if strings.Contains(line, text) && strings.HasSuffix(line, "\n") {
				found = line
				return true
			}
		}
		return false
	})
	return found
}

// WaitReady returns once /readyz passes.
func (s *Sidecar) WaitReady() {
	s.t.Helper()
	s.until("readiness", func() bool {
		status, _ := s.Admin("/readyz")
		return status == http.StatusOK
	})
}

func (s *Sidecar) until(what string, done func() bool) {
	s.t.Helper()
	for deadline := time.After(Patience); !done(); {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-deadline:
			s.t.Fatalf("gave up waiting for %s", what)
		case <-s.exited:
			if !done() {
				s.t.Fatalf("the sidecar exited with %d before %s", s.code, what)
			}
		}
	}
}

// Admin gets a path of the admin port. The status is 0 if there was no answer.
func (s *Sidecar) Admin(path string) (status int, body string) {
	resp, err := http.Get(s.AdminURL + path)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	content, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(content)
}

// Stop sends SIGTERM, and returns the exit code.
func (s *Sidecar) Stop() int {
	s.t.Helper()
	_ = s.Process.Signal(syscall.SIGTERM)
	return s.Wait()
}

// Wait returns the exit code.
func (s *Sidecar) Wait() int {
	s.t.Helper()
	select {
	case <-s.exited:
	case <-time.After(Patience):
		s.t.Fatal("the sidecar did not exit")
	}
	return s.code
}

// Kill sends SIGKILL, and waits.
func (s *Sidecar) Kill() {
	_ = s.Process.Kill()
	<-s.exited
}

// Upstream serves a handler on loopback until the test ends.
func Upstream(t testing.TB, h http.Handler) *fakemodel.Server {
	t.Helper()
	server, err := fakemodel.Serve(h)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server
}

type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
