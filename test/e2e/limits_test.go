//go:build linux

package e2e_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-sidecar/internal/status"
	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// Every test here ends by checking that the sidecar freed what it held, still
// serves, and stayed within its container's memory: see serveCapped.

const (
	messagesPath = "/v1/messages"
	requestHead  = `{"model":"claude-opus-5","stream":true,"messages":[{"role":"user","content":"`
	answerHead   = "event: message_start\ndata: " + `{"type":"message_start","message":{"id":"msg_1","usage":{"input_tokens":1}}}` + "\n\n"
	textHead     = "event: content_block_start\ndata: " + `{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}` + "\n\n"
	toolHead     = "event: content_block_start\ndata: " + `{"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"call_1","name":"write"}}` + "\n\n"
)

func blockDelta(kind, field string, size int) string {
	return "event: content_block_delta\ndata: " +
		fmt.Sprintf(`{"type":"content_block_delta","index":0,"delta":{"type":"%s_delta","%s":"%s"}}`, kind, field, strings.Repeat("a", size)) + "\n\n"
}

// inEachCoding runs a test on plain bytes, and on each kind of bomb.
func inEachCoding(t *testing.T, test func(t *testing.T, coding string)) {
	for _, coding := range []string{"identity", "gzip", "zstd"} {
		t.Run(coding, func(t *testing.T) {
			t.Parallel()
			test(t, coding)
		})
	}
}

// begin sends the start of a request, and leaves the connection open until the test ends.
func (c *capped) begin(format string, args ...any) net.Conn {
	c.t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(c.URL, "http://"))
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(sidecartest.Patience / 2))
	if _, err := fmt.Fprintf(conn, format, args...); err != nil {
		c.t.Fatal(err)
	}
	return conn
}

// announce sends the headers of a request, and none of its body.
func (c *capped) announce(path string, length int) net.Conn {
	c.t.Helper()
	return c.begin("POST %s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n", path, length)
}

func receive(conn net.Conn) (got received) {
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return received{err: err}
	}
	defer resp.Body.Close()
	got.status = resp.StatusCode
	_, got.err = io.Copy(&got, resp.Body)
	return got
}

// upload sends a chunked body, and reads the answer meanwhile. An http.Client
// would sometimes report its failed write in place of the refusal.
func (c *capped) upload(path, coding string, body io.Reader) received {
	conn := c.begin("")
	defer conn.Close()
	go func() { _ = c.request(path, body, "Content-Encoding", coding).Write(conn) }()
	return receive(conn)
}

func TestCappedRequestOverTheLimitIsRefused(t *testing.T) {
	t.Run("by its length, before any of it is sent", func(t *testing.T) {
		c := serveCapped(t, http.NotFoundHandler())
		c.refuses(receive(c.announce(messagesPath, 64*mib+1)), http.StatusRequestEntityTooLarge, "64 MiB (max_request_bytes)")
		c.sent(0)
	})
	inEachCoding(t, func(t *testing.T, coding string) {
		c, bomb := serveCapped(t, http.NotFoundHandler()), newEndless(coding, requestHead, "a")
		ask := func() received {
			if coding == "identity" {
				return c.upload(messagesPath, coding, new(bomb))
			}
			return c.upload(messagesPath, coding, io.LimitReader(new(bomb), int64(len(bomb.head)+1024*len(bomb.unit)))) // 1 GiB
		}
		c.refuses(ask(), http.StatusRequestEntityTooLarge, "max_request_bytes")
		atOnce(24, func() { c.refuses(ask(), http.StatusRequestEntityTooLarge, "max_request_bytes", "max_buffered_bytes") })
		c.sent(0)
	})
}

func TestCappedRequestAtTheLimitIsRecovered(t *testing.T) {
	t.Parallel()
	model := fakemodel.Script(fakemodel.Refuse(http.StatusServiceUnavailable), fakemodel.Say("Read it all."))
	c := serveCapped(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n != 64*mib {
			t.Errorf("the upstream got %d bytes", n)
		}
		r.Body = io.NopCloser(strings.NewReader(fakeagent.Anthropic().Request("The gist.")))
		model.ServeHTTP(w, r)
	}))
	const tail = `"}]}`
	body := io.MultiReader(io.LimitReader(new(newEndless("identity", requestHead, "a")), int64(64*mib-len(tail))), strings.NewReader(tail))
	got := c.do(c.request(messagesPath, body))
	if answer, err := fakeagent.Anthropic().Read(got.tail); err != nil || answer.Text != "Read it all." {
		t.Errorf("got %v", got)
	}
}

func TestCappedEventOverTheLimitIsRefused(t *testing.T) {
	inEachCoding(t, func(t *testing.T, coding string) {
		c := serveCapped(t, newEndless(coding, answerHead+"data: ", "a").answer(http.StatusOK, "text/event-stream", coding))
		c.refuses(c.do(c.question()), http.StatusBadGateway, "32 MiB (max_event_bytes)")
		atOnce(48, func() { c.refuses(c.do(c.question()), http.StatusBadGateway, "max_event_bytes", "max_buffered_bytes") })
		if sends := c.sends.Load(); sends > 49 {
			t.Errorf("%d sends for 49 requests: a limit must not be retried", sends)
		}
	})
}

func TestCappedEventsJustUnderTheLimitAreRelayed(t *testing.T) {
	t.Parallel()
	event := blockDelta("input_json", "partial_json", 32*mib-1<<10)
	c := serveCapped(t, fakemodel.Script(fakemodel.Call("write", "{}").Emit(event).Emit(event).Emit(event)))
	if got := c.do(c.question()); got.size < 3*int64(len(event)) || !strings.HasSuffix(got.tail, `{"type":"message_stop"}`+"\n\n") {
		t.Errorf("got %v", got)
	}
}

// The hold limit refuses nothing: past it, the answer flows as it would without the sidecar.
func TestCappedAnswerOverTheHoldLimitFlows(t *testing.T) {
	for _, kind := range []struct{ name, contentType, head, unit string }{
		{"a tool call", "text/event-stream", answerHead + toolHead, blockDelta("input_json", "partial_json", 8<<10)},
		{"a JSON answer", "application/json", `{"content":"`, "a"},
	} {
		t.Run(kind.name, func(t *testing.T) {
			inEachCoding(t, func(t *testing.T, coding string) {
				c := serveCapped(t, newEndless(coding, kind.head, kind.unit).answer(http.StatusOK, kind.contentType, coding))
				resp, err := c.client.Do(c.question())
				if err != nil {
					t.Fatal(err)
				}
				defer resp.Body.Close()
				got := received{status: resp.StatusCode}
				if _, got.err = io.CopyN(&got, resp.Body, 80*mib); got.err != nil {
					t.Errorf("got %v", got)
				}
				c.sent(1)
			})
		})
	}
}

// Delivered text is kept for a continuation, so it counts as buffered.
func TestCappedEndlessTextIsStopped(t *testing.T) {
	t.Parallel()
	c := serveCapped(t, newEndless("zstd", answerHead+textHead, blockDelta("text", "text", 8<<10)).answer(http.StatusOK, "text/event-stream", "zstd"))
	c.refuses(c.do(c.question()), http.StatusOK, "max_buffered_bytes")
	c.sent(1)
}

func TestCappedRequestsTogetherStayUnderTheCap(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	c := serveCapped(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-release
		w.WriteHeader(http.StatusNoContent)
	}))
	const size, fitting = 20 * mib, 5
	body := newEndless("identity", requestHead, "a")
	var admitted sync.WaitGroup
	defer admitted.Wait()
	defer close(release)
	for range fitting {
		admitted.Go(func() {
			req := c.request(messagesPath, io.LimitReader(new(body), size))
			req.ContentLength = size
			if got := c.do(req); got.status != http.StatusNoContent {
				t.Errorf("a request under the cap got %v", got)
			}
		})
	}
	c.waitStatus("the first requests", func(doc status.Document) bool { return len(doc.Proxy.Requests) == fitting })
	c.refuses(receive(c.announce(messagesPath, size)), http.StatusServiceUnavailable, "102 MiB (max_buffered_bytes)")
	c.serves()
}

func TestCappedErrorBodyIsCutAtItsLimit(t *testing.T) {
	inEachCoding(t, func(t *testing.T, coding string) {
		bomb := newEndless(coding, `{"error":{"message":"`, "a")
		c := serveCapped(t, bomb.answer(http.StatusServiceUnavailable, "application/json", coding), "--max-recovery-attempts", "1")
		check := func() {
			if got := c.do(c.question()); got.status != http.StatusServiceUnavailable || got.err != nil || got.size > mib {
				t.Errorf("want the upstream's status and at most 1 MiB, got %v", got)
			}
		}
		// Each keeps its error while it waits to retry, and a zstd decoder is larger still.
		atOnce(map[string]int{"identity": 300, "gzip": 2, "zstd": 40}[coding], check)
		if len(c.Log()) > 2*mib {
			t.Errorf("the log has %d bytes", len(c.Log()))
		}
	})
}

func TestCappedControlRoutesRefuseLargeBodies(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := serveCapped(t, http.NotFoundHandler(),
		"--workspace", t.TempDir(), "--store", filepath.Join(dir, "store"), "--state-dir", filepath.Join(dir, "state"), "--run-id", "limits")
	c.WaitReady()
	for _, route := range []struct {
		path, head string
		limit      int
	}{
		{"/_sidecar/agent-state", `{"hook_event_name":"PostToolUse","tool_response":"`, 32},
		{"/_sidecar/declare", `{"path":"/`, 1},
	} {
		limit, body := fmt.Sprintf("%dMiB", route.limit), newEndless("identity", route.head, "a")
		c.refuses(receive(c.announce(route.path, route.limit*mib+1)), http.StatusRequestEntityTooLarge, limit)
		atOnce(6, func() {
			c.refuses(c.upload(route.path, "identity", new(body)), http.StatusRequestEntityTooLarge, limit)
		})
		// Nothing here is decompressed.
		c.refuses(c.upload(route.path, "gzip", io.LimitReader(new(newEndless("gzip", route.head, "a")), 100<<10)), http.StatusBadRequest, "JSON")
	}
	c.refuses(c.upload("/_sidecar/declare", "identity", new(newEndless("identity", "", `{"path":"/a"}`))), http.StatusBadRequest, "at most 1000 paths")
}

func TestCappedHeadersOverTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	c := serveCapped(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Padding", strings.Repeat("a", 2*mib))
	}), "--max-recovery-attempts", "0")
	conn := c.begin("POST %s HTTP/1.1\r\nX-Padding: ", messagesPath)
	go func() { _, _ = io.Copy(conn, new(newEndless("identity", "", "a"))) }()
	if got := receive(conn); got.status != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("endless request headers got %v", got)
	}
	c.refuses(c.do(c.question()), http.StatusBadGateway, "headers")
}

// That they are cut off in the end takes a minute to see: test/interop/nginx waits for it.
func TestCappedSlowSendersHoldUpNobody(t *testing.T) {
	t.Parallel()
	c := serveCapped(t, http.NotFoundHandler())
	for range 200 {
		c.begin("POST %s HTTP/1.1\r\nHost: 127.", messagesPath)
		c.announce(messagesPath, 256<<10)
		c.announce("/_sidecar/agent-state", 32*mib)
	}
	c.waitStatus("the slow bodies", func(doc status.Document) bool { return doc.Proxy.BufferedBytes > 0 })
	c.serves()
	c.sent(0)
}

func TestCappedAgentThatStopsReadingIsCutOff(t *testing.T) {
	for _, version := range []string{"HTTP/1.1", "h2c"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			const agents = 4
			text := newEndless("identity", answerHead+textHead, blockDelta("text", "text", 1<<10))
			c := serveCapped(t, text.answer(http.StatusOK, "text/event-stream", "identity"), "--response-timeout", "2s")
			transport := &http.Transport{Protocols: new(http.Protocols)}
			transport.Protocols.SetUnencryptedHTTP2(version == "h2c")
			transport.Protocols.SetHTTP1(version != "h2c")
			defer transport.CloseIdleConnections()
			var bodies []io.Reader
			for range agents {
				resp, err := transport.RoundTrip(c.question())
				if err != nil {
					t.Fatal(err)
				}
				defer resp.Body.Close()
				bodies = append(bodies, resp.Body)
			}
			c.serves()
			c.drains()
			for _, body := range bodies {
				var got received
				if _, got.err = io.Copy(&got, body); got.err == nil {
					t.Errorf("an answer that was cut off ended cleanly: %v", got)
				}
			}
			c.sent(agents)
		})
	}
}
