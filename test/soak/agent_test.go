//go:build linux

package soak_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"agent-sidecar/internal/testkit/sidecartest"
	"agent-sidecar/proxy"
)

// clients are the agents' connections to the sidecar.
type clients struct{ http1, h2c *http.Transport }

func newClients() clients {
	// The window is small so that a slow reader holds up the sidecar's writes.
	h2c := &http.Transport{Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 16 << 10}}
	h2c.Protocols.SetUnencryptedHTTP2(true)
	return clients{http1: &http.Transport{MaxIdleConnsPerHost: *agents}, h2c: h2c}
}

func (c clients) close() {
	c.http1.CloseIdleConnections()
	c.h2c.CloseIdleConnections()
}

// reply is what an agent received.
type reply struct {
	status        int
	body, traceID string
	err           error
	hungUp        bool
}

func (r reply) String() string {
	return fmt.Sprintf("status %d, error %v, and a body that ends in:\n%s", r.status, r.err, r.body[max(len(r.body)-1500, 0):])
}

func (c clients) ask(base string, tc testCase) (got reply) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*sidecartest.Patience)
	defer cancel()
	if tc.agent == hangsUp { // mostly in mid-answer, and sometimes in the wait before a recovery
		defer time.AfterFunc(time.Duration(tc.patience*tc.patience*tc.patience*float64(time.Second)), cancel).Stop()
	}
	defer func() { got.hungUp = got.err != nil && errors.Is(ctx.Err(), context.Canceled) }()

	method, body := http.MethodGet, ""
	if tc.protocol.Request != nil {
		method, body = http.MethodPost, tc.protocol.Request(fmt.Sprintf("%s question %d", private, tc.number))
	}
	url := base + "/" + tc.route.name + tc.protocol.Path
	if body == "" { // or the sidecar would take one case for a re-send of another
		url += "?case=" + strconv.Itoa(tc.number)
	}
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return reply{err: err}
	}
	req.Header.Set(caseHeader, strconv.Itoa(tc.number))
	transport := c.http1
	if tc.h2c {
		transport = c.h2c
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()

	var from io.Reader = resp.Body
	if tc.agent != reads {
		from = dawdler{from}
	}
	all, err := io.ReadAll(from)
	return reply{status: resp.StatusCode, body: string(all), traceID: resp.Header.Get(proxy.TraceHeader), err: err}
}

// dawdler reads about 200 KiB a second.
type dawdler struct{ io.Reader }

func (d dawdler) Read(p []byte) (int, error) {
	time.Sleep(10 * time.Millisecond)
	return d.Reader.Read(p[:min(len(p), 2<<10)])
}
