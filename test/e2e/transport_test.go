package e2e_test

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// rudeServer speaks just enough HTTP/2 to answer every request with one frame.
func rudeServer(t *testing.T, answer func(f *http2.Framer, stream uint32) error) (address string, arrivals func() []time.Time) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	var mu sync.Mutex
	var times []time.Time
	serve := func(conn net.Conn) {
		defer conn.Close()
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(conn, conn)
		for err := framer.WriteSettings(); err == nil; {
			var frame http2.Frame
			if frame, err = framer.ReadFrame(); err == nil && frame.Header().Type == http2.FrameHeaders {
				mu.Lock()
				times = append(times, time.Now())
				mu.Unlock()
				err = answer(framer, frame.Header().StreamID)
			}
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	return listener.Addr().String(), func() []time.Time {
		mu.Lock()
		defer mu.Unlock()
		return times
	}
}

// Left alone, net/http answers these by sending again at once, hundreds of times.
func TestNoLibrarySendsBehindTheBudget(t *testing.T) {
	t.Parallel()
	reset := func(code http2.ErrCode) func(*http2.Framer, uint32) error {
		return func(f *http2.Framer, stream uint32) error { return f.WriteRSTStream(stream, code) }
	}
	var all sync.WaitGroup
	for logged, answer := range map[string]func(*http2.Framer, uint32) error{
		"GOAWAY":         func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) },
		"PROTOCOL_ERROR": reset(http2.ErrCodeProtocol),
		"REFUSED_STREAM": reset(http2.ErrCodeRefusedStream),
	} {
		for method, body := range map[string]string{http.MethodPost: "{}", http.MethodGet: ""} {
			address, arrivals := rudeServer(t, answer)
			sidecar := binary.Serve(t, nil, "--upstream", "h2c://"+address)
			all.Go(func() {
				req, _ := http.NewRequestWithContext(t.Context(), method, sidecar.URL+"/v1/messages", strings.NewReader(body))
				resp, err := http.DefaultClient.Do(req)
				if err != nil {
					t.Error(err)
					return
				}
				defer resp.Body.Close()
				reply, _ := io.ReadAll(resp.Body)
				sent := arrivals()
				if resp.StatusCode != http.StatusBadGateway || len(sent) != 4 || !strings.Contains(string(reply), logged) {
					t.Errorf("%s, %s: %d sends, then %d %s", logged, method, len(sent), resp.StatusCode, reply)
					return
				}
				for i, least := range []time.Duration{500 * time.Millisecond, time.Second, 2 * time.Second} {
					if gap := sent[i+1].Sub(sent[i]); gap < least {
						t.Errorf("%s, %s: send %d came after %v", logged, method, i+2, gap)
					}
				}
			})
		}
	}
	all.Wait()
}

func askOnce(base string) (fakeagent.Answer, error) {
	protocol := fakeagent.Anthropic()
	resp, err := http.Post(base+protocol.Path, "application/json", strings.NewReader(protocol.Request("hi")))
	if err != nil {
		return fakeagent.Answer{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		return fakeagent.Answer{}, errors.Join(err, fmt.Errorf("%s: %s", resp.Status, body))
	}
	return protocol.Read(string(body))
}

func askHello(t *testing.T, base string) {
	t.Helper()
	if got, err := askOnce(base); err != nil || got.Text != "Hello world" || got.TextBlocks != 1 {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestAPooledConnectionThatDiedIsReplaced(t *testing.T) {
	t.Parallel()
	model := fm.Script(fm.Say("Hello world"), fm.Drop(), fm.Say("Hello world"))
	sidecar := binary.Serve(t, nil, "--upstream", "h2c://"+sidecartest.Upstream(t, model).Address())
	askHello(t, sidecar.URL)
	askHello(t, sidecar.URL)
	if sent := model.Requests(); sent[1].Peer != sent[0].Peer || sent[2].Peer == sent[1].Peer {
		t.Errorf("sent from %s, %s and %s; want the pooled connection twice, then a fresh one", sent[0].Peer, sent[1].Peer, sent[2].Peer)
	}
	sidecar.WaitLog("recovery=retry attempt=1/3")
}

func TestTLSThroughAProxyWithAPrivateCA(t *testing.T) {
	t.Parallel()
	model := fm.Script(fm.Say("Hello wor").Then(fm.Reset), fm.Say("Hello world"))
	secure := httptest.NewUnstartedServer(model)
	secure.EnableHTTP2, secure.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	secure.StartTLS()
	t.Cleanup(secure.Close)

	// Go never proxies a loopback address, so the upstream goes by the name in
	// the test certificate, which only this tunnel resolves.
	var tunnels atomic.Int64
	tunnel := sidecartest.Upstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		far, err := net.Dial("tcp", secure.Listener.Addr().String())
		if err != nil || r.Method != http.MethodConnect {
			panic(http.ErrAbortHandler)
		}
		defer far.Close()
		tunnels.Add(1)
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}))

	dir := t.TempDir()
	ca, config := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "sidecar.yaml")
	for file, content := range map[string]string{
		ca: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})),
		config: "routes:\n" +
			"  - {name: trusted, url: 'https://example.com', ca_file: '" + ca + "'}\n" +
			"  - {name: untrusted, url: '" + secure.URL + "'}\n",
	} {
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	sidecar := binary.Serve(t, []string{"HTTPS_PROXY=" + tunnel.URL}, "--config", config)

	askHello(t, sidecar.URL+"/trusted")
	if version := model.Requests()[1].HTTPVersion; version != 2 || tunnels.Load() != 2 {
		t.Errorf("HTTP/%d through %d tunnels, want HTTP/2 through 2", version, tunnels.Load())
	}
	sidecar.WaitLog("RST_STREAM INTERNAL_ERROR")

	if _, err := askOnce(sidecar.URL + "/untrusted"); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("an unknown CA gave %v", err)
	}
	sidecar.WaitLog("reason=not_recoverable attempt=0/3")
}
