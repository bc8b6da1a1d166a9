//go:build interop

package nginx_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-sidecar/internal/testkit/sidecartest"
)

// slowSendersAreCutOff needs no nginx. It is here because it shares the outage's minute.
func slowSendersAreCutOff(t *testing.T) {
	s := binary.Serve(t, nil, "--upstream", sidecartest.Upstream(t, http.NotFoundHandler()).URL)
	const body = " HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 1000\r\n\r\n"
	var senders sync.WaitGroup
	defer senders.Wait()
	for _, c := range []struct{ name, url, start, want string }{
		{"headers", s.URL, "POST /v1/messages HTTP/1.1\r\nX-Slow: ", ""},
		{"a body", s.URL, "POST /v1/messages" + body, "HTTP/1.1 408"},
		{"the body of a refused request", s.URL, "POST /../v1/messages" + body, "HTTP/1.1 400"},
		{"a control route's body", s.URL, "POST /_sidecar/agent-state" + body, "HTTP/1.1 408"},
		{"the admin port's headers", s.AdminURL, "GET /healthz HTTP/1.1\r\nX-Slow: ", ""},
		{"the admin port's body", s.AdminURL, "GET /healthz" + body, ""},
	} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(c.url, "http://"))
		must(t, err)
		_ = conn.SetDeadline(time.Now().Add(time.Minute + sidecartest.Patience/2))
		_, err = io.WriteString(conn, c.start)
		must(t, err)
		senders.Go(func() {
			defer conn.Close()
			// A trickle must not put the deadline off. It stops short of it, or a reset could overtake the answer.
			for range 5 {
				time.Sleep(9 * time.Second)
				_, _ = io.WriteString(conn, " ")
			}
			answer, err := io.ReadAll(conn)
			if errors.Is(err, os.ErrDeadlineExceeded) || !strings.HasPrefix(string(answer), c.want) {
				t.Errorf("a slow sender of %s got %q, %v; want %q and a close", c.name, answer, err, c.want)
			}
		})
	}
}
