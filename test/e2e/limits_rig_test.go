//go:build linux

package e2e_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/prometheus/procfs"

	"agent-sidecar/internal/config"
	"agent-sidecar/internal/status"
	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

const (
	mib = 1 << 20
	// containerMemory is a size at which the limits of one request still have their defaults.
	containerMemory = 256 * mib
	healthyHeader   = "X-Test-Healthy"
)

// capped is a sidecar with the settings that it gives itself in a container of
// containerMemory. Tests cannot make a cgroup, so its peak is checked at the end.
type capped struct {
	*sidecartest.Sidecar
	t      *testing.T
	client *http.Client
	sends  atomic.Int64 // but those of serves
}

// serveCapped starts a sidecar in front of an upstream that misbehaves.
func serveCapped(t *testing.T, upstream http.Handler, args ...string) *capped {
	t.Helper()
	c := &capped{t: t, client: &http.Client{Transport: &http.Transport{DisableCompression: true}, Timeout: sidecartest.Patience}}
	healthy := fakemodel.Script(fakemodel.Say("Still here."))
	server := sidecartest.Upstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(healthyHeader) != "" {
			healthy.ServeHTTP(w, r)
			return
		}
		c.sends.Add(1)
		upstream.ServeHTTP(w, r)
	}))
	fitted := config.Default()
	fitted.FitMemory(containerMemory)
	c.Sidecar = binary.Serve(t, []string{"GOMEMLIMIT=" + strconv.FormatInt(config.HeapLimit(containerMemory), 10)},
		append([]string{"--upstream", server.URL, "--max-buffered-bytes", strconv.FormatInt(fitted.Proxy.MaxBufferedBytes, 10)}, args...)...)
	t.Cleanup(func() {
		c.client.CloseIdleConnections()
		c.drains()
		c.serves()
		c.fits()
	})
	return c
}

// received is an answer as far as it came.
type received struct {
	status int
	size   int64
	tail   string // its last few KiB
	err    error
	took   time.Duration // until its status came
}

func (r *received) Write(p []byte) (int, error) {
	const keep = 4 << 10
	r.tail += string(p[max(len(p)-keep, 0):])
	r.tail, r.size = r.tail[max(len(r.tail)-keep, 0):], r.size+int64(len(p))
	return len(p), nil
}

func (r received) String() string {
	return fmt.Sprintf("status %d, %d bytes that end in %q, error %v", r.status, r.size, r.tail[max(len(r.tail)-300, 0):], r.err)
}

// request returns a POST with the given headers, as names and values.
func (c *capped) request(path string, body io.Reader, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(context.Background(), http.MethodPost, c.URL+path, body)
	if err != nil {
		panic(err)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return req
}

func (c *capped) question(header ...string) *http.Request {
	p := fakeagent.Anthropic()
	return c.request(p.Path, strings.NewReader(p.Request("Go on.")), header...)
}

func (c *capped) do(req *http.Request) (got received) {
	began := time.Now()
	resp, err := c.client.Do(req)
	if err != nil {
		return received{err: err}
	}
	defer resp.Body.Close()
	got.status, got.took = resp.StatusCode, time.Since(began)
	_, got.err = io.Copy(&got, resp.Body)
	return got
}

// refuses checks for an error, under the given status, that names one of the limits.
// An answer that took over 2 s to reach its limit has had its 200 passed on, and has the error in its stream.
func (c *capped) refuses(got received, status int, limits ...string) {
	c.t.Helper()
	inStream := status == http.StatusBadGateway && got.status == http.StatusOK && got.took >= 2*time.Second
	for _, limit := range limits {
		if got.err == nil && (got.status == status || inStream || limit == "max_buffered_bytes") && strings.Contains(got.tail, `"error"`) && strings.Contains(got.tail, limit) {
			return
		}
	}
	c.t.Errorf("want %d and an error that names one of %q, got %v", status, limits, got)
}

func (c *capped) sent(want int64) {
	c.t.Helper()
	if got := c.sends.Load(); got != want {
		c.t.Errorf("the upstream got %d requests, want %d", got, want)
	}
}

func (c *capped) serves() {
	c.t.Helper()
	got := c.do(c.question(healthyHeader, "yes"))
	if answer, err := fakeagent.Anthropic().Read(got.tail); err != nil || answer.Text != "Still here." {
		c.t.Errorf("an ordinary request got %v", got)
	}
}

// waitStatus returns once /status shows something.
func (c *capped) waitStatus(what string, shows func(status.Document) bool) {
	c.t.Helper()
	for deadline := time.Now().Add(sidecartest.Patience); ; time.Sleep(10 * time.Millisecond) {
		var doc status.Document
		_, body := c.Admin("/status")
		err := json.Unmarshal([]byte(body), &doc)
		if err == nil && shows(doc) {
			return
		}
		if err != nil || time.Now().After(deadline) {
			c.t.Fatalf("/status never showed %s: %s", what, body)
		}
	}
}

func (c *capped) drains() {
	c.t.Helper()
	c.waitStatus("that all was freed", func(doc status.Document) bool { return doc.Proxy.BufferedBytes == 0 && len(doc.Proxy.Requests) == 0 })
}

func (c *capped) fits() {
	c.t.Helper()
	proc, err := procfs.NewProc(c.Process.Pid)
	if err != nil {
		c.t.Fatal(err)
	}
	memory, err := proc.NewStatus()
	c.t.Logf("peak memory: %d MiB", memory.VmHWM/mib)
	if err != nil || memory.VmHWM == 0 || memory.VmHWM > containerMemory {
		c.t.Errorf("want a peak of at most %d MiB (%v)", containerMemory/mib, err)
	}
}

// atOnce runs n copies of a function together.
func atOnce(n int, f func()) {
	var all sync.WaitGroup
	for range n {
		all.Go(f)
	}
	all.Wait()
}

// endless reads as its head and then its unit, over and over. So a test of it
// ends only if the sidecar stops reading.
type endless struct {
	head, unit []byte
}

// newEndless compresses each part by itself, which both codings allow.
func newEndless(coding, head, unit string) endless {
	unit = strings.Repeat(unit, max(mib/len(unit), 1))
	return endless{compressed(coding, head), compressed(coding, unit)}
}

func (e *endless) Read(p []byte) (int, error) {
	if len(e.head) == 0 {
		e.head = e.unit
	}
	n := copy(p, e.head)
	e.head = e.head[n:]
	return n, nil
}

// answer serves the bytes as a response.
func (e endless) answer(status int, contentType, coding string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Content-Encoding", coding)
		w.WriteHeader(status)
		own := e
		_, _ = io.Copy(w, &own)
	}
}

func compressed(coding, text string) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	switch coding {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "zstd": // with the largest window that HTTP allows, which the decoder must set aside
		w, _ = zstd.NewWriter(&out, zstd.WithWindowSize(8*mib), zstd.WithEncoderConcurrency(1))
	default:
		return []byte(text)
	}
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.Bytes()
}
